//! The primitives under loom, which switches threads at every lock and atomic operation.
//!
//! All of loom's threads share one real thread. It can't see `Arc` or `Notify`, so a switch while
//! a `Notify` holds its real lock would hang. That lock covers none of our code, except to clone or
//! drop a waker, so wakers here are plain `Arc`s.

mod runtime;
mod time;

pub(crate) use loom::sync::MutexGuard;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use loom::thread::{Builder, JoinHandle};

pub(crate) use self::runtime::{Flavor, Runtime, RuntimeId};
pub(crate) use self::time::{Stopwatch, advance_clock, interval, now};

/// loom's own macro does not parse `const` blocks, but takes one as a ready-made expression.
macro_rules! const_thread_local {
    ($($(#[$attribute:meta])* static $name:ident: $kind:ty = $value:expr;)*) => {
        loom::thread_local! { $($(#[$attribute])* static $name: $kind = $value;)* }
    };
}
pub(crate) use const_thread_local as thread_local;

/// loom's default stack is too small for the pool's frames. It allows five threads in all.
pub(crate) fn spawn_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    const WORDS: usize = 16 * 1024;
    Builder::new().stack_size(WORDS).spawn(work).unwrap()
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    #[track_caller]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}
