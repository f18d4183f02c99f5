//! The jobs, and the tally that shows that they ran.

use std::{
    cell::Cell,
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

pub trait Job: Future<Output = ()> + Send + 'static {}

impl<F: Future<Output = ()> + Send + 'static> Job for F {}

/// Makes the job for an index.
pub trait MakeJob: Fn(usize) -> Self::Job + Copy + Send + Sync + Unpin + 'static {
    type Job: Job;
}

impl<M: Fn(usize) -> J + Copy + Send + Sync + Unpin + 'static, J: Job> MakeJob for M {
    type Job = J;
}

pub async fn ready(index: usize) {
    black_box(index);
    tally();
}

/// A ready job whose future is `WORDS + 1` words long.
pub fn padded<const WORDS: usize>(index: usize) -> impl Job {
    let payload = [index; WORDS];
    async move {
        black_box(&payload);
        tally();
    }
}

pub fn ready_1kib(index: usize) -> impl Job {
    padded::<127>(index)
}

pub async fn yielding(_: usize) {
    tokio::task::yield_now().await;
    tally();
}

pub async fn sleeping(_: usize) {
    tokio::time::sleep(Duration::from_millis(10)).await;
    tally();
}

pub fn computing(duration: Duration) -> impl MakeJob {
    move |_| async move {
        let start = Instant::now();
        while start.elapsed() < duration {}
        tally();
    }
}

/// The job for `index`, with a result.
pub async fn with_result(job: impl MakeJob, index: usize) -> usize {
    job(index).await;
    index
}

// Each thread counts for itself, so that the check adds no contention to the run.
thread_local!(static DONE_HERE: Cell<usize> = const { Cell::new(0) });
static DONE: AtomicUsize = AtomicUsize::new(0);

/// Counts one job as done.
pub fn tally() {
    DONE_HERE.set(DONE_HERE.get() + 1);
}

/// Hands in this thread's count, before the thread ends.
pub fn flush_tally() {
    DONE.fetch_add(DONE_HERE.take(), Relaxed);
}

/// The jobs done since the last call, by this thread and those that have ended.
pub fn take_tally() -> usize {
    DONE.swap(0, Relaxed) + DONE_HERE.take()
}
