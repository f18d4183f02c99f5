//! Changing the capacity of a pool in use.

use formic::Pool;
use formic::SubmitError::Overload;

use crate::support::*;

#[test]
fn tuning_up_moves_the_line_at_once() {
    for queue in [0, 1, 9] {
        paused_each(Way::ALL, async |way| {
            let pool = Pool::builder(1).queue(queue).build().unwrap();
            let jobs = Jobs::default();
            for id in 0..5 {
                way.call(&pool, jobs.held(id)).await;
            }
            pool.tune(4).unwrap();
            settle().await;
            assert_eq!(jobs.running(), [0, 1, 2, 3]);
            assert_eq!((pool.capacity(), pool.running()), (4, 4));
        });
    }
}

#[test]
fn tuning_down_grants_nothing_until_fewer_slots_are_in_use() {
    paused_each([0, 9], async |queue| {
        let pool = Pool::builder(4).queue(queue).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..7 {
            Way::Submit.call(&pool, jobs.held(id)).await;
        }
        pool.tune(2).unwrap();
        assert_eq!((pool.capacity(), pool.running(), pool.free()), (2, 4, 0));

        jobs.finish([0]).await;
        assert_eq!(jobs.running(), [1, 2, 3]);
        jobs.finish([1]).await;
        assert_eq!(jobs.running(), [2, 3]);
        jobs.finish([2]).await;
        assert_eq!(jobs.running(), [3, 4]);
    });
}

#[test]
fn idle_workers_do_not_outvote_a_lower_capacity() {
    paused(async {
        let pool = Pool::builder(4).no_expiry().build().unwrap();
        assert_full_capacity(&pool).await;
        pool.tune(1).unwrap();
        assert_full_capacity(&pool).await;
        assert_eq!(pool.stats().workers, 1);
    });
}

#[test]
fn workers_beyond_a_lower_capacity_end_with_their_jobs() {
    paused(async {
        let (pool, jobs) = (Pool::builder(10).no_expiry().build().unwrap(), Jobs::default());
        jobs.hold(&pool, 0..10).await;
        pool.tune(1).unwrap();
        jobs.finish(0..10).await;
        // Counted before `stats`, which would itself bring the pool up to date.
        assert_eq!(alive_tasks(), 1);
        assert_eq!(pool.stats().workers, 1);
    });
}

#[test]
fn the_whole_capacity_is_usable_after_any_tuning() {
    paused_each([false, true], async |prealloc| {
        let pool = Pool::builder(3).prealloc(prealloc).build().unwrap();
        for capacity in [3, 1, 8, 8, 2, 20] {
            pool.tune(capacity).unwrap();
            assert_eq!(pool.capacity(), capacity);
            assert_full_capacity(&pool).await;
        }
    });
}

#[test]
fn tuning_down_and_up_again_under_load_mints_no_slot() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        jobs.hold(&pool, 0..3).await;
        pool.tune(1).unwrap();
        pool.tune(3).unwrap();
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        jobs.finish(0..3).await;
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn a_pool_can_be_tuned_to_unbounded_and_back() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        pool.tune(usize::MAX).unwrap();
        jobs.hold(&pool, 0..50).await;
        pool.tune(2).unwrap();
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        jobs.finish(0..50).await;
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn tuning_to_zero_is_an_error_and_changes_nothing() {
    paused(async {
        let pool = Pool::new(2);
        let message = pool.tune(0).unwrap_err().to_string();
        assert!(message.contains("capacity") && message.contains('0'));
        assert_eq!(pool.capacity(), 2);
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn tuning_a_closed_pool_moves_its_queue_and_leaves_it_closed() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        pool.release();
        pool.tune(3).unwrap();
        settle().await;
        assert_eq!(jobs.running(), [0, 1]);
        assert_eq!(pool.try_submit(async {}), Err(formic::SubmitError::Closed));
    });
}

#[test]
fn an_adaptive_range_binds_the_root_and_not_its_subpools() {
    let pool = Pool::builder(4).adaptive(2..=8).build().unwrap();
    let tuned = [pool.subpool(4), pool].map(|pool| pool.tune(100).map(|()| pool.capacity()));
    assert_eq!(tuned.map(Result::unwrap), [100, 8]);
}

#[test]
fn a_refusal_tells_an_adaptive_pool_that_it_is_saturated_and_a_subpools_does_not() {
    paused_each([(1, 16), (16, 2)], async |(subpool_size, capacity)| {
        let pool = Pool::builder(16).adaptive(1..=64).build().unwrap();
        let subpool = pool.subpool(subpool_size);
        let mut slots = Vec::from_iter(std::iter::from_fn(|| subpool.try_reserve().ok()));
        tokio::time::sleep(2 * SECOND).await;
        slots.pop();
        assert_eq!(pool.capacity(), capacity);
    });
}
