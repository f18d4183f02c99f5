//! A subpool per key.

use formic::SubmitError::{Closed, Overload};
use formic::{Pool, Priority};

use crate::support::*;

#[test]
fn equal_keys_share_a_limit_and_others_do_not() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let keyed = root.keyed(2);
        jobs.hold(&keyed.get("a"), [0]).await;
        jobs.hold(&keyed.clone().get("a"), [1]).await;
        assert_eq!(keyed.get("a").try_submit(async {}), Err(Overload));
        jobs.hold(&keyed.get("b"), 2..4).await;
        jobs.hold(&root.keyed(2).get("a"), 4..6).await;
        assert_counts!(keyed.get("a"), running: 2, accepted: 2, rejected: 1);
        assert_counts!(root, running: 6, accepted: 6, rejected: 1);
    });
}

#[test]
fn each_keys_jobs_run_in_order_while_keys_run_in_parallel() {
    paused_each([0, 2, usize::MAX], async |queue| {
        let root = Pool::builder(9).queue(queue).build().unwrap();
        let (keyed, jobs) = (root.keyed(1), Jobs::default());
        for id in 0..12 {
            Way::Submit.call(&keyed.get(id % 3), jobs.held(id)).await;
        }
        for first in [0, 3, 6, 9] {
            assert_eq!(jobs.running(), [first, first + 1, first + 2]);
            jobs.finish(first..first + 3).await;
        }
        assert_counts!(root, accepted: 12, completed: 12);
    });
}

#[test]
fn with_one_per_key_neither_priority_nor_failure_changes_the_order() {
    paused_each([0, 9], async |queue| {
        let root = Pool::builder(9).queue(queue).build().unwrap();
        let (key, jobs) = (root.keyed(1).get("a"), Jobs::default());
        let slot = key.try_reserve().unwrap();
        let priorities = [Priority::Low, Priority::Normal, Priority::High].repeat(2);
        for (id, priority) in priorities.into_iter().enumerate() {
            let job = jobs.quick(id);
            let failing = Box::pin(async {
                job.await;
                boom().await
            });
            Way::Submit.call(&key.with_priority(priority), failing).await;
        }
        drop(slot);
        root.wait_idle().await;
        assert_eq!(jobs.started(), [0, 1, 2, 3, 4, 5]);
        assert_counts!(root, accepted: 7, completed: 1, panicked: 6);
    });
}

#[test]
fn with_more_per_key_priority_orders_the_keys_line() {
    paused(async {
        let (key, jobs) = (Pool::new(9).keyed(2).get("a"), Jobs::default());
        jobs.hold(&key, 0..2).await;
        waiter(&key, jobs.held(2)).await;
        waiter(&key.with_priority(Priority::High), jobs.held(3)).await;
        jobs.finish([0]).await;
        assert_eq!(jobs.running(), [1, 3]);
    });
}

#[test]
fn a_busy_key_cannot_crowd_out_a_quiet_one() {
    paused_each([0, 99], async |queue| {
        let root = Pool::builder(1).queue(queue).build().unwrap();
        let (keyed, jobs) = (root.keyed(2), Jobs::default());
        let slot = root.try_reserve().unwrap();
        for id in 0..5 {
            Way::Submit.call(&keyed.get("busy"), jobs.quick(id)).await;
        }
        Way::Submit.call(&keyed.get("quiet"), jobs.quick(99)).await;
        drop(slot);
        root.wait_idle().await;
        assert_eq!(jobs.started(), [0, 1, 99, 2, 3, 4]);
    });
}

#[test]
fn max_waiting_bounds_each_keys_waiters_wherever_they_wait() {
    paused_each([2, 9], async |capacity| {
        let (root, jobs) = (Pool::new(capacity), Jobs::default());
        let keyed = root.keyed(if capacity == 2 { 9 } else { 1 }).max_waiting(1);
        jobs.hold(&keyed.get("a"), [0]).await;
        jobs.hold(&keyed.get("b"), [1]).await;
        let first = waiter(&keyed.get("a"), jobs.quick(2)).await;
        assert_eq!(keyed.get("a").submit(async {}).await, Err(Overload));
        waiter(&keyed.get("b"), jobs.quick(3)).await;

        first.cancel().await;
        waiter(&keyed.get("a"), jobs.quick(4)).await;
        assert_counts!(root, running: 2, waiting: 2, accepted: 2, rejected: 1);
    });
}

#[test]
fn a_key_is_remembered_exactly_while_something_uses_it() {
    type User = fn(&Pool) -> Box<dyn std::any::Any>;
    let users: [User; 4] = [
        |key| Box::new(key.clone()),
        |key| Box::new(key.subpool(1)),
        |key| Box::new(key.try_reserve().unwrap()),
        |key| {
            let (hold, let_go) = tokio::sync::oneshot::channel::<()>();
            key.try_submit(async { _ = let_go.await }).unwrap();
            Box::new(hold)
        },
    ];
    paused_each(users, async |user| {
        let keyed = Pool::new(9).keyed(1);
        let key = std::sync::Arc::new("a");
        let user = user(&keyed.get(key.clone()));
        settle().await;
        assert_eq!(keyed.keys(), std::slice::from_ref(&key));

        drop(user);
        settle().await;
        assert_eq!(std::sync::Arc::strong_count(&key), 1);
        assert!(keyed.is_empty());
    });
}

#[test]
fn releasing_a_key_spares_the_others_and_releasing_the_root_spares_none() {
    paused(async {
        let root = Pool::new(9);
        let keyed = root.keyed(1);
        let [a, b] = ["a", "b"].map(|key| keyed.get(key));
        a.release();
        assert_eq!([&a, &b, &root].map(Pool::is_closed), [true, false, false]);
        root.release();
        assert_eq!(b.try_submit(async {}), Err(Closed));
        assert_eq!(keyed.get("new").try_submit(async {}), Err(Closed));
    });
}

#[test]
fn a_key_that_keeps_being_forgotten_never_has_two_limits() {
    threaded(async {
        let root = Pool::new(9);
        let (keyed, gauge) = (root.keyed(1), Gauge::default());
        let mut callers = tokio::task::JoinSet::new();
        for _ in 0..3 {
            let (keyed, gauge) = (keyed.clone(), gauge.clone());
            callers.spawn(async move {
                for _ in 0..200 {
                    let job = gauge.around(tokio::task::yield_now());
                    keyed.get("a").run(job).await.unwrap();
                    tokio::task::yield_now().await;
                }
            });
        }
        callers.join_all().await;
        assert_eq!((gauge.peak(), gauge.entries()), (1, 600));
    });
}

#[test]
fn the_waiters_of_subpools_that_are_gone_do_not_count_for_a_later_key() {
    paused(async {
        let pool = Pool::new(1);
        let _permit = pool.try_reserve().unwrap();
        {
            let inner = pool.subpool(1).subpool(1);
            let key = inner.keyed(1).max_waiting(1).get("old");
            let bounded = suspended(key.reserve());
            let _unbounded = suspended(inner.reserve());
            drop(bounded);
        }
        let key = pool.keyed(1).max_waiting(0).get("new");
        assert_eq!(key.reserve().await.err(), Some(Overload));
    });
}
