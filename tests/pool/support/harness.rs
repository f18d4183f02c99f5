use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::task::Spawn;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

/// Runs a test, and ends the process if it deadlocks or spins.
pub fn guarded(test: impl FnOnce()) {
    super::trace::install();
    let name = thread::current().name().unwrap_or("a test").to_owned();
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(15 * SECOND) == Err(RecvTimeoutError::Timeout) {
            // `eprintln!` would be captured, and lost with the process.
            _ = writeln!(io::stderr(), "{name} hangs");
            process::exit(1);
        }
    });
    test();
}

/// Runs a test on one thread with a paused clock, where a lost wake-up fails at once.
pub fn paused(test: impl Future<Output = ()>) {
    guarded(|| {
        let bounded = async { timeout(60 * MINUTE, test).await };
        paused_runtime().block_on(bounded).expect("the test hangs");
    });
}

/// Runs a test once for each case, as [`paused`] does. A failure's output ends with its case.
pub fn paused_each<C: Debug>(cases: impl IntoIterator<Item = C>, test: impl AsyncFn(C)) {
    for case in cases {
        println!("case {case:?}");
        paused(test(case));
    }
}

/// Runs a test against four runtime threads and the real clock.
pub fn threaded(test: impl Future<Output = ()>) {
    guarded(|| threaded_runtime(4).block_on(test));
}

pub fn paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

pub fn threaded_runtime(threads: usize) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.enable_time().worker_threads(threads);
    builder.build().unwrap()
}

/// Lets every task run until none can. It takes one millisecond of a paused clock.
pub async fn settle() {
    sleep(MILLISECOND).await;
}

/// Waits for a state that other threads bring about and that no future announces.
pub async fn until(reached: impl Fn() -> bool) {
    while !reached() {
        thread::yield_now();
        tokio::task::yield_now().await;
    }
}

/// The output of a future, and how far tokio's clock moved meanwhile.
pub async fn timed<F: Future>(future: F) -> (F::Output, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

pub fn alive_tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Polls a future once, to a wait, and leaves any further poll to the test.
#[track_caller]
pub fn suspended<F: Future>(future: F) -> Spawn<F> {
    let mut task = tokio_test::task::spawn(future);
    assert!(task.poll().is_pending(), "the call did not wait");
    task
}

/// A call made from a task of its own, so that it only moves when the pool wakes it.
pub struct Caller<T>(JoinHandle<T>);

impl<T: Send + 'static> Caller<T> {
    pub async fn start(call: impl Future<Output = T> + Send + 'static) -> Self {
        let task = tokio::spawn(call);
        settle().await;
        Self(task)
    }

    pub async fn is_waiting(&self) -> bool {
        settle().await;
        !self.0.is_finished()
    }

    /// What the call returns with no further event.
    pub async fn answer(self) -> T {
        settle().await;
        let ended = self.0.now_or_never();
        ended.expect("the caller still waits").unwrap()
    }

    pub async fn cancel(self) {
        self.0.abort();
        settle().await;
    }
}
