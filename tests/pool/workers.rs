//! How workers start, are reused and expire.

use std::time::Duration;

use formic::Pool;
use tokio::task::{self, Id};
use tokio::time::sleep;

use crate::support::*;

/// All workers, and the idle ones.
fn workers(pool: &Pool) -> (usize, usize) {
    let stats = pool.stats();
    (stats.workers, stats.idle_workers)
}

/// The task that runs the next job, once it is idle again.
async fn next_worker(pool: &Pool) -> Id {
    let job = pool.try_spawn(async { task::id() }).unwrap();
    settle().await;
    job.await.unwrap()
}

/// Starts three workers and returns their tasks in the order in which they went idle.
async fn three_idle_workers(pool: &Pool) -> Vec<Id> {
    let mut group = pool.group();
    for turn in 1..=3 {
        let job = async move {
            sleep(10 * turn * MILLISECOND).await;
            task::id()
        };
        group.spawn(job).await.unwrap();
    }
    let ids = group.join_all().await;
    settle().await;
    ids.into_iter().map(Result::unwrap).collect()
}

#[test]
fn workers_start_on_demand_and_idle_ones_are_not_running() {
    paused(async {
        let (pool, jobs) = (Pool::new(8), Jobs::default());
        jobs.hold(&pool, 0..3).await;
        assert_eq!(workers(&pool), (3, 0));
        jobs.finish(0..2).await;
        assert_eq!((workers(&pool), pool.running()), ((3, 2), 1));
        jobs.hold(&pool, [3]).await;
        assert_eq!(workers(&pool), (3, 1));
    });
}

#[test]
fn the_newest_idle_worker_is_reused_first() {
    paused(async {
        let pool = Pool::new(3);
        let idle = three_idle_workers(&pool).await;
        for _ in 0..3 {
            assert_eq!(next_worker(&pool).await, idle[2]);
        }
    });
}

#[test]
fn with_prealloc_the_oldest_idle_worker_is_reused_first() {
    paused(async {
        let pool = Pool::builder(3).prealloc(true).build().unwrap();
        for oldest in three_idle_workers(&pool).await.repeat(2) {
            assert_eq!(next_worker(&pool).await, oldest);
        }
    });
}

#[test]
fn a_worker_ends_between_one_and_two_expiries_after_its_last_job() {
    let cases = [None, Some(100 * MILLISECOND), Some(MINUTE)];
    for (prealloc, busy_for) in [(false, 0.0), (false, 0.5), (true, 1.0), (false, 2.9)] {
        paused_each(cases, async |configured| {
            let builder = Pool::builder(2).prealloc(prealloc);
            let (builder, expiry) = match configured {
                Some(expiry) => (builder.expiry(expiry), expiry),
                None => (builder, SECOND),
            };
            let pool = builder.build().unwrap();
            pool.submit(sleep(expiry.mul_f64(busy_for))).await.unwrap();
            pool.wait_idle().await;

            sleep(expiry - MILLISECOND).await;
            assert_eq!(workers(&pool), (1, 1));
            sleep(expiry + MILLISECOND).await;
            settle().await;
            assert_eq!((workers(&pool), alive_tasks()), ((0, 0), 0));
        });
    }
}

#[test]
fn a_trickle_of_jobs_keeps_one_worker_and_lets_the_rest_expire() {
    paused(async {
        let pool = Pool::new(3);
        let idle = three_idle_workers(&pool).await;
        for _ in 0..10 {
            sleep(SECOND / 2).await;
            assert_eq!(next_worker(&pool).await, idle[2]);
        }
        assert_eq!(workers(&pool), (1, 1));
    });
}

#[test]
fn expiry_spares_busy_workers_and_resumes_when_they_go_idle() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        jobs.hold(&pool, 0..3).await;
        jobs.finish(0..2).await;
        sleep(MINUTE).await;
        assert_eq!((workers(&pool), jobs.running()), ((1, 0), vec![2]));
        jobs.finish([2]).await;
        sleep(2 * SECOND).await;
        assert_eq!((workers(&pool), alive_tasks()), ((0, 0), 0));
    });
}

#[test]
fn the_whole_capacity_comes_back_after_each_expiry() {
    paused_each([Duration::from_nanos(1), SECOND], async |expiry| {
        let pool = Pool::builder(4).expiry(expiry).build().unwrap();
        for _ in 0..3 {
            assert_full_capacity(&pool).await;
            sleep(2 * SECOND).await;
            assert_eq!((workers(&pool), alive_tasks()), ((0, 0), 0));
        }
    });
}

#[test]
fn expiry_leaves_min_workers_and_no_ticker_beside_them() {
    paused(async {
        let pool = Pool::builder(5).min_workers(2).build().unwrap();
        for _ in 0..2 {
            assert_full_capacity(&pool).await;
            sleep(MINUTE).await;
            assert_eq!((workers(&pool), alive_tasks()), ((2, 2), 2));
        }
    });
}

