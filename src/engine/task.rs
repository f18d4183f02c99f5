//! A job with its slot: how it is started, polled and brought to an end.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::{CrewRef, Engine};
use crate::admission::{Ticket, holder};
use crate::job::{Ended, Failure, Job};

/// An accepted job, and where it is to run.
pub(crate) struct Queued {
    pub(super) job: Job,
    pub(super) stamp: u64,
    pub(super) crew: CrewRef,
}

pin_project! {
    /// Must end in [`Engine::finish`], which frees the slot.
    pub(super) struct Task {
        #[pin]
        pub(super) job: Job,
        pub(super) ticket: Ticket,
        // Aborts up to this one do not concern the job.
        pub(super) stamp: u64,
    }
}

/// What is left to do for a job that has ended.
#[derive(Default)]
#[must_use]
pub(super) struct Errand {
    pub(super) settle: bool,
    pub(super) wake: Option<Waker>,
}

impl Engine {
    /// Readies a job to be accepted now.
    #[inline]
    pub(crate) fn stamp(&self, job: Job, crew: CrewRef) -> Queued {
        Queued { job, stamp: self.admission.notices.aborts(), crew }
    }

    /// Hands a job that has its slot to the workers.
    #[inline]
    pub(crate) fn start(self: &Arc<Self>, queued: Queued, ticket: Ticket) {
        if self.start_lazily(queued, ticket) {
            self.settle();
        }
    }

    /// Returns whether the caller must have the ledger settled, the job's runtime being gone.
    #[inline]
    pub(super) fn start_lazily(self: &Arc<Self>, queued: Queued, ticket: Ticket) -> bool {
        let Queued { job, stamp, crew } = queued;
        let refused = self.crews.get(&crew).hand_over(self, Task { job, ticket, stamp });
        refused.is_some_and(|task| self.cancel_lazily(pin!(Some(*task))))
    }

    #[inline]
    pub(super) fn poll_task(&self, task: Pin<&mut Task>, cx: &mut Context<'_>) -> Poll<Ended> {
        let task = task.project();
        let aborts = self.admission.notices.aborts();
        if aborts != *task.stamp {
            if self.admission.peek(|ledger| ledger.is_aborted(*task.ticket, *task.stamp)) {
                return Poll::Ready(task.job.fail(Failure::Cancelled, &self.panics));
            }
            *task.stamp = aborts;
        }
        holder::holding(self.id(), task.ticket, || task.job.poll(cx, &self.panics))
    }

    /// Frees the slot of the task in `place`, delivers its result, and empties `place`.
    #[inline]
    pub(super) fn finish(
        self: &Arc<Self>,
        mut place: Pin<&mut Option<Task>>,
        ended: Ended,
    ) -> Errand {
        let task = place.as_mut().as_pin_mut().expect("a task has ended").project();
        let settle = self.free_lazily(*task.ticket, ended.outcome);
        let wake = task.job.deliver(ended, &self.panics);
        self.panics.contain(|| place.set(None));
        Errand { settle, wake }
    }

    /// Cancels the task in `place`, if any. Returns whether the ledger must be settled.
    #[cold]
    #[must_use]
    pub(super) fn cancel_lazily(self: &Arc<Self>, mut place: Pin<&mut Option<Task>>) -> bool {
        let Some(task) = place.as_mut().as_pin_mut() else { return false };
        let ended = task.project().job.fail(Failure::Cancelled, &self.panics);
        let errand = self.finish(place, ended);
        self.wake(errand.wake);
        errand.settle
    }

    /// Ends jobs that the ledger has withdrawn from the queue.
    pub(super) fn discard(&self, withdrawn: impl IntoIterator<Item = Queued>) {
        for queued in withdrawn {
            self.panics.contain(|| {
                let mut job = pin!(queued.job);
                let ended = job.as_mut().fail(Failure::Cancelled, &self.panics);
                self.wake(job.deliver(ended, &self.panics));
            });
        }
    }

    #[inline]
    pub(super) fn wake(&self, wakers: impl IntoIterator<Item = Waker>) {
        for waker in wakers {
            self.panics.contain(|| waker.wake());
        }
    }
}

/// A task on its way to a blocking thread, where it holds its slot whatever becomes of its worker.
pub(super) struct Offloaded {
    engine: Arc<Engine>,
    task: Pin<Box<Option<Task>>>,
}

impl Offloaded {
    pub(super) fn new(engine: Arc<Engine>, task: Box<Option<Task>>) -> Self {
        Self { engine, task: task.into() }
    }

    pub(super) fn run(mut self) {
        let task = self.task.as_mut().as_pin_mut().expect("a task runs once");
        if let Poll::Ready(ended) =
            self.engine.poll_task(task, &mut Context::from_waker(Waker::noop()))
        {
            let errand = self.engine.finish(self.task.as_mut(), ended);
            if errand.settle {
                self.engine.settle();
            }
            self.engine.wake(errand.wake);
        }
    }
}

impl Drop for Offloaded {
    /// A runtime that shuts down drops the closures it has not started.
    fn drop(&mut self) {
        if self.engine.cancel_lazily(self.task.as_mut()) {
            self.engine.settle();
        }
    }
}
