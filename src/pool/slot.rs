//! A slot held by the caller itself, with no worker: the base of `run`, `reserve` and the layers.

use std::mem;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::coop;

use super::handle::Pool;
use super::waiter::{WaitLimit, Waiter, expect_ready};
use crate::SubmitError;
use crate::limiter::Ticket;
#[cfg(feature = "tower")]
use crate::limiter::{Feedback, Verdict};
use crate::scheduler::{Denied, holder};
use crate::stats::Outcome;

impl Pool {
    /// Takes a slot without waiting.
    #[inline]
    #[track_caller]
    pub(super) fn try_acquire(&self) -> Result<Ticket, SubmitError> {
        self.refuse_on_fast_path()?;
        let location = Location::caller();
        let ticket = self.scheduler().acquire_on_fast_path(self.request);
        ticket.map_or_else(
            || expect_ready(self.attempt_slot(&mut Waiter::new(location), WaitLimit::NoWait)),
            Ok,
        )
    }

    /// Not `#[inline]`, so that the code of the fast path stays small.
    fn poll_slot(
        &self,
        waiter: &mut Waiter,
        cx: &mut Context<'_>,
        default_wait: Option<Duration>,
    ) -> Poll<Result<Ticket, SubmitError>> {
        waiter.poll(cx, self, |waiter| self.attempt_slot(waiter, self.wait_limit(default_wait)))
    }

    #[cfg(feature = "tower")]
    #[inline(never)]
    fn restart_hold(&self, ticket: Ticket, is_idle: bool) {
        self.scheduler().update(|state, _| state.limiter.restart_hold(ticket, is_idle));
    }

    #[inline]
    fn attempt_slot(
        &self,
        waiter: &mut Waiter,
        wait_limit: WaitLimit,
    ) -> Poll<Result<Ticket, SubmitError>> {
        let answer = waiter.ask(self, None, wait_limit, |state, caller, _| {
            if caller.waiter.is_none() {
                state.wants_fast_path = self.request.is_one_root_slot();
            }
            Ok(state.acquire(caller))
        });
        match answer {
            Ok(ticket) => ticket.map(Ok),
            Err(Denied::Refused(reason)) => Poll::Ready(Err(reason)),
            Err(Denied::NoWorker) => unreachable!("only a job needs a worker"),
        }
    }
}

/// How a [`Slot`] reaches its pool.
pub(crate) trait PoolRef {
    fn pool(&self) -> &Pool;

    /// Gives the slot back, now that its work has ended.
    #[inline]
    fn release(&self, ticket: Ticket, outcome: Outcome) {
        self.pool().scheduler().release(ticket, outcome);
    }
}

impl<P: Deref<Target = Pool>> PoolRef for P {
    #[inline]
    fn pool(&self) -> &Pool {
        self
    }
}

/// First a place in line, then a slot. Dropping it gives up either.
pub(crate) struct Slot<P: PoolRef> {
    pool: P,
    waiter: Waiter,
    ticket: Option<Ticket>,
    /// How the work has ended if the slot is dropped now.
    outcome: Outcome,
}

impl<P: PoolRef> Slot<P> {
    #[inline]
    pub(crate) fn new(pool: P, location: &'static Location<'static>) -> Self {
        Self { pool, waiter: Waiter::new(location), ticket: None, outcome: Outcome::Cancelled }
    }

    /// Ready once the slot is held, and at once from then on. `default_wait` bounds the wait if the
    /// pool has neither `max_wait` nor `codel`.
    #[inline]
    pub(crate) fn poll_acquire(
        &mut self,
        cx: &mut Context<'_>,
        default_wait: Option<Duration>,
    ) -> Poll<Result<(), SubmitError>> {
        if self.ticket.is_some() {
            return Poll::Ready(Ok(()));
        }
        let budget = ready!(coop::poll_proceed(cx));
        let answer = ready!(self.poll_ticket(cx, default_wait));
        budget.made_progress();
        Poll::Ready(answer)
    }

