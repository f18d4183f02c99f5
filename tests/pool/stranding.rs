//! Nobody is left waiting behind a worker's next job, in tokio's LIFO slot or for a deferred wake.

use std::future::pending;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use formic::Pool;
use futures::FutureExt;
use tokio::sync::oneshot;
use tokio::task::yield_now;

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
