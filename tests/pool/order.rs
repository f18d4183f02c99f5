//! One line for queued jobs and waiters, and how far a newcomer may pass it.

use formic::Pool;
use formic::SubmitError::Overload;
use tokio_test::{assert_pending, assert_ready_ok};

use crate::support::*;

#[test]
fn waiters_of_every_kind_are_served_in_arrival_order() {
    paused_each([0, 1, 2, 100], async |queue| {
        let pool = Pool::builder(1).queue(queue).build().unwrap();
        let jobs = Jobs::default();
        let slot = pool.try_reserve().unwrap();
        for (id, way) in Way::ALL.repeat(2).into_iter().enumerate() {
            way.call(&pool, jobs.quick(id)).await;
        }
        drop(slot);
        pool.wait_idle().await;
        assert_eq!(jobs.started(), Vec::from_iter(0..12));
        assert_counts!(pool, accepted: 13, completed: 13);
    });
}

#[test]
fn one_callers_jobs_start_in_order() {
    paused_each([0, 3, usize::MAX], async |queue| {
        let pool = Pool::builder(1).queue(queue).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..300 {
            pool.submit(jobs.quick(id)).await.unwrap();
        }
        pool.wait_idle().await;
        assert_eq!(jobs.started(), Vec::from_iter(0..300));
    });
}

#[test]
fn a_queued_job_is_never_passed() {
    paused(async {
        let pool = Pool::builder(1).queue(2).build().unwrap();
        let jobs = Jobs::default();
        let slot = pool.try_reserve().unwrap();
        pool.try_submit(jobs.quick(0)).unwrap();
        drop(slot);
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        pool.try_submit(jobs.quick(1)).unwrap();
        pool.run(jobs.quick(2)).await.unwrap();
        assert_eq!(jobs.started(), [0, 1, 2]);
    });
}

#[test]
fn a_waiter_that_is_not_polled_is_passed_at_most_1024_times() {
    paused(async {
        let pool = Pool::new(1);
        let slot = pool.try_reserve().unwrap();
        let mut waiter = suspended(pool.reserve());
        drop(slot);
        let passes = (0..2000).take_while(|_| pool.try_reserve().is_ok()).count();
        assert!(passes <= 1024, "{passes}");
        assert!(waiter.is_woken());
        drop(assert_ready_ok!(waiter.poll()));
    });
}

/// Frees the only slot and snatches it back before the waiter is polled, for as long as that works.
async fn times_passed_after(wait: std::time::Duration) -> usize {
    let pool = Pool::new(1);
    let mut slot = pool.try_reserve().unwrap();
    let mut waiter = suspended(tokio::task::unconstrained(pool.reserve()));
    tokio::time::advance(wait).await;
    for passes in 0..2000 {
        drop(slot);
        assert!(waiter.is_woken());
        let Ok(snatched) = pool.try_reserve() else {
            drop(assert_ready_ok!(waiter.poll()));
            return passes;
        };
        slot = snatched;
        assert_pending!(waiter.poll());
    }
    panic!("the waiter starves");
}

#[test]
fn a_waiter_that_keeps_finding_its_slot_taken_is_passed_at_most_1024_times() {
    paused(async {
        assert!(times_passed_after(std::time::Duration::ZERO).await <= 1024);
    });
}

#[test]
fn a_waiter_a_millisecond_old_that_finds_its_slot_taken_gets_the_next() {
    paused(async {
        assert!(times_passed_after(MILLISECOND).await <= 1);
    });
}

#[test]
fn a_passed_waiter_keeps_its_place_among_the_waiters() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let slot = pool.try_reserve().unwrap();
        for id in 0..3 {
            waiter(&pool, jobs.quick(id)).await;
        }
        drop(slot);
        let newcomer = pool.try_reserve();
        settle().await;
        drop(newcomer);
        settle().await;
        assert_eq!(jobs.started(), [0, 1, 2]);
    });
}

#[test]
fn a_chosen_waiter_holds_its_slot_and_is_accepted_when_it_returns() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let mut chosen = suspended(way.enter(&pool, jobs.quick(1)));
        jobs.finish([0]).await;
        assert!(chosen.is_woken());
        assert_eq!(jobs.fate(1), Fate::Unstarted);
        assert_counts!(pool, running: 1, accepted: 1, completed: 1);

        assert_ready_ok!(chosen.poll());
        settle().await;
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn a_waiter_that_moves_to_another_task_is_woken_there() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let slot = pool.try_reserve().unwrap();
        let mut call = way.enter(&pool, jobs.quick(0));
        drop(suspended(&mut call));
        let moved = Caller::start(call).await;
        assert_eq!(pool.waiting(), 1);
        drop(slot);
        assert_eq!(moved.answer().await, Ok(()));
    });
}