    /// Like `poll_acquire`, but ignores tokio's cooperative budget. The slot must not be held yet.
    #[inline]
    pub(crate) fn poll_ticket(
        &mut self,
        cx: &mut Context<'_>,
        default_wait: Option<Duration>,
    ) -> Poll<Result<(), SubmitError>> {
        if !self.take_on_fast_path() {
            let pool = self.pool.pool();
            self.ticket = Some(ready!(pool.poll_slot(&mut self.waiter, cx, default_wait))?);
            pool.scheduler().log_slot_taken();
        }
        Poll::Ready(Ok(()))
    }

    /// Takes a slot from the fast path, if that has one. The slot must not be held yet.
    #[inline]
    pub(crate) fn take_on_fast_path(&mut self) -> bool {
        let pool = self.pool.pool();
        if !self.waiter.is_in_line() {
            self.ticket = pool.scheduler().acquire_on_fast_path(pool.request);
        }
        self.ticket.inspect(|_| pool.scheduler().log_slot_taken()).is_some()
    }

    /// Runs `work` as the holder of the slot, which is how nested calls and `without_slot` find it.
    /// If `work` unwinds, the slot counts as panicked.
    #[inline]
    pub(crate) fn hold<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let ticket = self.ticket.as_mut().expect("the slot is held");
        let outcome = mem::replace(&mut self.outcome, Outcome::Panicked);
        let result = holder::hold(self.pool.pool().scheduler(), ticket, work);
        self.outcome = outcome;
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
            self.pool.release(ticket, outcome);
        }
    }
}

/// What only the layers need.
#[cfg(feature = "tower")]
impl<P: PoolRef> Slot<P> {
    #[inline]
    pub(crate) fn pool_ref(&self) -> &P {
        &self.pool
    }

    /// A fresh `Slot` for the same pool and call site.
    #[inline]
    pub(crate) fn another(&self) -> Self
    where
        P: Clone,
    {
        Self::new(self.pool.clone(), self.waiter.location)
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.ticket.is_some()
    }

    /// Whether a slot could be taken now without a wait.
    pub(crate) fn is_free(&self) -> bool {
        let pool = self.pool.pool();
        let verdict = pool.scheduler().update(|state, _| state.limiter.check(pool.request, false));
        verdict == Verdict::Acquire
    }

    /// Takes a slot if that needs no wait. If not, no refusal is counted.
    pub(crate) fn take_if_free(&mut self) -> bool {
        let pool = self.pool.pool();
        self.ticket = pool.scheduler().update_for(self.waiter.location, |state, _| {
            let is_free = state.limiter.check(pool.request, false) == Verdict::Acquire;
            is_free.then(|| state.limiter.acquire(pool.request))
        });
        self.ticket.inspect(|_| pool.scheduler().log_slot_taken()).is_some()
    }

    /// An idle slot has no work yet: dropping it does not count as cancelled, and `adaptive` does
    /// not time it.
    #[inline]
    pub(crate) fn set_idle(&mut self, is_idle: bool) {
        self.outcome = if is_idle { Outcome::Completed } else { Outcome::Cancelled };
        if let Some(ticket) = self.adaptive_ticket() {
            self.pool.pool().restart_hold(ticket, is_idle);
        }
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.adaptive_ticket().is_some()
    }

    /// Tells an adaptive pool how the work went. On any other, `feedback` is not called.
    #[inline]
    pub(crate) fn report(&self, feedback: impl FnOnce() -> Feedback) {
        if let Some(ticket) = self.adaptive_ticket() {
            match feedback() {
                Feedback::None => {}
                feedback => self.pool.pool().scheduler().report(ticket, feedback),
            }
        }
    }

    /// `None` unless the slot is held in an adaptive pool.
    #[inline]
    fn adaptive_ticket(&self) -> Option<Ticket> {
        self.ticket.filter(|_| self.pool.pool().scheduler().options.is_adaptive)
    }
}

impl<P: PoolRef> Drop for Slot<P> {
    #[inline]
    fn drop(&mut self) {
        self.waiter.leave(self.pool.pool());
        self.free(self.outcome);
    }
}

/// Drops `future` as soon as it has ended, so that this happens while its slot is held.
#[inline]
pub(crate) fn poll_and_drop<F: Future>(
    mut future: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let output = ready!(future.as_mut().as_pin_mut().expect("polled after completion").poll(cx));
    future.set(None);
    Poll::Ready(output)
}