#[test]
fn busy_workers_count_towards_min_workers() {
    paused(async {
        let pool = Pool::builder(4).min_workers(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..4).await;
        jobs.finish(0..3).await;
        sleep(MINUTE).await;
        assert_eq!(workers(&pool), (2, 1));
    });
}

#[test]
fn no_expiry_keeps_every_worker_and_starts_no_reaper() {
    paused(async {
        let pool = Pool::builder(3).no_expiry().build().unwrap();
        assert_full_capacity(&pool).await;
        sleep(30 * MINUTE).await;
        assert_eq!((workers(&pool), alive_tasks()), ((3, 3), 3));
    });
}

#[test]
fn a_job_submitted_around_the_reapers_tick_runs_once_and_at_once() {
    paused_each(0..25, async |gap| {
        let pool = Pool::builder(1).expiry(10 * MILLISECOND).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..5 {
            let job = pool.try_spawn(jobs.quick(id)).unwrap();
            assert_eq!(timed(job).await.1, Duration::ZERO);
            sleep(gap * MILLISECOND).await;
        }
        assert_eq!(jobs.started(), [0, 1, 2, 3, 4]);
        assert_counts!(pool, accepted: 5, completed: 5);
    });
}

#[test]
fn a_stale_wake_is_neither_a_new_job_nor_recent_use() {
    paused(async {
        let pool = Pool::new(1);
        let own_waker = std::future::poll_fn(|cx| cx.waker().clone().into());
        let stale = pool.try_spawn(own_waker).unwrap().await.unwrap();
        for _ in 0..9 {
            stale.wake_by_ref();
            sleep(SECOND / 10).await;
            assert_eq!(workers(&pool), (1, 1));
        }
        for _ in 0..12 {
            stale.wake_by_ref();
            sleep(SECOND / 10).await;
        }
        assert_eq!(workers(&pool), (0, 0));
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn the_last_worker_does_not_expire_while_a_job_is_queued() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let worker = next_worker(&pool).await;
        let slot = pool.try_reserve().unwrap();
        let queued = pool.try_spawn(async { task::id() }).unwrap();
        sleep(MINUTE).await;
        drop(slot);
        assert_eq!(queued.await.unwrap(), worker);
    });
}

#[test]
fn no_timer_runs_beside_the_worker_that_stays_for_a_queued_job() {
    guarded(|| {
        paused_runtime().block_on(async {
            let pool = Pool::builder(1).queue(1).build().unwrap();
            let slot = pool.try_reserve().unwrap();
            let queued = pool.try_spawn(async {}).unwrap();
            settle().await;
            assert_eq!((workers(&pool), alive_tasks()), ((1, 1), 1));

            // While this runtime waits for another thread, any timer would move its clock.
            let start = tokio::time::Instant::now();
            std::thread::spawn(|| drop(slot));
            queued.await.unwrap();
            assert_eq!(start.elapsed(), Duration::ZERO);
        });
    });
}

#[test]
fn the_worker_that_stayed_for_a_queued_closure_expires() {
    paused(async {
        let pool = Pool::builder(1).queue(2).build().unwrap();
        let slot = pool.try_reserve().unwrap();
        let closures = [pool.spawn_blocking(|| ()).await, pool.spawn_blocking(|| ()).await];
        settle().await;
        drop(slot);
        for closure in closures {
            closure.unwrap().await.unwrap();
        }
        sleep(MINUTE).await;
        assert_eq!((workers(&pool), alive_tasks()), ((0, 0), 0));
    });
}

#[test]
fn tuning_does_not_put_off_expiry() {
    paused(async {
        let pool = Pool::builder(2).expiry(SECOND).build().unwrap();
        next_worker(&pool).await;
        for capacity in 3..8 {
            sleep(SECOND / 2).await;
            pool.tune(capacity).unwrap();
        }
        assert_eq!(workers(&pool), (0, 0));
    });
}

#[test]
fn a_worker_beyond_a_lower_capacity_does_not_wait_for_the_reaper() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        jobs.hold(&pool, 0..3).await;
        jobs.finish([0]).await;
        pool.tune(1).unwrap();
        jobs.finish([1]).await;
        assert_eq!(workers(&pool), (1, 0));
    });
}

#[test]
fn an_adaptive_pool_keeps_workers_for_the_top_of_its_range() {
    paused(async {
        let pool = Pool::builder(3).adaptive(1..=3).build().unwrap();
        three_idle_workers(&pool).await;
        pool.tune(1).unwrap();
        assert_eq!(workers(&pool), (3, 3));
    });
}
