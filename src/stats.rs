//! A snapshot of a pool's counters.

/// What a pool is doing and has done, from [`Pool::stats`](crate::Pool::stats).
///
/// The totals cover every way in: jobs, permits, [`run`](crate::Pool::run) and requests. Whatever
/// is accepted ends as exactly one of `completed`, `panicked` and `cancelled`. A pool's figures
/// include its subpools and keys, which all share its workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The number of slots.
    pub capacity: usize,
    /// Slots in use.
    pub running: usize,
    /// Jobs that are accepted and have no slot yet.
    pub queued: usize,
    /// Callers suspended until they are admitted.
    pub waiting: usize,
    /// Workers on all runtimes, busy or idle.
    pub workers: usize,
    /// Workers that have nothing to do.
    pub idle_workers: usize,
    /// Everything that was let in.
    pub accepted: u64,
    /// Work that ran to its end, and permits dropped unused.
    pub completed: u64,
    /// Work that panicked, and permits dropped by a panic.
    pub panicked: u64,
    /// Work that was aborted, or dropped before its end.
    pub cancelled: u64,
    /// Every [`SubmitError`](crate::SubmitError) that was returned.
    pub rejected: u64,
}

/// How accepted work ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Word-sized for speed: it is read back as a whole word just after it is written.
#[repr(usize)]
pub(crate) enum Outcome {
    Completed,
    Panicked,
    Cancelled,
}

impl Stats {
    pub(crate) fn count(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Completed => self.completed += 1,
            Outcome::Panicked => self.panicked += 1,
            Outcome::Cancelled => self.cancelled += 1,
        }
    }
}
