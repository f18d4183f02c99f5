//! The one allocation of a job: what the pool notes about it, and its task.

use std::any::TypeId;
use std::pin::Pin;

use pin_project_lite::pin_project;

use super::task::Task;
use super::waker::JobWaker;
use crate::limiter::Ticket;
use crate::util::Key;

pub(super) type BoxedCell = Pin<Box<Cell<dyn Task>>>;

/// What the pool notes about an accepted job.
#[derive(Clone, Copy, Default)]
pub(crate) struct Header {
    /// The abort epoch in which it was accepted, or last found not to be aborted.
    pub(crate) epoch: u64,
    /// Its position in its group or stream.
    pub(crate) index: usize,
    /// Set when it starts, or is cancelled in the queue.
    pub(crate) ticket: Ticket,
    /// The worker set of its runtime.
    pub(crate) set: Option<Key>,
    pub(crate) worker: Option<Key>,
    /// Its worker is counted on to go back to the set's backlog, so if this job suspends, another
    /// worker has to be notified.
    pub(crate) covers: bool,
    /// Its worker is to time it, to learn whether it is quick.
    pub(crate) timed: bool,
    /// Where its result goes, if anyone awaits it.
    pub(crate) completion: Option<Key>,
    /// It ends in its first poll, which belongs on a blocking thread.
    pub(crate) blocking: bool,
    /// It has been granted its slots, which a job that is cancelled in the queue never is.
    pub(crate) has_slots: bool,
    /// "slot taken" has yet to be logged, which can't be done under the lock.
    pub(crate) needs_log: bool,
    /// Its worker is to drop it without polling it.
    pub(crate) cancelled: bool,
    /// It has ended with a panic, by an abort, or with an output that counts as a failure.
    pub(crate) failed: bool,
}

pin_project! {
    pub(super) struct Cell<T: ?Sized> {
        header: Header,
        // Kept here between polls.
        waker: Option<JobWaker>,
        #[pin]
        task: T,
    }
}

impl Cell<dyn Task> {
    #[inline]
    pub(super) fn boxed(task: impl Task) -> BoxedCell {
        Box::pin(Cell { header: Header::default(), waker: None, task })
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    pub(super) fn header_mut(self: Pin<&mut Self>) -> &mut Header {
        self.project().header
    }

    #[inline]
    pub(super) fn waker(self: Pin<&mut Self>) -> &mut Option<JobWaker> {
        self.project().waker
    }

    #[inline]
    pub(super) fn task(self: Pin<&mut Self>) -> Pin<&mut dyn Task> {
        self.project().task
    }

    #[inline]
    pub(super) fn task_type(&self) -> TypeId {
        self.task.type_id()
    }
}
