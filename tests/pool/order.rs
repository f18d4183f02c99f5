//! One line for queued jobs and waiters, which no newcomer passes.

use formic::Pool;
use formic::SubmitError::Overload;
use tokio::time::sleep;
use tokio_test::assert_ready_ok;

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
fn no_newcomer_takes_the_slot_of_a_waiter_that_has_not_been_polled() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let slot = pool.try_reserve().unwrap();
        let mut waiter = suspended(way.enter(&pool, jobs.quick(0)));
        drop(slot);
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        let newcomer = suspended(pool.submit(jobs.quick(1)));
        assert_ready_ok!(waiter.poll());
        newcomer.await.unwrap();
        settle().await;
        assert_eq!(jobs.started(), [0, 1]);
    });
}

#[test]
fn one_more_caller_beside_many_loops_waits_as_long_as_on_a_semaphore() {
    paused_each([0, 16], async |queue| {
        let pool = Pool::builder(64).queue(queue).build().unwrap();
        for _ in 0..100 {
            let pool = pool.clone();
            tokio::spawn(async move {
                while pool.submit(async { sleep(10 * MILLISECOND).await }).await.is_ok() {}
            });
        }
        sleep(103 * MILLISECOND).await;
        // It is 101st in a line that moves 64 places in 10 ms.
        assert_eq!(timed(pool.run(async {})).await, (Ok(()), 17 * MILLISECOND));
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
