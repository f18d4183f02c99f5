//! The worker loop: one long-lived tokio task that runs job after job.

use std::cell::Cell;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::batch::Batch;
use super::supervisor::{Next, Supervisor, Turn, WorkerId};
use crate::job::{Job, JobWaker};
use crate::shim::{Runtime, thread_local};

thread_local! {
    /// Whether `note_wake` has been called since this thread last began to poll a worker.
    static HAS_WOKEN: Cell<bool> = const { Cell::new(false) };
}

/// A pool has woken or spawned a task from this thread, perhaps from inside a job.
#[inline]
pub(crate) fn note_wake() {
    HAS_WOKEN.with(|woken| woken.set(true));
}

pub(crate) fn spawn_worker<S: Supervisor>(pool: &Arc<S>, runtime: &Runtime, id: WorkerId) {
    // With more, tokio would allocate 256 bytes for the task in place of 128.
    const { assert!(size_of::<Worker<S>>() <= 24) };
    runtime.spawn_named(
        "worker",
        pool.name(),
        Worker { pool: pool.clone(), state: State::NoJob(Some(id)) },
    );
}

struct Worker<S: Supervisor> {
    pool: Arc<S>,
    state: State,
}

enum State {
    /// The job's header has the worker's id.
    Busy(Job),
    /// It has no id once it has exited.
    NoJob(Option<WorkerId>),
}

impl State {
    #[inline]
    fn take(&mut self) -> (Option<WorkerId>, Option<Job>) {
        match mem::replace(self, Self::NoJob(None)) {
            Self::Busy(job) => (job.header().worker, Some(job)),
            Self::NoJob(id) => (id, None),
        }
    }
}

impl<S: Supervisor> Future for Worker<S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, state } = self.get_mut();
        let (mut turn, mut batch) = (Turn::default(), Batch::default());
        HAS_WOKEN.with(Cell::take);
        loop {
            let mut outcome = None;
            if let State::Busy(job) = state {
                turn.covers = mem::take(&mut job.header_mut().covers);
                batch.before_job(job.header().timed);
                let waker = job.waker().take().or_else(|| turn.job_waker.take());
                let waker = waker.unwrap_or_else(|| JobWaker::new(cx.waker()));
                let poll = pool.poll_job(job, &mut Context::from_waker(&waker.as_waker()));
                let Poll::Ready(ended) = poll else {
                    *job.waker() = Some(waker);
                    if let (true, Some(set)) = (turn.covers, job.header().set) {
                        pool.restore_cover(set);
                    }
                    return Poll::Pending;
                };
                (outcome, turn.job_waker) = (Some(ended), waker.reuse());
                batch.after_job(&mut turn);
            }

            let (id, job) = state.take();
            let id = id.expect("a worker that has exited is not polled");
            match pool.next_job(id, job.zip(outcome), &mut turn, cx.waker()) {
                Next::Run(mut job) => {
                    job.header_mut().timed |= batch.next_job_is_timed();
                    *state = State::Busy(job);
                }
                next @ (Next::Yield | Next::Idle) => {
                    *state = State::NoJob(Some(id));
                    if let Next::Yield = next {
                        cx.waker().wake_by_ref();
                    }
                    return Poll::Pending;
                }
                Next::Exit => return Poll::Ready(()),
            }

            // A task that was woken from here may be stuck in the LIFO slot, and the next job may
            // keep the thread for long. Unlike `yield_now`, this requeues the worker at once, where
            // it can be stolen.
            if turn.must_yield || (turn.has_lifo_slot && HAS_WOKEN.with(Cell::get)) {
                if let State::Busy(job) = state {
                    *job.waker() = turn.job_waker;
                }
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }
}

impl<S: Supervisor> Drop for Worker<S> {
    fn drop(&mut self) {
        if let (Some(id), job) = self.state.take() {
            self.pool.worker_dropped(id, job);
        }
    }
}
