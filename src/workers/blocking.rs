//! Jobs on tokio's blocking threads. They need no worker.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::supervisor::Supervisor;
use crate::job::{Job, catch};
use crate::shim::{Runtime, Stopwatch};

/// A thread goes straight on to the next job for this long. Then it goes back to tokio, which may
/// have other closures waiting for a thread.
const MAX_BATCH_TIME: Duration = Duration::from_millis(1);

pub(crate) fn spawn_blocking<S: Supervisor>(pool: &Arc<S>, runtime: &Runtime, job: Job) {
    let closure = Closure { pool: pool.clone(), runtime: runtime.clone(), job: Some(job) };
    // Tokio panics if it can't get a thread. The closure is then dropped, which cancels the job.
    _ = catch(|| runtime.spawn_blocking(|| closure.run()));
}

struct Closure<S: Supervisor> {
    pool: Arc<S>,
    runtime: Runtime,
    job: Option<Job>,
}

impl<S: Supervisor> Closure<S> {
    fn run(mut self) {
        let began = Stopwatch::now();
        while let Some(mut job) = self.job.take() {
            let cx = &mut Context::from_waker(Waker::noop());
            let Poll::Ready(outcome) = self.pool.poll_job(&mut job, cx) else {
                unreachable!("a blocking job ends in its first poll")
            };
            let runtime = (began.elapsed() < MAX_BATCH_TIME).then_some(&self.runtime);
            self.job = self.pool.next_blocking_job((job, outcome), runtime);
        }
    }
}

impl<S: Supervisor> Drop for Closure<S> {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            self.pool.blocking_job_dropped(&self.runtime, job);
        }
    }
}
