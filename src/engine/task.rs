//! A job with its slot: how it is started, polled and brought to an end.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::errand::Errand;
use super::{CrewRef, Engine};
use crate::admission::{Pace, Ticket, holder};
use crate::job::{Failure, Job, Kind};
use crate::stats::Outcome;

/// An accepted job, and where it is to run.
pub(crate) struct Queued {
    pub(crate) job: Job,
    pub(crate) crew: CrewRef,
}

impl Engine {
    /// Hands a job and its slot to the workers.
    #[inline]
    pub(crate) fn start(self: &Arc<Self>, queued: Queued, ticket: Ticket) {
        if self.start_lazily(queued, ticket) {
            self.settle();
        }
    }

    /// Returns whether the caller must have the ledger settled, the job's runtime being gone.
    #[inline(always)]
    pub(super) fn start_lazily(self: &Arc<Self>, queued: Queued, ticket: Ticket) -> bool {
        let Queued { mut job, crew } = queued;
        job.label_mut().ticket = Some(ticket);
        self.crews.get(&crew).hand_over(self, job).is_some_and(|job| self.cancel_lazily(job))
    }

    #[inline(always)]
    pub(super) fn poll_job(&self, job: &mut Job, cx: &mut Context<'_>) -> Poll<Outcome> {
        if self.admission.notices.aborts() != job.label().stamp && self.is_aborted(job) {
            return Poll::Ready(job.fail(Failure::Cancelled, &self.panics));
        }
        let mut ticket = job.ticket();
        let poll = holder::holding(self.id(), &mut ticket, || job.poll(cx, &self.panics));
        if ticket.is_nested() {
            job.label_mut().ticket = Some(ticket);
        }
        poll
    }

    #[cold]
    fn is_aborted(&self, job: &mut Job) -> bool {
        self.admission.peek(|ledger| {
            let stamp = std::mem::replace(&mut job.label_mut().stamp, ledger.aborts());
            ledger.is_aborted(job.ticket(), stamp)
        })
    }

    /// Frees the slot of a job that has ended, and then delivers its result.
    #[inline(always)]
    pub(super) fn finish(self: &Arc<Self>, job: Job, outcome: Outcome) -> Errand {
        let settle = self.free_at(job.ticket(), outcome, Pace::InRounds);
        Errand { settle, free: None, wake: job.deliver(&self.panics, &self.spares) }
    }

    /// Like `finish`, but where only the ledger can free the slot and nobody is told that the job
    /// has ended, that is left as an errand too.
    #[inline(always)]
    pub(super) fn finish_lazily(self: &Arc<Self>, job: Job, outcome: Outcome) -> Errand {
        let ticket = job.ticket();
        let unobserved = job.label().kind == Kind::Detached && outcome == Outcome::Completed;
        if ticket.is_plain() || ticket.is_nested() || !unobserved || self.is_timed {
            return self.finish(job, outcome);
        }
        Errand { settle: false, free: Some(ticket), wake: job.deliver(&self.panics, &self.spares) }
    }

    /// Like `finish`, and does the errand. Returns whether there was one.
    #[inline(never)]
    pub(super) fn finish_fully(self: &Arc<Self>, job: Job, outcome: Outcome) -> bool {
        let errand = self.finish(job, outcome);
        let any = errand.settle || errand.wake.is_some();
        if errand.settle {
            self.settle();
        }
        self.wake(errand.wake);
        any
    }

    /// Cancels a job that has a slot. Returns whether the caller must have the ledger settled.
    #[cold]
    #[must_use]
    pub(super) fn cancel_lazily(self: &Arc<Self>, mut job: Job) -> bool {
        let outcome = job.fail(Failure::Cancelled, &self.panics);
        let errand = self.finish(job, outcome);
        self.wake(errand.wake);
        errand.settle
    }

    /// Ends jobs that the ledger has withdrawn from the queue.
    pub(super) fn discard(&self, withdrawn: impl IntoIterator<Item = Queued>) {
        for Queued { mut job, .. } in withdrawn {
            job.fail(Failure::Cancelled, &self.panics);
            self.wake(job.deliver(&self.panics, &self.spares));
        }
    }

    #[inline]
    pub(super) fn wake(&self, wakers: impl IntoIterator<Item = Waker>) {
        for waker in wakers {
            self.panics.contain(|| waker.wake());
        }
    }
}
