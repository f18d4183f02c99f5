//! How long one poll of a worker may go on.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::coop;

use super::crew::{Visit, take_has_called};
use crate::base::shim::Stopwatch;

#[cfg(all(test, not(formic_loom)))]
mod tests;

/// A worker gives up its thread after this many jobs, or this long.
const MOST_JOBS: u32 = 128;
const TIME_SLICE: Duration = Duration::from_micros(50);

/// The time that one poll of a worker takes. Reading the clock costs as much as a small job, so
/// it is read ever more rarely, and mostly not at all for a single job.
pub(super) struct Shift {
    ended: u32,
    /// When timing began, and how many jobs had ended by then.
    timed_from: Option<(Stopwatch, u32)>,
    /// The value of `ended` at which to read the clock again.
    next_look: u32,
}

impl Shift {
    #[inline]
    pub(super) fn begin() -> Self {
        // Whoever was called before this poll is out of the LIFO slot by now.
        _ = take_has_called();
        Self { ended: 0, timed_from: None, next_look: 0 }
    }

    #[inline]
    pub(super) fn start_job(&mut self, visit: &Visit) {
        if self.timed_from.is_none() && (visit.timed || self.ended >= 2) {
            self.timed_from = Some((Stopwatch::now(), self.ended));
            self.next_look = self.ended + if visit.timed { 1 } else { 8 };
        }
    }

    #[inline]
    pub(super) fn end_job(&mut self, visit: &mut Visit) {
        self.ended += 1;
        visit.must_yield |=
            self.ended >= MOST_JOBS || take_has_called() || !coop::has_budget_remaining();
        if let (true, Some((began, before))) = (self.ended == self.next_look, self.timed_from) {
            let (elapsed, jobs) = (began.elapsed(), self.ended - before);
            visit.must_yield |= elapsed >= TIME_SLICE;
            visit.slow = elapsed >= TIME_SLICE * jobs;
            self.next_look = self.ended + (4 * jobs).min(32);
        }
    }
}

/// Lets the task that this worker has woken run next, without rousing another thread.
///
/// After three tasks in a row from the LIFO slot, tokio wakes a second thread to steal the next.
/// It does not if the cooperative budget is spent, and the next task then starts with a full one.
#[inline(never)]
pub(super) fn hand_over_thread(cx: &mut Context<'_>) {
    const TOKIO_BUDGET: usize = 128;
    for _ in (0..TOKIO_BUDGET).take_while(|_| coop::has_budget_remaining()) {
        if let Poll::Ready(unit) = coop::poll_proceed(cx) {
            unit.made_progress();
        }
    }
}
