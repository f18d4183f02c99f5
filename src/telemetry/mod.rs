//! What a pool tells the outside: `tracing` events and, with the feature, metrics.
//!
//! Subscribers and recorders are foreign code, so nothing here is called under a lock.

#[cfg(feature = "metrics")]
mod meters;

use std::time::Duration;

use crate::{Stats, SubmitError};

/// Something measured under a lock, to be reported after it.
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) enum Reading {
    Waited(Duration),
    Held(Duration),
    /// The root's figures before and after.
    Changed(Box<[Stats; 2]>),
}

pub(crate) struct Telemetry {
    name: Option<String>,
    #[cfg(feature = "metrics")]
    meters: Option<meters::Meters>,
}

impl Telemetry {
    pub(crate) fn new(name: Option<String>) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            meters: meters::Meters::register(name.as_deref().unwrap_or_default()),
            name,
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether anyone listens to [`Reading`]s.
    #[inline]
    pub(crate) fn is_measuring(&self) -> bool {
        #[cfg(feature = "metrics")]
        return self.meters.is_some();
        #[cfg(not(feature = "metrics"))]
        false
    }

    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn report(&self, reading: &Reading) {
        #[cfg(feature = "metrics")]
        if let Some(meters) = &self.meters {
            meters.record(reading);
        }
    }

    /// Reports a refusal, and passes its reason on.
    #[inline]
    pub(crate) fn refused(&self, reason: SubmitError) -> SubmitError {
        tracing::debug!(pool = self.name(), ?reason, "refused");
        #[cfg(feature = "metrics")]
        if let Some(meters) = &self.meters {
            meters.count_refusal(reason);
        }
        reason
    }
}
