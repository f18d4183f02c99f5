//! A limit inside a limit.

use formic::Pool;
use formic::SubmitError::{Closed, Overload};

use crate::support::{Fate::*, *};

/// A root, its child, that child's child and a sibling of the child, each running one job.
async fn family(jobs: &Jobs) -> [Pool; 4] {
    let root = Pool::new(9);
    let child = root.subpool(4);
    let family = [root.clone(), child.clone(), child.subpool(2), root.subpool(2)];
    for (id, pool) in family.iter().enumerate() {
        jobs.hold(pool, [id]).await;
    }
    family
}

#[test]
fn counters_include_descendants_only() {
    paused(async {
        let family = family(&Jobs::default()).await;
        assert_eq!(family.each_ref().map(Pool::capacity), [9, 4, 2, 2]);
        assert_eq!(family.each_ref().map(Pool::running), [4, 2, 1, 1]);
        assert_eq!(family.map(|pool| pool.stats().accepted), [4, 2, 1, 1]);
    });
}

#[test]
fn the_parent_keeps_the_totals_of_a_subpool_that_is_gone() {
    paused(async {
        let root = Pool::new(1);
        root.subpool(1).try_submit(async {}).unwrap();
        settle().await;
        assert_counts!(root, accepted: 1, completed: 1);
    });
}

#[test]
fn a_job_waiting_for_its_subpool_holds_nothing_of_the_parent() {
    paused_each([0, 9], async |queue| {
        let root = Pool::builder(2).queue(queue).build().unwrap();
        let (subpool, jobs) = (root.subpool(1), Jobs::default());
        for id in 0..4 {
            Way::Submit.call(&subpool, jobs.held(id)).await;
        }
        jobs.hold(&root, [4]).await;
        assert_eq!(jobs.running(), [0, 4]);
    });
}

#[test]
fn a_job_joins_the_parents_line_only_once_it_has_the_subpools_slot() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let subpool = root.subpool(1);
        let slot = root.try_reserve().unwrap();
        for (id, pool) in [&subpool, &subpool, &root, &root].into_iter().enumerate() {
            waiter(pool, jobs.quick(id)).await;
        }
        drop(slot);
        root.wait_idle().await;
        assert_eq!(jobs.started(), [0, 2, 3, 1]);
    });
}

#[test]
fn a_refusal_by_the_parent_gives_the_subpools_slot_back() {
    paused(async {
        let root = Pool::new(1);
        let subpool = root.subpool(1);
        let _slot = root.try_reserve().unwrap();
        assert_eq!(subpool.try_submit(async {}), Err(Overload));
        assert_counts!(subpool, rejected: 1);
    });
}

#[test]
fn no_levels_limit_is_passed_under_contention() {
    threaded(async {
        let root = Pool::builder(4).queue(8).build().unwrap();
        let (middle, total, in_middle) = (root.subpool(3), Gauge::default(), Gauge::default());
        let leaves = [1, 2, 2].map(|limit| (middle.subpool(limit), Gauge::default()));
        let mut callers = tokio::task::JoinSet::new();
        for way in Way::ALL.repeat(20) {
            for (leaf, in_leaf) in &leaves {
                let job = in_leaf.around(tokio::task::yield_now());
                callers.spawn(way.enter(leaf, Box::pin(total.around(in_middle.around(job)))));
            }
            callers.spawn(way.enter(&root, Box::pin(total.around(tokio::task::yield_now()))));
        }
        callers.join_all().await;
        root.wait_idle().await;
        assert_counts!(root, accepted: 480, completed: 480);
        for (pool, gauge) in leaves.into_iter().chain([(middle, in_middle), (root, total)]) {
            assert!(gauge.peak() <= pool.capacity(), "{pool:?}: {}", gauge.peak());
        }
    });
}

#[test]
fn a_subpool_runs_on_the_parents_workers_and_its_drain_leaves_them() {
    paused(async {
        let (root, jobs) = (Pool::new(2), Jobs::default());
        let subpool = root.subpool(1);
        assert_full_capacity(&root).await;
        jobs.hold(&root, [0]).await;
        subpool.submit(settle()).await.unwrap();
        let (drained, took) = timed(subpool.release_timeout(SECOND)).await;
        assert_eq!((drained.is_ok(), took), (true, MILLISECOND));
        settle().await;
        assert_eq!((root.stats().workers, root.stats().idle_workers), (2, 1));
    });
}

