//! Where a job that has a receiver to itself goes when it ends.
//!
//! The cell has a lock of its own, so that awaiting a result doesn't need the pool's. It is filled
//! under the pool's lock, so whoever holds that sees it change no further.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::job::Job;
use crate::shim::{Mutex, thread_local};
use crate::util::Spares;

thread_local! {
    static SPARES: Spares<ResultCell> = const { Spares::new() };
}

#[derive(Clone, Default)]
pub(crate) struct ResultCell(Arc<Mutex<Content>>);

#[derive(Default)]
enum Content {
    #[default]
    Empty,
    Awaited(Waker),
    Filled(Job),
}

impl ResultCell {
    #[inline]
    pub(crate) fn new() -> Self {
        SPARES.try_with(Spares::take).ok().flatten().unwrap_or_default()
    }

    /// Returns whom to wake. The caller must not use the cell again: it may be another job's by then.
    #[inline]
    pub(super) fn fill(&self, job: Job) -> Option<Waker> {
        match mem::replace(&mut *self.0.lock(), Content::Filled(job)) {
            Content::Awaited(waker) => Some(waker),
            _ => None,
        }
    }

    pub(crate) fn is_filled(&self) -> bool {
        matches!(*self.0.lock(), Content::Filled(_))
    }

    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Job> {
        let mut content = self.0.lock();
        let next = match &*content {
            Content::Filled(_) => Content::Empty,
            Content::Awaited(known) if known.will_wake(waker) => return Poll::Pending,
            _ => Content::Awaited(waker.clone()),
        };
        let last = mem::replace(&mut *content, next);
        // Before a waker is dropped, which runs foreign code.
        drop(content);
        if let Content::Filled(job) = last { Poll::Ready(job) } else { Poll::Pending }
    }

    /// For a cell that is never going to be filled from now on. Returns the job if it has been.
    pub(crate) fn close(self) -> Option<Job> {
        let last = mem::take(&mut *self.0.lock());
        self.recycle();
        if let Content::Filled(job) = last { Some(job) } else { None }
    }

    /// For a cell that has given its job.
    #[inline]
    pub(crate) fn recycle(self) {
        _ = SPARES.try_with(|spares| spares.put(self));
    }
}
