//! Who is accepted, who waits and who is refused, by every way in.

use std::time::Duration;

use formic::Pool;
use formic::SubmitError::{Overload, Timeout};
use tokio::time::sleep;

use crate::support::{Fate::*, *};

#[test]
fn a_free_slot_admits_at_once() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let caller = way.call(&pool, jobs.held(0)).await;
        assert_eq!(caller.is_waiting().await, way == Way::Run);
        assert_counts!(pool, running: 1, accepted: 1);

        jobs.finish([0]).await;
        assert_eq!(caller.answer().await, Ok(()));
        assert_eq!((jobs.started(), jobs.fate(0)), (vec![0], Finished));
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_full_pool_makes_the_caller_wait_for_as_long_as_it_takes() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        jobs.hold(&pool, 0..2).await;
        let caller = way.call(&pool, jobs.quick(2)).await;
        sleep(30 * MINUTE).await;
        assert_eq!(jobs.fate(2), Unstarted);
        assert_counts!(pool, running: 2, waiting: 1, accepted: 2);

        jobs.finish([1]).await;
        assert_eq!(caller.answer().await, Ok(()));
        assert_counts!(pool, running: 1, accepted: 3, completed: 2);
    });
}

#[test]
fn the_try_calls_refuse_when_full() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        assert_eq!(pool.try_submit(jobs.quick(1)), Err(Overload));
        assert_eq!(pool.try_spawn(jobs.quick(2)).err(), Some(Overload));
        assert_eq!(pool.try_reserve().err(), Some(Overload));

        jobs.finish([0]).await;
        assert_eq!(jobs.fates(), [Finished, Discarded, Discarded]);
        assert_counts!(pool, accepted: 1, completed: 1, rejected: 3);
    });
}

#[test]
fn an_unbounded_pool_runs_everything_at_once() {
    paused(async {
        let (pool, jobs) = (Pool::unbounded(), Jobs::default());
        jobs.hold(&pool, 0..1000).await;
        assert_eq!(jobs.running().len(), 1000);
        assert_counts!(pool, running: 1000, accepted: 1000);
    });
}

#[test]
fn slots_that_come_free_together_start_as_many_waiters() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        jobs.hold(&pool, 0..4).await;
        for id in 4..9 {
            way.call(&pool, jobs.held(id)).await;
        }
        jobs.finish(0..4).await;
        assert_eq!(jobs.running(), [4, 5, 6, 7]);
        assert_counts!(pool, running: 4, waiting: 1, accepted: 8, completed: 4);
    });
}

#[test]
fn nobody_waits_on_a_nonblocking_pool() {
    paused_each(Way::ALL, async |way| {
        for builder in [
            Pool::builder(1).nonblocking(true),
            Pool::builder(1).nonblocking(true).max_waiting(5),
            Pool::builder(1).max_waiting(5).nonblocking(true),
            Pool::builder(1).max_waiting(0),
            Pool::builder(1).max_waiting(0).nonblocking(false),
        ] {
            let (pool, jobs) = (builder.build().unwrap(), Jobs::default());
            jobs.hold(&pool, [0]).await;
            assert_eq!(way.enter(&pool, jobs.quick(1)).await, Err(Overload));
            assert_eq!(jobs.fate(1), Discarded);
            assert_counts!(pool, running: 1, accepted: 1, rejected: 1);
        }
    });
}

#[test]
fn nonblocking_can_be_turned_off_again() {
    paused(async {
        let builder = Pool::builder(1).nonblocking(true).nonblocking(false);
        let pool = builder.build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let _waiter = suspended(pool.reserve());
        assert_counts!(pool, running: 1, waiting: 1, accepted: 1);
    });
}

#[test]
fn max_waiting_refuses_one_waiter_more_until_a_place_comes_free() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).max_waiting(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [0]).await;
        way.call(&pool, jobs.held(1)).await;
        way.call(&pool, jobs.held(2)).await;
        assert_eq!(way.enter(&pool, jobs.held(3)).await, Err(Overload));

        jobs.finish([0]).await;
        way.call(&pool, jobs.held(4)).await;
        assert_eq!(way.enter(&pool, jobs.held(5)).await, Err(Overload));
        assert_counts!(pool, running: 1, waiting: 2, accepted: 2, completed: 1, rejected: 2);
    });
}

#[test]
fn max_wait_times_a_waiter_out() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).max_wait(SECOND).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [0]).await;
        let outcome = timed(way.enter(&pool, jobs.quick(1))).await;
        assert_eq!(outcome, (Err(Timeout), SECOND));

        jobs.finish([0]).await;
        assert_eq!(jobs.fate(1), Discarded);
        assert_counts!(pool, accepted: 1, completed: 1, rejected: 1);
    });
}

