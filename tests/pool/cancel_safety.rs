//! Dropping a future of the pool, at each point where it can be dropped.

use formic::Pool;

use crate::support::{Fate::*, *};

#[test]
fn a_call_that_is_never_polled_does_nothing() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        drop(pool.submit(jobs.quick(0)));
        drop(pool.spawn(jobs.quick(1)));
        drop(pool.run(jobs.quick(2)));
        drop(pool.with_fn(|job: Job| job).invoke(jobs.quick(3)));
        drop(pool.group().spawn(jobs.quick(4)));
        drop(pool.try_for_each([jobs.quick(5)], |job| async {
            job.await;
            Ok::<(), ()>(())
        }));
        drop(pool.spawn_blocking(|| ()));
        drop(pool.reserve());
        settle().await;
        assert_eq!(jobs.fates(), [Discarded; 6]);
        assert_counts!(pool);
    });
}

#[test]
fn a_waiter_can_leave_from_any_place_in_line() {
    for leaver in 0..3 {
        paused_each(Way::ALL, async |way| {
            let (pool, jobs) = (Pool::new(1), Jobs::default());
            let slot = pool.try_reserve().unwrap();
            let mut callers = Vec::new();
            for id in 0..3 {
                callers.push(way.call(&pool, jobs.quick(id)).await);
            }
            callers.remove(leaver).cancel().await;
            assert_eq!(jobs.fate(leaver), Discarded);
            assert_counts!(pool, running: 1, waiting: 2, accepted: 1);

            way.call(&pool, jobs.quick(3)).await;
            drop(slot);
            settle().await;
            let stayers = Vec::from_iter((0..4).filter(|&id| id != leaver));
            assert_eq!(jobs.started(), stayers);
            assert_counts!(pool, accepted: 4, completed: 4);
        });
    }
}

#[test]
fn a_waiter_dropped_after_it_was_chosen_passes_the_slot_on() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let chosen = suspended(way.enter(&pool, jobs.quick(1)));
        let next = way.call(&pool, jobs.quick(2)).await;
        jobs.finish([0]).await;
        assert!(chosen.is_woken());

        drop(chosen);
        assert_eq!(next.answer().await, Ok(()));
        assert_eq!(jobs.fates(), [Finished, Discarded, Finished]);
        assert_counts!(pool, accepted: 2, completed: 2);
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn a_waiter_dropped_after_the_queue_made_room_passes_the_room_on() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        let chosen = suspended(way.enter(&pool, jobs.quick(2)));
        let next = way.call(&pool, jobs.quick(3)).await;
        jobs.finish([0]).await;
        assert!(chosen.is_woken());

        drop(chosen);
        assert_eq!(next.answer().await, Ok(()));
        assert_counts!(pool, running: 1, queued: 1, accepted: 3, completed: 1);
        jobs.finish([1]).await;
        assert_eq!(jobs.fates(), [Finished, Finished, Discarded, Finished]);
    });
}

#[test]
fn a_job_never_runs_before_its_call_returns_even_if_its_turn_comes() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        let unpolled = suspended(way.enter(&pool, jobs.quick(2)));
        jobs.finish(0..2).await;
        drop(unpolled);
        settle().await;
        assert_eq!(jobs.fate(2), Discarded);
        assert_counts!(pool, accepted: 2, completed: 2);
        jobs.hold(&pool, 3..5).await;
        assert_eq!(pool.try_submit(async {}), Err(formic::SubmitError::Overload));
    });
}

#[test]
fn a_call_that_yields_for_its_budget_has_not_committed_its_job() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::unbounded(), Jobs::default());
        let mut returned = Vec::new();
        for id in 0..1000 {
            if futures::poll!(way.enter(&pool, jobs.quick(id))).is_ready() {
                returned.push(id);
            }
        }
        settle().await;
        assert_eq!(jobs.started(), returned);
        assert_counts!(pool, accepted: returned.len() as u64, completed: returned.len() as u64);
    });
}

#[test]
fn a_waiting_spawn_blocking_that_is_dropped_never_runs() {
    paused(async {
        let pool = Pool::new(1);
        let slot = pool.try_reserve().unwrap();
        let (ran, outcome) = tokio::sync::oneshot::channel();
        let chosen = suspended(pool.spawn_blocking(|| ran.send(())));
        drop(slot);
        drop(chosen);
        assert!(outcome.await.is_err());
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_dropped_watcher_disturbs_neither_the_pool_nor_other_watchers() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let dropped = (suspended(pool.wait_idle()), suspended(pool.closed()));
        let kept = (suspended(pool.wait_idle()), suspended(pool.closed()));
        drop(dropped);
        assert!(!pool.is_closed());

        jobs.finish([0]).await;
        pool.release();
        assert!(kept.0.is_woken() && kept.1.is_woken());
    });
}

#[test]
fn a_dropped_drain_leaves_the_pool_closed_and_its_jobs_running() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        drop(suspended(pool.release_timeout(SECOND)));
        drop(suspended(pool.shutdown(SECOND)));
        tokio::time::sleep(MINUTE).await;
        assert!(pool.is_closed());
        assert_eq!(jobs.fate(0), Running);
    });
}
