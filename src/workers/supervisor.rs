//! What the pool's tasks ask of the pool.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::job::{Job, JobWaker};
use crate::shim::Runtime;
use crate::stats::Outcome;
use crate::util::Key;

pub(crate) type WorkerId = Key;
pub(crate) type SetId = Key;

/// What a worker does next.
pub(crate) enum Next {
    Run(Job),
    /// Requeue itself, and look for its job when it is polled.
    Yield,
    Idle,
    Exit,
}

/// What a worker and its set tell each other during one poll of the worker.
#[derive(Default)]
pub(crate) struct Turn {
    /// The worker is about to yield, so it can't defer any wake.
    pub(super) must_yield: bool,
    /// Whether the job that has ended was quick, if that was measured.
    pub(super) was_quick: Option<bool>,
    /// For the next job. The set keeps it while the worker is idle.
    pub(super) job_waker: Option<JobWaker>,
    /// The backlog relies on this worker, which has to restore cover if its job suspends.
    pub(super) covers: bool,
    /// A task that the worker wakes is out of other threads' reach until the worker yields.
    pub(super) has_lifo_slot: bool,
}

pub(crate) trait Supervisor: Send + Sync + Sized + 'static {
    /// The pool's name, for naming its tasks.
    fn name(&self) -> Option<&str>;

    /// Polls a job, or cancels it if it has been aborted.
    fn poll_job(self: &Arc<Self>, job: &mut Job, cx: &mut Context<'_>) -> Poll<Outcome>;

    /// Finishes the job that has `ended`, if any, and says what the worker does next.
    fn next_job(
        self: &Arc<Self>,
        worker: WorkerId,
        ended: Option<(Job, Outcome)>,
        turn: &mut Turn,
        waker: &Waker,
    ) -> Next;

    /// A worker that covers the backlog of `set` has a job that has suspended.
    fn restore_cover(self: &Arc<Self>, set: SetId);

    /// The worker's runtime is shutting down.
    fn worker_dropped(self: &Arc<Self>, worker: WorkerId, job: Option<Job>);

    /// Ends the workers that have been idle since the last call. Returns whether to call again.
    fn reap(self: &Arc<Self>, set: SetId) -> bool;

    /// The reaper `failed` if its runtime has no timers, or is shutting down.
    fn reaper_ended(self: &Arc<Self>, set: SetId, failed: bool);

    /// Finishes a blocking job. If its slots go to a blocking job for `runtime`, returns that one.
    fn next_blocking_job(
        self: &Arc<Self>,
        ended: (Job, Outcome),
        runtime: Option<&Runtime>,
    ) -> Option<Job>;

    /// A blocking job got no thread.
    fn blocking_job_dropped(self: &Arc<Self>, runtime: &Runtime, job: Job);
}
