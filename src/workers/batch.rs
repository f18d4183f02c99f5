//! The jobs that a worker runs in one poll, and when they have been enough.
//!
//! A job may wake a task into this thread's LIFO slot, and the worker can't know. The limits here
//! see to it that such a task waits through one slow job at most.

use std::time::Duration;

use tokio::task::coop;

use super::supervisor::Turn;
use crate::shim::Stopwatch;

#[cfg(all(test, not(formic_loom)))]
mod tests;

const MAX_JOBS: u32 = 128;
/// A batch ends this long after its first timed job began. A job that takes as long alone is slow.
const MAX_TIME: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Batch {
    /// The jobs that have ended.
    ended: u32,
    /// The jobs that the worker has been given.
    taken: u32,
    /// When the batch has to end, and how many jobs had ended when the clock was first read.
    deadline: Option<(Stopwatch, u32)>,
}

impl Batch {
    #[inline]
    pub(super) fn before_job(&mut self, timed: bool) {
        if timed && self.deadline.is_none() {
            self.deadline = Some((Stopwatch::now() + MAX_TIME, self.ended));
        }
    }

    #[inline]
    pub(super) fn after_job(&mut self, turn: &mut Turn) {
        let in_time = self.deadline.map(|(deadline, _)| Stopwatch::now() < deadline);
        let timed_alone = self.deadline.is_some_and(|(_, ended)| ended == self.ended);
        self.ended += 1;
        turn.was_quick = in_time.filter(|_| timed_alone);
        // A job that was not timed may have been slow, so only the first is taken on trust.
        turn.must_yield = !in_time.unwrap_or(self.ended == 1)
            || self.ended == MAX_JOBS
            || !coop::has_budget_remaining();
    }

    /// The worker has been given a job. If the one before it never suspended, this one is unlikely
    /// to, and the batch can only go on past it if it is timed.
    #[inline]
    pub(super) fn next_job_is_timed(&mut self) -> bool {
        self.taken += 1;
        self.taken > 1
    }
}
