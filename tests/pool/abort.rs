//! `abort_all` and `shutdown`.

use std::future::pending;

use formic::Pool;
use tokio::time::sleep;

use crate::support::{Fate::*, *};

#[test]
fn abort_all_empties_the_queue_at_once_and_drops_each_job_on_its_runtime() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(2).queue(2).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..4 {
            way.call(&pool, jobs.held(id)).await;
        }
        pool.abort_all();
        assert_eq!(jobs.fates(), [Running, Running, Unstarted, Unstarted]);
        assert_counts!(pool, running: 2, accepted: 4, cancelled: 2);
        settle().await;
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded, Discarded]);
        assert!(!pool.is_closed());
        assert_counts!(pool, accepted: 4, cancelled: 4);
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn abort_all_reaches_jobs_that_have_not_started_but_no_later_ones() {
    paused_each([false, true], async |warm| {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        if warm {
            assert_full_capacity(&pool).await;
        }
        pool.try_submit(jobs.quick(0)).unwrap();
        pool.try_submit(jobs.quick(1)).unwrap();
        pool.abort_all();
        jobs.hold(&pool, 2..4).await;
        assert_eq!(jobs.fates(), [Discarded, Discarded, Running, Running]);
        assert_eq!((pool.running(), pool.stats().cancelled), (2, 2));
    });
}

#[test]
fn abort_all_works_each_time() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        for id in 0..3 {
            jobs.hold(&pool, [id]).await;
            assert_eq!(jobs.running(), [id]);
            pool.abort_all();
            settle().await;
        }
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn abort_all_leaves_waiters_alone() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        way.call(&pool, jobs.held(1)).await;
        pool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Interrupted, Running]);
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn the_room_that_abort_all_makes_in_the_queue_goes_to_a_waiter() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let _slot = pool.try_reserve().unwrap();
        jobs.hold(&pool, [0]).await;
        let caller = waiter(&pool, jobs.quick(1)).await;
        pool.abort_all();
        assert_eq!(caller.answer().await, Ok(()));
        assert_counts!(pool, running: 1, queued: 1, accepted: 3, cancelled: 1);
    });
}

#[test]
fn abort_all_leaves_permits_and_run_alone() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let permit = pool.try_reserve().unwrap();
        Way::Run.call(&pool, jobs.held(0)).await;
        pool.abort_all();
        permit.submit(jobs.held(1)).unwrap();
        settle().await;
        assert_eq!(jobs.running(), [0, 1]);

        pool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Running, Interrupted]);
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn a_job_that_calls_abort_all_ends_at_its_own_next_await() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let (own, before, after) = (pool.clone(), jobs.quick(0), jobs.quick(1));
        let job = async move {
            own.abort_all();
            before.await;
            pending::<()>().await;
            after.await;
        };
        pool.submit(job).await.unwrap();
        settle().await;
        assert_eq!(jobs.fates(), [Finished, Discarded]);
        assert_counts!(pool, accepted: 1, cancelled: 1);
    });
}

#[test]
fn shutdown_aborts_nothing_that_ends_within_the_grace() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        pool.submit(sleep(SECOND)).await.unwrap();
        pool.submit(sleep(2 * SECOND)).await.unwrap();
        let (drained, took) = timed(pool.shutdown(MINUTE)).await;
        assert_eq!((drained.is_ok(), took), (true, 2 * SECOND));
        assert!(pool.is_closed());
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn shutdown_aborts_after_the_grace_and_returns_once_the_jobs_are_gone() {
    paused(async {
        let pool = Pool::builder(2).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..3).await;
        let (drained, took) = timed(pool.shutdown(5 * SECOND)).await;
        assert!(drained.unwrap_err().to_string().contains('2'));
        assert_eq!(took, 5 * SECOND);
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded]);
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn shutdown_does_not_wait_beyond_the_grace_for_what_it_cannot_abort() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let _permit = pool.try_reserve().unwrap();
        Way::Run.call(&pool, jobs.held(0)).await;
        jobs.hold(&pool, [1]).await;
        let (drained, took) = timed(pool.shutdown(SECOND)).await;
        assert_eq!((drained.is_err(), took), (true, SECOND));
        assert_eq!(jobs.fates(), [Running, Interrupted]);
        assert_counts!(pool, running: 2, accepted: 3, cancelled: 1);
    });
}

#[test]
fn an_abort_spares_unstarted_jobs_that_are_outside_its_subpool() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let subpool = pool.subpool(1);
        pool.try_submit(jobs.quick(0)).unwrap();
        subpool.try_submit(jobs.quick(1)).unwrap();
        subpool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Finished, Discarded]);
    });
}
