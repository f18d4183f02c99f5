//! Reports the state of one lease: an event for each change, and with the feature `metrics`, gauges.

use super::error::FleetError;
use super::script::Recovery;
use crate::scheduler::Options;
#[cfg(feature = "metrics")]
use crate::telemetry::Meters;

#[derive(Clone, Copy, PartialEq)]
enum LeaseState {
    /// It is not wanted, or has only just been asked for.
    None,
    Held,
    Lost,
}

pub(super) struct Status {
    pool: Option<String>,
    subpool: String,
    #[cfg(feature = "metrics")]
    meters: Option<Meters>,
    lease: LeaseState,
    recovery: Option<Recovery>,
    /// Why the last call failed, if it did.
    error: Option<FleetError>,
}

impl Status {
    pub(super) fn new(pool: &Options, subpool: &str) -> Self {
        Self {
            pool: pool.name.clone(),
            subpool: subpool.to_owned(),
            #[cfg(feature = "metrics")]
            meters: pool.metrics.then(|| Meters::for_lease(pool.name.as_deref(), subpool)),
            lease: LeaseState::None,
            recovery: None,
            error: None,
        }
    }

    pub(super) fn answered(&mut self, recovery: Option<Recovery>) {
        let (pool, subpool) = (self.pool.as_deref(), &*self.subpool);
        self.error = None;
        if std::mem::replace(&mut self.recovery, recovery) == recovery {
            return;
        }
        let why = match recovery {
            Some(Recovery::DataLost) => "the name is new, or the store may have lost its data",
            Some(Recovery::UnknownServer) => "the connection is new, and the store refuses INFO",
            None => return,
        };
        tracing::info!(pool, subpool, "no new slots for one lease: {why}");
    }

    pub(super) fn failed(&mut self, error: FleetError) {
        let (pool, subpool) = (self.pool.as_deref(), &*self.subpool);
        let error = tracing::field::display(self.error.insert(error));
        tracing::debug!(pool, subpool, error, "a call to the store failed");
    }

    /// `slots` is `None` without a lease, which is no loss if the subpool is `drained`.
    pub(super) fn update(&mut self, slots: Option<usize>, drained: bool) {
        let (pool, subpool) = (self.pool.as_deref(), &*self.subpool);
        let lease = match slots {
            Some(_) => LeaseState::Held,
            None if drained || (self.lease == LeaseState::None && self.error.is_none()) => {
                LeaseState::None
            }
            None => LeaseState::Lost,
        };
        match (std::mem::replace(&mut self.lease, lease), lease) {
            (LeaseState::Lost, LeaseState::Held) => {
                tracing::info!(pool, subpool, "the lease is back")
            }
            (LeaseState::None | LeaseState::Held, LeaseState::Lost) => {
                let error = self.error.as_ref().map(tracing::field::display);
                tracing::warn!(pool, subpool, error, "lost the lease: nothing starts without it");
            }
            _ => {}
        }
        #[cfg(feature = "metrics")]
        if let Some(meters) = &mut self.meters {
            meters.record_lease(slots);
        }
    }
}
