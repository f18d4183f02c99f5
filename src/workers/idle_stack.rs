//! The idle workers of one runtime, oldest first.

use std::collections::{TryReserveError, VecDeque};

use super::supervisor::WorkerId;

#[derive(Default)]
pub(super) struct IdleStack {
    workers: VecDeque<WorkerId>,
    /// How many of the oldest have been here since the reaper's last tick. It saves reading a clock.
    stale: usize,
    /// The room that is never given back.
    preallocated: usize,
}

impl IdleStack {
    pub(super) fn preallocated(capacity: usize) -> Result<Self, TryReserveError> {
        let mut workers = VecDeque::new();
        workers.try_reserve_exact(capacity)?;
        Ok(Self { workers, stale: 0, preallocated: capacity })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.workers.len()
    }

    #[inline]
    pub(super) fn push(&mut self, worker: WorkerId) {
        self.workers.push_back(worker);
    }

    /// The worker to give a job to.
    #[inline]
    pub(super) fn pop(&mut self, oldest_first: bool) -> Option<WorkerId> {
        if oldest_first {
            return self.pop_oldest();
        }
        let newest = self.workers.pop_back();
        self.stale = self.stale.min(self.workers.len());
        newest
    }

    pub(super) fn pop_oldest(&mut self) -> Option<WorkerId> {
        self.stale = self.stale.saturating_sub(1);
        self.workers.pop_front()
    }

    /// The number of workers that have been idle since the last call of `tick`.
    pub(super) fn stale(&self) -> usize {
        self.stale
    }

    pub(super) fn tick(&mut self) {
        self.stale = self.workers.len();
        self.workers.shrink_to(self.preallocated.max(2 * self.stale));
    }

    /// Until the next tick, no worker counts as stale.
    pub(super) fn reset_stale(&mut self) {
        self.stale = 0;
    }
}
