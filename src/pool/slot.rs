//! A slot held by the caller itself, for work that runs in place.

use std::borrow::Borrow;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tokio::task::coop;

use super::Pool;
use super::entrance::{Admitted, Place};
use crate::SubmitError;
use crate::admission::{Ticket, Want, holder};
use crate::stats::Outcome;

impl Pool {
    /// Waits for a slot, and holds it while the caller polls `future` in place. The future may
    /// borrow, need not be `Send`, and involves no worker.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let pool = formic::Pool::new(4);
    /// let text = String::from("borrowed");
    /// assert_eq!(pool.run(async { text.len() }).await?, 8);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`], in which case `future` is never polled. It is `NoRuntime` only if the
    /// caller has to wait with `max_wait` or `codel` outside any runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the place in line, or drops `future` and then frees the slot,
    /// which counts as cancelled.
    #[inline]
    pub fn run<F: Future>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, SubmitError>> + use<'_, F> {
        Run { future: Some(future), slot: Slot::new(self) }
    }

    /// Takes a slot, or else waits in `place` if there is a waker.
    #[inline(always)]
    pub(super) fn attempt_slot(
        &self,
        place: &mut Place,
        waker: Option<&Waker>,
    ) -> Poll<Result<Ticket, SubmitError>> {
        if let Some(ticket) = self.take_at_gate(place) {
            return Poll::Ready(Ok(ticket));
        }
        self.ask(place, Want::Slot, waker).map_ok(|admitted| match admitted {
            Admitted::Granted(ticket) => ticket,
            Admitted::Queued(_) => unreachable!("only jobs are queued"),
        })
    }
}

/// First a place in line, then a slot. Dropping it gives up either.
pub(crate) struct Slot<P: Borrow<Pool>> {
    pool: P,
    place: Place,
    ticket: Option<Ticket>,
    /// How the work has ended if the slot is dropped now.
    outcome: Outcome,
}

impl<P: Borrow<Pool>> Slot<P> {
    #[inline]
    pub(crate) fn new(pool: P) -> Self {
        Self { pool, place: Place::default(), ticket: None, outcome: Outcome::Cancelled }
    }

    /// The handle may be swapped only for another on the same level, with the same claim.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn pool_mut(&mut self) -> &mut P {
        &mut self.pool
    }

    /// Whether the slot is held, once the lock-free way has been tried. Spends no budget, so it is
    /// for callers that have other awaits of their own.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn try_at_gate(&mut self) -> bool {
        if self.ticket.is_none() {
            self.ticket = self.pool.borrow().take_at_gate(&self.place);
        }
        self.ticket.is_some()
    }

    /// Ready once the slot is held, and at once from then on.
    #[inline]
    pub(crate) fn poll_acquire(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SubmitError>> {
        if self.ticket.is_none() {
            let pool = self.pool.borrow();
            let budget = ready!(coop::poll_proceed(cx));
            let Poll::Ready(answer) = pool.attempt_slot(&mut self.place, Some(cx.waker())) else {
                return pool.poll_deadline(&mut self.place, cx);
            };
            budget.made_progress();
            self.ticket = Some(answer?);
        }
        Poll::Ready(Ok(()))
    }

    /// Runs a piece of the work that the slot is held for.
    #[inline]
    pub(crate) fn hold<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let ticket = self.ticket.as_mut().expect("the slot is held");
        self.outcome = Outcome::Panicked;
        let result = holder::holding(self.pool.borrow().engine().id(), ticket, work);
        self.outcome = Outcome::Cancelled;
        result
    }

    /// Frees the slot of work that has run to its end.
    #[inline]
    pub(crate) fn complete(&mut self) {
        self.free(Outcome::Completed);
    }

    /// Passes the duty to free the slot to the caller.
    #[inline]
    pub(super) fn take_ticket(&mut self) -> Ticket {
        self.ticket.take().expect("the slot is held")
    }

    #[inline]
    fn free(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            self.pool.borrow().engine().free(ticket, outcome);
        }
    }
}

impl<P: Borrow<Pool>> Drop for Slot<P> {
    #[inline]
    fn drop(&mut self) {
        self.pool.borrow().leave(&mut self.place);
        self.free(self.outcome);
    }
}

pin_project! {
    struct Run<'a, F> {
        // Declared first, so that it is dropped before the slot is free.
        #[pin]
        future: Option<F>,
        slot: Slot<&'a Pool>,
    }
}

impl<F: Future> Future for Run<'_, F> {
    type Output = Result<F::Output, SubmitError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        ready!(this.slot.poll_acquire(cx))?;
        let output = ready!(this.slot.hold(|| {
            let output = ready!(
                this.future.as_mut().as_pin_mut().expect("polled after completion").poll(cx)
            );
            this.future.set(None);
            Poll::Ready(output)
        }));
        this.slot.complete();
        Poll::Ready(Ok(output))
    }
}