#[test]
fn max_wait_bounds_the_wait_and_not_the_job() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).max_wait(2 * SECOND).build().unwrap();
        pool.submit(sleep(SECOND)).await.unwrap();
        let slow = Box::pin(sleep(MINUTE));
        assert_eq!(way.enter(&pool, slow).await, Ok(()));
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn the_shortest_max_wait_admits_to_a_free_slot_and_to_no_other() {
    paused_each([Duration::ZERO, Duration::from_nanos(1)], async |wait| {
        let pool = Pool::builder(1).max_wait(wait).build().unwrap();
        let _slot = pool.reserve().await.unwrap();
        let (outcome, waited) = timed(pool.submit(async {})).await;
        assert_eq!(outcome, Err(Timeout));
        assert!(waited <= MILLISECOND, "{waited:?}");
    });
}

#[test]
fn with_max_wait_overrides_the_bound_for_one_handle() {
    paused(async {
        let pool = Pool::builder(1).max_wait(2 * SECOND).build().unwrap();
        let slot = pool.try_reserve().unwrap();
        let patient = waiter(&pool.with_max_wait(Duration::MAX), Box::pin(async {})).await;
        for (handle, bound) in [
            (pool.with_max_wait(SECOND), SECOND),
            (pool.with_max_wait(MINUTE).clone(), MINUTE),
            (pool.clone(), 2 * SECOND),
        ] {
            assert_eq!(timed(handle.submit(async {})).await, (Err(Timeout), bound));
        }
        drop(slot);
        assert_eq!(patient.answer().await, Ok(()));
        assert_counts!(pool, accepted: 2, completed: 2, rejected: 3);
    });
}

#[test]
fn a_queue_accepts_its_length_and_then_callers_wait() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(1).queue(2).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..3 {
            assert_eq!(way.enter(&pool, jobs.held(id)).await, Ok(()));
        }
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        let caller = way.call(&pool, jobs.held(3)).await;
        assert_counts!(pool, running: 1, queued: 2, waiting: 1, accepted: 3, rejected: 1);

        jobs.finish([0]).await;
        assert_eq!(caller.answer().await, Ok(()), "the queue has room");
        assert_eq!(jobs.running(), [1]);
        assert_counts!(pool, running: 1, queued: 2, accepted: 4, completed: 1, rejected: 1);

        jobs.finish(1..4).await;
        assert_eq!(jobs.started(), [0, 1, 2, 3]);
        assert_counts!(pool, accepted: 4, completed: 4, rejected: 1);
    });
}

#[test]
fn a_queue_holds_jobs_only() {
    paused_each(Way::SLOT_TAKING, async |way| {
        let pool = Pool::builder(1).queue(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [0]).await;
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        way.call(&pool, jobs.quick(1)).await;
        assert_counts!(pool, running: 1, waiting: 1, accepted: 1, rejected: 1);
    });
}

#[test]
fn bounds_on_waiters_leave_queued_jobs_alone() {
    paused(async {
        for builder in [
            Pool::builder(1).nonblocking(true),
            Pool::builder(1).max_waiting(0),
            Pool::builder(1).max_wait(SECOND),
        ] {
            let (pool, jobs) = (builder.queue(1).build().unwrap(), Jobs::default());
            pool.submit(sleep(MINUTE)).await.unwrap();
            pool.submit(jobs.quick(0)).await.unwrap();
            pool.wait_idle().await;
            assert_counts!(pool, accepted: 2, completed: 2);
        }
    });
}

#[test]
fn what_a_job_captured_is_dropped_before_its_slot_is_free() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::new(1);
        let (report, running) = tokio::sync::oneshot::channel();
        let observer = pool.clone();
        let capture = OnDrop::new(move || report.send(observer.running()).unwrap());
        way.enter(&pool, capture.in_ready_job()).await.unwrap();
        assert_eq!(running.await, Ok(1));
    });
}

#[test]
fn a_huge_job_runs_and_is_held_once_by_its_caller() {
    const SIZE: usize = 256 * 1024;
    fn huge() -> impl Future<Output = ()> {
        let ballast = [7_u8; SIZE];
        async move { assert_eq!(std::hint::black_box(&ballast)[SIZE - 1], 7) }
    }
    fn held_once<F: Future>(call: F) -> std::pin::Pin<Box<F>> {
        assert!(size_of::<F>() < SIZE + 1024, "{}", size_of::<F>());
        Box::pin(call)
    }
    threaded(async {
        let pool = Pool::new(1);
        let submit = || held_once(pool.submit(huge()));
        let spawn = || held_once(pool.spawn(huge()));
        submit().await.unwrap();
        spawn().await.unwrap().await.unwrap();
        pool.with_fn(|()| huge()).invoke(()).await.unwrap();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 3, completed: 3);
    });
}

#[test]
fn a_caller_that_will_not_wait_displaces_no_waiter() {
    paused(async {
        let pool = Pool::builder(1).max_waiting(1).build().unwrap();
        let _full = pool.try_reserve().unwrap();
        let mut waiter = suspended(pool.reserve());
        let urgent = pool.with_priority(formic::Priority::High).with_max_wait(Duration::ZERO);
        assert_eq!(urgent.reserve().await.err(), Some(Timeout));
        assert!(waiter.poll().is_pending());
    });
}
