//! Moving up and down the line.

use formic::Pool;
use formic::Priority::{High, Low, Normal};
use formic::SubmitError::Overload;

use crate::support::*;

#[test]
fn the_line_is_ordered_by_priority_and_then_arrival() {
    for queue in [0, 2, 9] {
        paused_each(Way::ALL, async |way| {
            let pool = Pool::builder(1).queue(queue).build().unwrap();
            let jobs = Jobs::default();
            let slot = pool.try_reserve().unwrap();
            let [low, normal, high] = [Low, Normal, High].map(|level| pool.with_priority(level));
            let arrivals = [&low, &pool, &high, &low, &normal, &high, &pool];
            for (id, handle) in arrivals.into_iter().enumerate() {
                way.call(handle, jobs.quick(id)).await;
            }
            drop(slot);
            pool.wait_idle().await;
            assert_eq!(jobs.started(), [2, 5, 1, 4, 6, 0, 3]);
            assert_counts!(high, accepted: 8, completed: 8);
        });
    }
}

#[test]
fn a_lower_newcomer_never_takes_a_waiters_slot() {
    paused_each([(High, Normal), (Normal, Low)], async |(higher, lower)| {
        let pool = Pool::new(1);
        let slot = pool.try_reserve().unwrap();
        let handle = pool.with_priority(higher);
        let _waiter = suspended(handle.reserve());
        drop(slot);
        assert_eq!(pool.with_priority(lower).try_reserve().err(), Some(Overload));
    });
}

#[test]
fn priority_counts_in_the_parents_line_too() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let slot = root.try_reserve().unwrap();
        waiter(&root.subpool(1).with_priority(Low), jobs.quick(0)).await;
        waiter(&root, jobs.quick(1)).await;
        waiter(&root.keyed(1).get(0).with_priority(High), jobs.quick(2)).await;
        drop(slot);
        root.wait_idle().await;
        assert_eq!(jobs.started(), [2, 1, 0]);
    });
}

#[test]
fn a_higher_caller_displaces_the_newest_waiter_of_the_lowest_priority() {
    paused_each([false, true], async |through_subpool| {
        let root = Pool::builder(1).max_waiting(3).build().unwrap();
        let pool = if through_subpool { root.subpool(1) } else { root.clone() };
        let jobs = Jobs::default();
        let slot = pool.try_reserve().unwrap();
        let arrive =
            async |priority, id| waiter(&pool.with_priority(priority), jobs.quick(id)).await;
        let older_low = arrive(Low, 0).await;
        let newer_low = arrive(Low, 1).await;
        arrive(Normal, 2).await;

        arrive(High, 3).await;
        assert_eq!(newer_low.answer().await, Err(Overload));
        let newer_normal = arrive(Normal, 4).await;
        assert_eq!(older_low.answer().await, Err(Overload));
        arrive(High, 5).await;
        assert_eq!(newer_normal.answer().await, Err(Overload));
        assert_counts!(root, running: 1, waiting: 3, accepted: 1, rejected: 3);

        drop(slot);
        root.wait_idle().await;
        assert_eq!(jobs.started(), [3, 5, 2]);
    });
}

#[test]
fn an_equal_or_lower_caller_displaces_nobody() {
    paused_each([Normal, Low], async |priority| {
        let pool = Pool::builder(1).max_waiting(1).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let first = waiter(&pool, Jobs::default().quick(0)).await;
        assert_eq!(pool.with_priority(priority).submit(async {}).await, Err(Overload));
        assert_eq!(pool.with_priority(High).try_submit(async {}), Err(Overload));
        assert!(first.is_waiting().await);
    });
}

#[test]
fn a_queued_job_is_never_displaced() {
    paused(async {
        let pool = Pool::builder(1).queue(1).max_waiting(0).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool.with_priority(Low), 0..2).await;
        assert_eq!(pool.with_priority(High).submit(async {}).await, Err(Overload));
        assert_counts!(pool, running: 1, queued: 1, accepted: 2, rejected: 1);
    });
}

#[test]
fn a_keys_bound_displaces_within_that_key() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let keyed = root.keyed(2).max_waiting(1);
        let _slot = root.try_reserve().unwrap();
        let same_key = waiter(&keyed.get("a"), jobs.quick(0)).await;
        let other_key = waiter(&keyed.get("b").with_priority(Low), jobs.quick(1)).await;
        waiter(&keyed.get("a").with_priority(High), jobs.quick(2)).await;
        assert_eq!(same_key.answer().await, Err(Overload));
        assert!(other_key.is_waiting().await);
    });
}

#[test]
fn a_handle_keeps_its_other_settings() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        jobs.hold(&pool, 0..2).await;
        waiter(&pool, jobs.held(2)).await;
        let handle = pool.with_priority(High).with_weight(2).with_max_wait(MINUTE);
        waiter(&handle, jobs.held(3)).await;
        jobs.finish(0..2).await;
        assert_eq!((jobs.running(), pool.running()), (vec![3], 2));

        let handle = handle.with_priority(Low).with_weight(1);
        assert_eq!(timed(handle.reserve()).await.1, MINUTE);
    });
}

#[test]
fn a_caller_is_served_if_the_waiter_that_it_displaces_leaves_its_slots_free() {
    paused(async {
        let pool = Pool::builder(2).max_waiting(1).build().unwrap();
        let (_permit, subpool) = (pool.try_reserve().unwrap(), pool.subpool(2));
        let (heavy, urgent) = (subpool.with_weight(2), subpool.with_priority(High));
        // It has the subpool's slots, and waits for the root's.
        let displaced = suspended(heavy.reserve());
        assert!(urgent.reserve().await.is_ok());
        assert_eq!(displaced.await.err(), Some(Overload));
    });
}

#[test]
fn a_caller_that_displaces_a_waiter_keeps_to_the_arrival_order_of_its_key() {
    paused(async {
        let (pool, jobs) = (Pool::builder(1).max_waiting(2).build().unwrap(), Jobs::default());
        let (permit, key) = (pool.try_reserve().unwrap(), pool.keyed(1).get("key"));
        let [low, high] = [Low, High].map(|priority| key.with_priority(priority));
        let displaced = suspended(low.submit(jobs.quick(0)));
        let early = suspended(key.submit(jobs.quick(1)));
        let late = suspended(high.submit(jobs.quick(2)));
        drop(permit);
        assert_eq!(tokio::join!(displaced, early, late), (Err(Overload), Ok(()), Ok(())));
        pool.wait_idle().await;
        assert_eq!(jobs.started(), [1, 2]);
    });
}

#[test]
fn priority_decides_between_subpools_that_one_change_sets_moving() {
    paused_each([[0, 1], [1, 0]], async |[low, high]| {
        let (root, jobs) = (Pool::builder(1).queue(2).build().unwrap(), Jobs::default());
        let subpools = [root.subpool(1), root.subpool(1)];
        root.pause();
        subpools[low].with_priority(Low).try_submit(jobs.quick(low)).unwrap();
        subpools[high].with_priority(High).try_submit(jobs.quick(high)).unwrap();
        root.resume();
        settle().await;
        assert_eq!(jobs.started(), [high, low]);
    });
}
