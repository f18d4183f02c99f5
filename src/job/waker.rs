//! The waker that a job is polled with.
//!
//! A job can leave its waker behind, as in a channel that outlives it. If that were the worker's
//! own, a later wake could put the worker in the LIFO slot of a thread that then stays busy, along
//! with a job that has nothing to do with it. So a waker that is left behind is switched off.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use futures_util::task::{ArcWake, WakerRef, waker_ref};

use crate::shim::Runtime;

pub(crate) struct JobWaker(Arc<Inner>);

struct Inner {
    worker: Waker,
    is_stale: AtomicBool,
}

impl JobWaker {
    pub(crate) fn new(worker: &Waker) -> Self {
        Self(Arc::new(Inner { worker: worker.clone(), is_stale: AtomicBool::new(false) }))
    }

    #[inline]
    pub(crate) fn as_waker(&self) -> WakerRef<'_> {
        waker_ref(&self.0)
    }

    /// Called when its job has ended. Returns it for the worker's next job, or switches it off if a
    /// clone is left somewhere.
    #[inline]
    pub(crate) fn reuse(self) -> Option<Self> {
        if Arc::strong_count(&self.0) == 1 {
            return Some(self);
        }
        self.0.is_stale.store(true, Relaxed);
        None
    }
}

impl ArcWake for Inner {
    fn wake_by_ref(this: &Arc<Self>) {
        if !this.is_stale.load(Relaxed) {
            this.worker.wake_by_ref();
            // The job may have ended in between. Tokio's task state orders this load after that.
            if this.is_stale.load(Relaxed) {
                clear_lifo_slot();
            }
        }
    }
}

/// Lets other threads steal the task that this one has woken last, by putting an empty task in its
/// place. It is for a wake that may have reached a worker after the job that it was meant for.
#[cold]
pub(crate) fn clear_lifo_slot() {
    if let Some(runtime) = Runtime::current().filter(|runtime| !runtime.is_current_thread()) {
        runtime.spawn(async {});
    }
}
