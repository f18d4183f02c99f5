//! Locks, atomics, clocks and the runtime are imported from here, so that loom can replace them.

#[cfg(all(test, formic_loom))]
mod model;
#[cfg(not(all(test, formic_loom)))]
mod real;

impl Runtime {
    /// Like `spawn`. Under `tokio_unstable` the task is named for its `role` in `pool`.
    #[cfg(any(not(tokio_unstable), formic_loom))]
    pub(crate) fn spawn_named(
        &self,
        _: &str,
        _: Option<&str>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.spawn(task);
    }
}

#[cfg(all(test, formic_loom))]
pub(crate) use self::model::*;
#[cfg(not(all(test, formic_loom)))]
pub(crate) use self::real::*;
