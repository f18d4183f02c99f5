//! Blocking callers and blocking jobs.

use std::sync::mpsc;
use std::time::Duration;

use formic::SubmitError::{Closed, Overload, Timeout};
use formic::{JobHandle, Pool};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_test::assert_pending;

use crate::support::{Fate::*, *};

fn submit_from_thread(pool: &Pool, job: Job) -> JoinHandle<Admission> {
    let pool = pool.clone();
    spawn_blocking(move || pool.blocking_submit(job))
}

/// A closure that has started, and that returns 7 once the sender is dropped.
async fn started_closure(pool: &Pool) -> (JobHandle<u32>, mpsc::Sender<()>) {
    let (announce, started) = oneshot::channel();
    let (hold, let_go) = mpsc::channel();
    let closure = move || {
        announce.send(()).unwrap();
        let_go.recv().unwrap_err();
        7
    };
    let handle = pool.spawn_blocking(closure).await.unwrap();
    started.await.unwrap();
    (handle, hold)
}

#[test]
fn blocking_submit_waits_for_a_slot_or_for_release() {
    for (release, answer, fate) in [(false, Ok(()), Finished), (true, Err(Closed), Discarded)] {
        threaded(async {
            let (pool, jobs) = (Pool::new(1), Jobs::default());
            let slot = pool.try_reserve().unwrap();
            let thread = submit_from_thread(&pool, jobs.quick(0));
            until(|| pool.waiting() == 1).await;
            if release {
                pool.release();
            }
            drop(slot);
            assert_eq!(thread.await.unwrap(), answer);
            pool.wait_idle().await;
            assert_eq!(jobs.fate(0), fate);
        });
    }
}

#[test]
fn blocking_submit_obeys_the_bounds_on_waiting() {
    for (builder, refusal) in [
        (Pool::builder(1).nonblocking(true), Overload),
        (Pool::builder(1).max_wait(MILLISECOND), Timeout),
    ] {
        paused(async {
            let (pool, jobs) = (builder.build().unwrap(), Jobs::default());
            let _slot = pool.try_reserve().unwrap();
            let thread = submit_from_thread(&pool, jobs.quick(0));
            assert_eq!(thread.await.unwrap(), Err(refusal));
            assert_counts!(pool, running: 1, accepted: 1, rejected: 1);
        });
    }
}

#[test]
fn plain_threads_share_the_limit() {
    guarded(|| {
        let runtime = threaded_runtime(2);
        let pool = runtime.block_on(async { Pool::new(1).with_max_wait(Duration::MAX) });
        let gauge = Gauge::default();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..25 {
                        let job = gauge.around(tokio::task::yield_now());
                        pool.blocking_submit(job).unwrap();
                    }
                });
            }
        });
        runtime.block_on(pool.wait_idle());
        assert_eq!((gauge.peak(), gauge.entries()), (1, 100));
    });
}

#[test]
fn spawn_blocking_gives_the_result_or_the_panic() {
    threaded(async {
        let pool = Pool::new(1);
        let (handle, hold) = started_closure(&pool).await;
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        drop(hold);
        assert_eq!(handle.await.unwrap(), 7);

        let handle = pool.spawn_blocking(|| panic!("boom")).await.unwrap();
        let payload = handle.await.unwrap_err().into_panic();
        assert_eq!(payload.downcast_ref(), Some(&"boom"));
        assert_counts!(pool, accepted: 2, completed: 1, panicked: 1, rejected: 1);
    });
}

#[test]
fn a_started_closure_outlives_every_abort_and_keeps_its_slot() {
    paused(async {
        let pool = Pool::new(1);
        let (handle, hold) = started_closure(&pool).await;
        handle.abort();
        pool.abort_all();
        // The paused clock stands still while a blocking task runs, so `settle` would hang.
        tokio::time::advance(MINUTE).await;
        assert!(!handle.is_finished());
        assert_counts!(pool, running: 1, accepted: 1);

        drop(hold);
        assert_eq!(handle.await.unwrap(), 7);
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_queued_closure_can_be_aborted() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let handle = pool.spawn_blocking(|| 7).await.unwrap();
        handle.abort();
        assert!(handle.await.unwrap_err().is_cancelled());
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn shutdown_waits_for_a_started_closure_only_through_the_grace() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let (handle, hold) = started_closure(&pool).await;
        let queued = pool.spawn_blocking(|| 8).await.unwrap();
        let mut shutdown = suspended(pool.shutdown(SECOND));
        tokio::time::advance(SECOND / 2).await;
        assert_pending!(shutdown.poll());
        tokio::time::advance(SECOND).await;
        assert_eq!(shutdown.await.unwrap_err().running(), 1);
        assert!(queued.is_finished() && !handle.is_finished());

        drop(hold);
        assert_eq!(handle.await.unwrap(), 7);
        assert_counts!(pool, accepted: 2, completed: 1, cancelled: 1);
    });
}

#[test]
fn a_closure_starts_while_its_caller_keeps_the_thread() {
    async fn start_and_block(pool: Pool) {
        let (announce, started) = mpsc::channel();
        let handle = pool.spawn_blocking(move || announce.send(())).await.unwrap();
        started.recv().unwrap();
        handle.await.unwrap().unwrap();
    }
    paused(start_and_block(Pool::new(1)));
    threaded(async {
        let pool = Pool::new(1);
        for _ in 0..10 {
            tokio::spawn(start_and_block(pool.clone())).await.unwrap();
        }
    });
}

#[test]
fn a_runtime_that_shuts_down_cancels_a_long_queue_of_closures_without_recursion() {
    guarded(|| {
        let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
        let runtime = threaded_runtime(2);
        let hold = runtime.block_on(async {
            let (_, hold) = started_closure(&pool).await;
            for _ in 0..20_000 {
                drop(pool.spawn_blocking(|| ()).await.unwrap());
            }
            hold
        });
        runtime.shutdown_background();
        drop(hold);
        futures::executor::block_on(pool.wait_idle());
        let stats = pool.stats();
        assert_eq!((stats.accepted, stats.completed + stats.cancelled), (20_001, 20_001));
    });
}

#[test]
fn closures_and_futures_that_follow_each_other_keep_to_their_own_threads() {
    paused(async {
        let pool = Pool::builder(1).queue(9).build().unwrap();
        let thread = || std::thread::current().id();
        let mut turns = Vec::new();
        pool.pause();
        // Several, since a thread that has been slow takes no next job.
        for _ in 0..4 {
            let future = pool.try_spawn(async move { thread() }).unwrap();
            turns.push((future, pool.spawn_blocking(thread).await.unwrap()));
        }
        pool.resume();
        for (future, closure) in turns {
            assert_eq!(future.await.unwrap(), thread());
            assert_ne!(closure.await.unwrap(), thread());
        }
    });
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn a_closure_that_gets_no_thread_is_cancelled_and_frees_its_slot() {
    guarded(|| {
        // No system has room for such a stack.
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().thread_stack_size(1 << 60).build().unwrap().block_on(async {
            let pool = Pool::builder(1).queue(1).build().unwrap();
            let first = pool.spawn_blocking(|| ()).await.unwrap();
            let second = pool.spawn_blocking(|| ()).await.unwrap();
            assert!(first.await.unwrap_err().is_cancelled());
            assert!(second.await.unwrap_err().is_cancelled());
            assert_counts!(pool, accepted: 2, cancelled: 2);
        });
    });
}
