//! A job on one of tokio's blocking threads. It has a seat in the crew, so that aborts can wait
//! for it, but it holds up no worker, and keeps its slot whatever becomes of the workers.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::crew::{Post, SeatId};
use crate::job::{Job, catch};

pub(super) fn offload(post: &Arc<Post>, job: Job, seat: SeatId) {
    let offloaded = Offloaded { post: post.clone(), job: Some(job), seat };
    // Tokio panics if it can't get a thread. The job is then cancelled, and the worker goes on.
    _ = catch(|| post.crew.runtime.spawn_blocking(|| offloaded.run()));
}

struct Offloaded {
    post: Arc<Post>,
    job: Option<Job>,
    seat: SeatId,
}

impl Offloaded {
    fn run(mut self) {
        let (engine, Some(mut job)) = (&self.post.engine, self.job.take()) else { return };
        let Poll::Ready(outcome) =
            engine.poll_job(&mut job, &mut Context::from_waker(Waker::noop()))
        else {
            unreachable!("a blocking job ends in its first poll")
        };
        engine.finish_fully(job, outcome);
    }
}

impl Drop for Offloaded {
    fn drop(&mut self) {
        let engine = &self.post.engine;
        // A runtime that shuts down drops the closures it has not started.
        if self.job.take().is_some_and(|job| engine.cancel_lazily(job)) {
            engine.settle();
        }
        self.post.vacate(self.seat);
    }
}
