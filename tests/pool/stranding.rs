//! Nobody is left waiting behind a worker's next job, in tokio's LIFO slot or for a deferred wake.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;

use formic::Pool;
use futures::FutureExt;
use tokio::sync::oneshot;
use tokio::task::{block_in_place, yield_now};
use tokio_test::task::Spawn;

use crate::support::*;

/// Runs quick jobs one at a time, until workers go straight from one job to the next.
async fn warm_up(pool: &Pool) {
    for _ in 0..50 {
        pool.spawn(async {}).await.unwrap().await.unwrap();
    }
}

/// Submits four jobs that each block their thread until all four have started.
async fn rendezvous(pool: Pool) {
    let barrier = Arc::new(Barrier::new(4));
    for _ in 0..4 {
        let barrier = barrier.clone();
        pool.submit(async move { _ = barrier.wait() }).await.unwrap();
    }
    pool.wait_idle().await;
}

#[test]
fn four_jobs_that_block_for_each_other_finish_on_four_threads() {
    threaded(async {
        for capacity in [4, 64].repeat(10) {
            let pool = Pool::new(capacity);
            tokio::spawn(rendezvous(pool.clone())).await.unwrap();
            rendezvous(pool.clone()).await;
            tokio::spawn(rendezvous(pool.clone())).await.unwrap();
            assert_counts!(pool, accepted: 12, completed: 12);
        }
    });
}

#[test]
fn queued_jobs_that_block_for_each_other_finish_on_four_threads() {
    threaded(async {
        let pool = Pool::builder(4).queue(4).build().unwrap();
        for _ in 0..20 {
            let (open, gate) = oneshot::channel::<()>();
            pool.with_weight(4).submit(gate.map(drop)).await.unwrap();
            let finished = tokio::spawn(rendezvous(pool.clone()));
            until(|| pool.stats().queued == 4).await;
            drop(open);
            finished.await.unwrap();
        }
        assert_counts!(pool, accepted: 100, completed: 100);
    });
}

#[test]
fn a_handle_resolves_while_the_workers_next_job_holds_the_thread() {
    threaded(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        for _ in 0..20 {
            let (open, gate) = oneshot::channel::<()>();
            let (resolved, blocker) = mpsc::channel();
            let mut first = pool.try_spawn(gate).unwrap();
            let next = pool.try_spawn(async move { blocker.recv() }).unwrap();
            tokio::spawn(async move {
                assert!(futures::poll!(&mut first).is_pending());
                drop(open);
                first.await.unwrap().unwrap_err();
                resolved.send(()).unwrap();
            });
            assert_eq!(next.await.unwrap(), Ok(()));
        }
    });
}

#[test]
fn a_waiter_is_admitted_while_the_workers_next_job_holds_the_thread() {
    threaded(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        for _ in 0..20 {
            let (open, gate) = oneshot::channel::<()>();
            let (admitted, blocker) = mpsc::channel();
            pool.try_submit(gate.map(drop)).unwrap();
            let next = pool.try_spawn(async move { blocker.recv() }).unwrap();
            let call = Way::Submit.enter(&pool, async {}.boxed());
            tokio::spawn(call.map(move |answer| admitted.send(answer)));
            until(|| pool.waiting() == 1).await;
            drop(open);
            assert_eq!(next.await.unwrap(), Ok(Ok(())));
            pool.wait_idle().await;
        }
    });
}

#[test]
fn four_jobs_that_block_for_each_other_finish_after_a_flood() {
    async fn flood_and_rendezvous(pool: Pool, jobs_yield: bool) {
        for _ in 0..2000 {
            let job = if jobs_yield { yield_now().boxed() } else { async {}.boxed() };
            pool.submit(job).await.unwrap();
        }
        // Tokio keeps a task that yields, or has spent its budget, with its thread until that is
        // free. So the flood has to be over, and the submitter's budget fresh.
        pool.wait_idle().await;
        yield_now().await;
        rendezvous(pool).await;
    }
    threaded(async {
        for (capacity, queue) in [(4, 0), (4, 64), (64, 0)] {
            let pool = Pool::builder(capacity).queue(queue).build().unwrap();
            for jobs_yield in [false, true, false] {
                tokio::spawn(flood_and_rendezvous(pool.clone(), jobs_yield)).await.unwrap();
                flood_and_rendezvous(pool.clone(), jobs_yield).await;
            }
            assert_counts!(pool, accepted: 6 * 2004, completed: 6 * 2004);
        }
    });
}

