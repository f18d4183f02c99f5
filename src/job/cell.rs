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
    /// Once it has left the queue.
    pub(crate) ticket: Ticket,
    /// The worker set of its runtime.
    pub(crate) set: Option<Key>,
    pub(crate) worker: Option<Key>,
    /// Its worker covers the set's backlog until this job suspends.
    pub(crate) covers: bool,
    /// Its worker is to find out whether it is quick.
    pub(crate) timed: bool,
    /// Where its result goes, if anyone awaits it.
    pub(crate) completion: Option<Key>,
    /// It ends in its first poll, which belongs on a blocking thread.
    pub(crate) blocking: bool,
    /// It was not cancelled in the queue.
    pub(crate) has_slots: bool,
    /// The taking of its slots has yet to be logged.
    pub(crate) unlogged: bool,
    /// It is only to be dropped.
    pub(crate) cancelled: bool,
    /// It has ended with a panic, by an abort, or with an output that is judged a failure.
    pub(crate) failed: bool,
}

pin_project! {
    pub(super) struct Cell<T: ?Sized> {
        header: Header,
        // While it has a worker.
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
