//! Errors of building a pool, getting into it and draining it.

use std::error::Error;
use std::fmt;

/// Why a pool refused work. Refused work never runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SubmitError {
    /// The pool is full, and the caller could not wait or was shed from the line.
    Overload,
    /// The pool has been [released](crate::Pool::release). This wins over `Overload`.
    Closed,
    /// The caller waited for [`max_wait`](crate::Builder::max_wait).
    Timeout,
    /// The caller holds a slot, and every other slot is held by work that also awaits this pool.
    /// [`without_slot`](crate::without_slot) gives up the caller's slot while it waits.
    WouldDeadlock,
    /// There is no tokio runtime to run the job or the timer on, or it has shut down.
    NoRuntime,
}

impl fmt::Display for SubmitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overload => "the pool is overloaded",
            Self::Closed => "the pool is closed",
            Self::Timeout => "timed out waiting for a slot in the pool",
            Self::WouldDeadlock => {
                "waiting would deadlock: every slot's holder awaits this pool; wait inside `without_slot`"
            }
            Self::NoRuntime => "no tokio runtime is available to the pool",
        })
    }
}

impl Error for SubmitError {}

/// A bad option. The message names the option, its value and the rule it breaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    option: &'static str,
    value: String,
    rule: &'static str,
}

impl ConfigError {
    pub(crate) fn new(option: &'static str, value: impl fmt::Debug, rule: &'static str) -> Self {
        Self { option, value: format!("{value:?}"), rule }
    }

    pub(crate) fn check_capacity(capacity: usize) -> Result<(), Self> {
        if capacity == 0 {
            let rule = "must be at least 1; for no limit, use `Pool::unbounded`";
            return Err(Self::new("capacity", capacity, rule));
        }
        Ok(())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {} {}: {}", self.option, self.value, self.rule)
    }
}

impl Error for ConfigError {}

/// A pool did not drain in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReleaseTimeout {
    pub(crate) running: usize,
}

impl ReleaseTimeout {
    /// The slots that were still in use at the deadline.
    pub fn running(&self) -> usize {
        self.running
    }
}

impl fmt::Display for ReleaseTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots = if self.running == 1 { "slot" } else { "slots" };
        write!(f, "the pool did not drain in time: {} {slots} still in use", self.running)
    }
}

impl Error for ReleaseTimeout {}
