//! The primitives that ship: those of std and tokio.

use std::sync::PoisonError;
use std::time::Duration;

pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
pub(crate) use std::thread_local;
/// Measures real time, which a paused tokio clock does not.
pub(crate) use std::time::Instant as Stopwatch;

pub(crate) use tokio::runtime::Id as RuntimeId;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, Interval, MissedTickBehavior};

/// The time on tokio's clock.
#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Ticks at once, and then never sooner than `period` after the last tick.
pub(crate) fn interval(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// A mutex without poisoning.
#[derive(Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A runtime that tasks can be spawned on.
#[derive(Clone)]
pub(crate) struct Runtime(Handle);

impl Runtime {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        Handle::try_current().ok().map(Self)
    }

    #[inline]
    pub(crate) fn id(&self) -> RuntimeId {
        self.0.id()
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.metrics().num_workers()
    }

    /// A current-thread runtime has no LIFO slot, and only runs while someone drives it.
    pub(crate) fn is_current_thread(&self) -> bool {
        self.0.runtime_flavor() == RuntimeFlavor::CurrentThread
    }

    /// A runtime that has shut down drops `task` inside this call.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    /// Like `spawn`, with a name for tokio-console.
    #[cfg(all(tokio_unstable, not(formic_loom)))]
    #[track_caller]
    pub(crate) fn spawn_named(
        &self,
        role: &str,
        pool: Option<&str>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let name =
            pool.map_or(format!("formic {role}"), |pool| format!("formic {role} of {pool:?}"));
        _ = tokio::task::Builder::new().name(&name).spawn_on(task, &self.0);
    }

    /// Drops `work` inside this call if the runtime has shut down. Panics too if there is no thread.
    pub(crate) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(work);
    }
}

impl From<Handle> for Runtime {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}