#[test]
fn a_task_that_a_job_wakes_runs_while_a_new_workers_next_job_holds_the_thread() {
    threaded(async {
        for _ in 0..20 {
            let pool = Pool::builder(1).queue(1).build().unwrap();
            let (wake, woken) = oneshot::channel::<()>();
            let (ran, blocker) = mpsc::channel();
            pool.pause();
            pool.try_submit(async { drop(wake) }).unwrap();
            tokio::spawn(async move {
                pool.resume();
                let next = pool.try_spawn(async move { blocker.recv() }).unwrap();
                woken.await.unwrap_err();
                ran.send(()).unwrap();
                assert_eq!(next.await.unwrap(), Ok(()));
            })
            .await
            .unwrap();
        }
    });
}

#[test]
fn a_job_starts_beside_one_that_another_job_submitted_and_that_holds_its_thread() {
    threaded(async {
        let pool = Pool::new(2);
        for _ in 0..20 {
            warm_up(&pool).await;
            let (start, started) = oneshot::channel::<()>();
            let (ran, blocker) = mpsc::channel();
            let child = async move {
                drop(start);
                blocker.recv().unwrap();
            };
            let permit = pool.try_reserve().unwrap();
            pool.try_submit(async { permit.submit(child).unwrap() }).unwrap();
            started.await.unwrap_err();
            pool.submit(async move { ran.send(()).unwrap() }).await.unwrap();
            pool.wait_idle().await;
        }
    });
}

#[test]
fn a_subpools_shutdown_returns_while_the_workers_next_job_holds_the_thread() {
    threaded(async {
        let pool = Pool::builder(2).queue(1).build().unwrap();
        for _ in 0..5 {
            warm_up(&pool).await;
            let subpool = pool.subpool(2);
            let _slot = subpool.try_reserve().unwrap();
            subpool.try_submit(pending()).unwrap();
            let (returned, blocker) = mpsc::channel();
            let next = pool.try_spawn(async move { blocker.recv() }).unwrap();
            tokio::spawn(async move { returned.send(subpool.shutdown(Duration::ZERO).await) });
            assert!(next.await.unwrap().unwrap().is_err());
        }
    });
}

#[test]
fn a_handle_resolves_though_the_next_job_suspends_the_only_worker_allowed() {
    paused(async {
        let pool = Pool::new(2);
        warm_up(&pool).await;
        let subpool = pool.subpool(2);
        let first = suspended(subpool.try_spawn(async {}).unwrap());
        subpool.try_submit(pending()).unwrap();
        pool.tune(1).unwrap();
        settle().await;
        assert!(first.is_woken());
    });
}

#[test]
fn every_handle_is_woken_when_one_worker_runs_job_after_job() {
    paused(async {
        let pool = Pool::unbounded();
        let handles = [(); 300].map(|()| suspended(pool.try_spawn(async {}).unwrap()));
        settle().await;
        assert!(handles.iter().all(|handle| handle.is_woken()));
    });
}

