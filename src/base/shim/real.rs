//! The primitives that ship: those of std and tokio.

use std::sync::PoisonError;

pub(crate) use std::sync::MutexGuard;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
pub(crate) use std::thread::sleep as sleep_thread;
pub(crate) use std::thread_local;
/// Measures real time, which a paused tokio clock does not.
pub(crate) use std::time::Instant as Stopwatch;

pub(crate) use tokio::runtime::Id as RuntimeId;
pub(crate) use tokio::task::{Id as TaskId, try_id as current_task};
use tokio::time::Instant;
pub(crate) use tokio::time::sleep_until;

/// The time on tokio's clock.
#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn spawn_thread(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// A mutex without poisoning: no foreign code runs under one.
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
pub(crate) struct Runtime(tokio::runtime::Handle);

impl Runtime {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        tokio::runtime::Handle::try_current().ok().map(Self)
    }

    #[inline]
    pub(crate) fn id(&self) -> RuntimeId {
        self.0.id()
    }

    /// Whether nothing else of this runtime can run while one of its tasks does.
    pub(crate) fn is_single_threaded(&self) -> bool {
        self.0.runtime_flavor() == tokio::runtime::RuntimeFlavor::CurrentThread
    }

    /// A runtime that has shut down drops `task` inside this call.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    pub(crate) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(work);
    }
}

impl From<tokio::runtime::Handle> for Runtime {
    fn from(handle: tokio::runtime::Handle) -> Self {
        Self(handle)
    }
}
