//! Jobs that take several slots.

use formic::SubmitError::{Overload, Timeout};
use formic::{Pool, Priority};

use crate::support::*;

#[test]
fn running_counts_slots_and_the_totals_count_jobs() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(5), Jobs::default());
        way.call(&pool.with_weight(3), jobs.held(0)).await;
        assert_eq!(pool.with_weight(3).try_reserve().err(), Some(Overload));
        way.call(&pool.with_weight(2), jobs.held(1)).await;
        assert_counts!(pool, running: 5, accepted: 2, rejected: 1);
        jobs.finish([0]).await;
        assert_counts!(pool, running: 2, accepted: 2, completed: 1, rejected: 1);
    });
}

#[test]
fn a_heavy_job_at_the_head_is_not_passed_and_then_frees_many() {
    paused_each([0, 9], async |queue| {
        let pool = Pool::builder(3).queue(queue).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        Way::Submit.call(&pool.with_weight(3), jobs.held(2)).await;
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        for id in 3..7 {
            Way::Submit.call(&pool, jobs.held(id)).await;
        }
        jobs.finish([0]).await;
        assert_eq!((jobs.running(), pool.running()), (vec![1], 1));
        jobs.finish([1]).await;
        assert_eq!(jobs.running(), [2]);
        jobs.finish([2]).await;
        assert_eq!(jobs.running(), [3, 4, 5]);
    });
}

#[test]
fn the_line_moves_however_the_heavy_head_leaves_it() {
    paused_each(["cancel", "timeout", "abort", "release"], async |exit| {
        let queue = usize::from(exit == "abort");
        let pool = Pool::builder(2).queue(queue).build().unwrap();
        let (subpool, jobs) = (pool.subpool(2), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let heavy = subpool.with_weight(2).with_max_wait(SECOND);
        let head = Way::Submit.call(&heavy, jobs.quick(1)).await;
        let behind = waiter(&pool, jobs.quick(2)).await;
        match exit {
            "cancel" => head.cancel().await,
            "abort" => subpool.abort_all(),
            "release" => subpool.release(),
            _ => {
                tokio::time::sleep(SECOND).await;
                assert_eq!(head.answer().await, Err(Timeout));
            }
        }
        assert_eq!(behind.answer().await, Ok(()));
        assert_eq!(jobs.started(), [0, 2]);
    });
}

#[test]
fn a_higher_priority_goes_ahead_of_a_heavy_head() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        jobs.hold(&pool, [0]).await;
        waiter(&pool.with_weight(2), jobs.held(1)).await;
        jobs.hold(&pool.with_priority(Priority::High), [2]).await;
        assert_eq!(jobs.running(), [0, 2]);
    });
}

#[test]
fn a_weight_is_clamped_at_each_level_separately() {
    for (root, subpool, weight, taken) in [
        (9, 2, 5, (5, 2)),
        (2, 9, 5, (2, 5)),
        (3, 4, usize::MAX, (3, 4)),
        (usize::MAX, 4, usize::MAX, (usize::MAX, 4)),
    ] {
        paused(async {
            let (root, jobs) = (Pool::new(root), Jobs::default());
            let subpool = root.subpool(subpool);
            jobs.hold(&subpool.with_weight(weight), [0]).await;
            assert_eq!((root.running(), subpool.running()), taken);
            jobs.finish([0]).await;
            assert_eq!((root.running(), subpool.running()), (0, 0));
        });
    }
}

#[test]
fn a_weight_is_clamped_when_granted_and_given_back_as_granted() {
    paused_each([(2, 2), (5, 5), (7, 6)], async |(capacity, taken)| {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        jobs.hold(&pool.with_weight(4), [0]).await;
        waiter(&pool.with_weight(6), jobs.held(1)).await;
        pool.tune(capacity).unwrap();
        jobs.finish([0]).await;
        assert_eq!((jobs.running(), pool.running()), (vec![1], taken));

        pool.tune(3).unwrap();
        jobs.finish([1]).await;
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn huge_weights_do_not_overflow_an_unbounded_pool() {
    guarded(|| {
        let heavy = Pool::unbounded().with_weight(usize::MAX / 2 + 1);
        let _first = heavy.try_reserve().unwrap();
        assert_eq!(heavy.try_reserve().err(), Some(Overload));
    });
}