/// The wakers of jobs that ran side by side and have ended, as if left behind in channels.
async fn stale_wakers(pool: &Pool, count: usize) -> Vec<Waker> {
    let all_started = Arc::new(tokio::sync::Barrier::new(count));
    let mut group = pool.group();
    for _ in 0..count {
        let all_started = all_started.clone();
        let own_waker = poll_fn(|cx| Poll::Ready(cx.waker().clone()));
        group.spawn(async move { (all_started.wait().await, own_waker.await).1 }).await.unwrap();
    }
    group.join_all().await.into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_stale_wake_from_a_job_that_blocks_holds_up_no_job_from_another_thread() {
    threaded(async {
        for (stale, submitted_before_the_wake) in (0..4).flat_map(|n| [(n, 0), (n, 1), (n, 2)]) {
            let pool = Pool::new(8);
            let stale = stale_wakers(&pool, 4).await.swap_remove(stale);
            let (start, started) = oneshot::channel::<()>();
            let (ran, blocker) = mpsc::channel();
            let own = pool.clone();
            let job = async move {
                for submitted in 0..=2 {
                    if submitted == submitted_before_the_wake {
                        stale.wake_by_ref();
                    }
                    if submitted < 2 {
                        own.try_submit(async {}).unwrap();
                    }
                }
                drop(start);
                blocker.recv().unwrap();
            };
            pool.try_submit(job).unwrap();
            started.await.unwrap_err();
            pool.try_submit(async move { ran.send(()).unwrap() }).unwrap();
            pool.wait_idle().await;
            assert_counts!(pool, accepted: 8, completed: 8);
        }
    });
}

/// A paused pool of one slot, with a run of quick jobs in its queue.
fn behind_quick_jobs() -> Pool {
    let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
    pool.pause();
    for _ in 0..100 {
        pool.try_submit(async {}).unwrap();
    }
    pool
}

#[test]
fn the_waiter_for_a_permit_that_a_job_drops_runs_while_the_next_job_holds_the_thread() {
    threaded(async {
        for _ in 0..20 {
            let (pool, other) = (behind_quick_jobs(), Pool::new(1));
            let permit = other.try_reserve().unwrap();
            let (ran, blocker) = mpsc::channel();
            let call = Way::Run.enter(&other, async move { ran.send(()).unwrap() }.boxed());
            tokio::spawn(call);
            until(|| other.waiting() == 1).await;
            pool.try_submit(async { drop(permit) }).unwrap();
            let next = pool.try_spawn(async move { blocker.recv() }).unwrap();
            pool.resume();
            assert_eq!(next.await.unwrap(), Ok(()));
        }
    });
}

#[test]
fn a_task_that_a_quick_job_wakes_waits_through_one_slow_job_at_most() {
    // Every position in a batch, and in the cycle by which jobs are timed.
    for quick_jobs in 0..20 {
        guarded(|| {
            threaded_runtime(1).block_on(async {
                let (pool, jobs) = (behind_quick_jobs(), Jobs::default());
                (0..quick_jobs).for_each(|_| pool.try_submit(async {}).unwrap());
                let (wake, woken) = oneshot::channel::<()>();
                let seen = jobs.clone();
                let (listen, listening) = oneshot::channel::<()>();
                let task = tokio::spawn(async move {
                    drop(listen);
                    woken.await.unwrap_err();
                    seen.started().len()
                });
                listening.await.unwrap_err();
                pool.try_submit(async { drop(wake) }).unwrap();
                for id in 0..4 {
                    let slow = jobs.quick(id).map(|()| std::thread::sleep(MILLISECOND));
                    pool.try_submit(slow).unwrap();
                }
                pool.resume();
                assert!(task.await.unwrap() <= 1, "after {quick_jobs} more quick jobs");
            });
        });
    }
}

#[test]
fn a_current_thread_runtime_holds_back_no_wake_for_the_next_job() {
    paused(async {
        let pool = Pool::new(3);
        // A worker would only hold one back once it has seen that jobs are quick.
        for _ in 0..20 {
            let (end, ended) = oneshot::channel::<()>();
            pool.try_submit(ended.map(drop)).unwrap();
            settle().await;
            // This job ends next, with another worker on its way and a job in the run queue.
            drop(end);
            pool.try_submit(async {}).unwrap();
            let (give, given) = oneshot::channel::<Spawn<Job<Admission>>>();
            let next = pool.try_spawn(async { given.await.unwrap().is_woken() }).unwrap();
            assert!(give.send(suspended(Way::Run.enter(&pool, async {}.boxed()))).is_ok());
            assert!(next.await.unwrap());
            pool.wait_idle().await;
        }
    });
}

#[test]
fn a_runtime_that_is_no_longer_driven_owes_no_wake() {
    guarded(|| {
        let (pool, idle) = (Pool::new(8), paused_runtime());
        idle.block_on(warm_up(&pool));
        let waiters = idle.block_on(async {
            for _ in 0..100 {
                tokio::spawn(async {
                    loop {
                        yield_now().await;
                    }
                });
            }
            let jobs = Jobs::default();
            (0..8).for_each(|id| pool.try_submit(jobs.quick(id)).unwrap());
            let waiters = [(); 8].map(|()| suspended(pool.reserve()));
            until(|| jobs.fates() == [Fate::Finished; 8]).await;
            waiters
        });
        assert!(waiters.iter().all(|waiter| waiter.is_woken()));
        let permits = paused_runtime().block_on(futures::future::join_all(waiters));
        assert_eq!((permits.iter().flatten().count(), pool.running()), (8, 8));
    });
}

#[test]
fn more_jobs_than_threads_can_all_block_in_place() {
    const JOBS: usize = 8;
    for threads in [1, 2, 4] {
        let (runtime, pool) = (threaded_runtime(threads), Pool::new(JOBS));
        // Every thread is held while the jobs arrive, so most of them go to the run queue.
        let (held, all_inside) =
            (Arc::new(Barrier::new(threads + 1)), Arc::new(Barrier::new(JOBS)));
        for held in vec![held.clone(); threads] {
            runtime.spawn(async move { [held.wait(), held.wait()] });
        }
        guarded(|| {
            runtime.block_on(async {
                held.wait();
                for all_inside in vec![all_inside; JOBS] {
                    let job = async move { _ = block_in_place(|| all_inside.wait()) };
                    pool.submit(job).await.unwrap();
                }
                held.wait();
                pool.wait_idle().await;
                assert_eq!(pool.stats().completed, JOBS as u64);
            });
        });
    }
}