#[test]
fn a_subpool_keeps_working_after_the_parents_handle_is_dropped() {
    paused(async {
        let subpool = Pool::new(3).subpool(2);
        assert_full_capacity(&subpool).await;
        drop(subpool);
        settle().await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn the_roots_queue_and_max_waiting_cover_its_descendants_together() {
    paused(async {
        let root = Pool::builder(9).queue(2).max_waiting(2).build().unwrap();
        let (subpools, jobs) = ([root.subpool(1), root.subpool(1)], Jobs::default());
        jobs.hold(&subpools[0], 0..2).await;
        jobs.hold(&subpools[1], 2..4).await;
        let first = waiter(&subpools[1], jobs.held(4)).await;
        let second = waiter(&subpools[0], jobs.held(5)).await;
        assert_eq!(subpools[0].submit(async {}).await, Err(Overload));

        jobs.finish([0]).await;
        assert_eq!(first.answer().await, Ok(()), "the room is anyone's");
        assert!(second.is_waiting().await);
    });
}

#[test]
fn release_reaches_descendants_and_never_ancestors() {
    paused(async {
        let family = family(&Jobs::default()).await;
        family[1].release();
        assert_eq!(family.each_ref().map(Pool::is_closed), [false, true, true, false]);
        let refusals = family.each_ref().map(|pool| pool.try_reserve().err());
        assert_eq!(refusals, [None, Some(Closed), Some(Closed), None]);
        assert!(family[1].subpool(1).is_closed());
    });
}

#[test]
fn releasing_a_subpool_refuses_only_its_own_waiters_in_the_parents_line() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let subpool = root.subpool(1);
        jobs.hold(&root, [0]).await;
        let inside = waiter(&subpool, jobs.quick(1)).await;
        let outside = waiter(&root, jobs.quick(2)).await;
        subpool.release();
        assert_eq!(inside.answer().await, Err(Closed));
        jobs.finish([0]).await;
        assert_eq!(outside.answer().await, Ok(()));
        assert_counts!(subpool, rejected: 1);
    });
}

#[test]
fn reboot_undoes_only_its_own_levels_release() {
    paused(async {
        let root = Pool::new(2);
        let subpool = root.subpool(1);
        for (first, second) in [(&root, &subpool), (&subpool, &root)] {
            root.release();
            subpool.release();
            first.reboot();
            assert_eq!(subpool.try_reserve().err(), Some(Closed));
            second.reboot();
            assert_full_capacity(&subpool).await;
        }
    });
}

#[test]
fn abort_all_reaches_descendants_and_never_ancestors() {
    paused(async {
        let jobs = Jobs::default();
        let family = family(&jobs).await;
        family[1].abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Running, Interrupted, Interrupted, Running]);
        assert_eq!(family.map(|pool| pool.stats().cancelled), [2, 2, 1, 0]);
    });
}

#[test]
fn abort_all_picks_a_subpools_jobs_out_of_the_parents_line() {
    paused(async {
        let root = Pool::builder(1).queue(9).build().unwrap();
        let (subpool, jobs) = (root.subpool(1), Jobs::default());
        for (id, pool) in [&root, &subpool, &root, &subpool].into_iter().enumerate() {
            jobs.hold(pool, [id]).await;
        }
        subpool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Running, Discarded, Unstarted, Discarded]);
        assert_counts!(subpool, accepted: 2, cancelled: 2);
    });
}

#[test]
fn wait_idle_waits_for_descendants_and_never_ancestors() {
    paused(async {
        let jobs = Jobs::default();
        let family = family(&jobs).await;
        let mut idle = family.each_ref().map(|pool| suspended(pool.wait_idle()));
        jobs.finish([1]).await;
        assert!(idle[1].poll().is_pending());
        jobs.finish([2]).await;
        let woken_and_ready = idle.map(|mut wait| wait.is_woken() && wait.poll().is_ready());
        assert_eq!(woken_and_ready, [false, true, true, false]);
    });
}
