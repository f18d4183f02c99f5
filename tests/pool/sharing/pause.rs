//! Pools that grant nothing for a while.

use formic::Pool;
use formic::SubmitError::{Closed, Overload, Timeout};

use crate::support::{Fate::*, *};

/// A paused pool of two slots, whose queue is full with job 0.
fn paused_pool(jobs: &Jobs) -> Pool {
    let pool = Pool::builder(2).queue(1).max_waiting(1).build().unwrap();
    pool.pause();
    pool.try_submit(jobs.quick(0)).unwrap();
    pool
}

#[test]
fn a_paused_pool_behaves_as_full_until_one_resume() {
    paused_each(Way::ALL, async |way| {
        let jobs = Jobs::default();
        let pool = paused_pool(&jobs);
        pool.pause();
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        assert_eq!(pool.with_max_wait(SECOND).reserve().await.err(), Some(Timeout));
        let caller = way.call(&pool, jobs.quick(1)).await;
        assert_eq!(way.enter(&pool, jobs.quick(2)).await, Err(Overload));
        assert_counts!(pool, queued: 1, waiting: 1, accepted: 1, rejected: 3);

        pool.resume();
        assert_eq!(caller.answer().await, Ok(()));
        assert_eq!(jobs.fates(), [Finished, Finished, Discarded]);
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn slots_already_granted_stay_good() {
    paused(async {
        let pool = Pool::new(1);
        let permit = pool.try_reserve().unwrap();
        pool.pause();
        assert_eq!(permit.spawn(async { 7 }).unwrap().await.unwrap(), 7);
        assert_eq!(pool.try_reserve().err(), Some(Overload));
    });
}

#[test]
fn neither_tune_nor_reboot_nor_abort_all_resumes() {
    paused(async {
        let jobs = Jobs::default();
        let pool = paused_pool(&jobs);
        pool.tune(5).unwrap();
        pool.reboot();
        settle().await;
        assert_eq!(jobs.fate(0), Unstarted);
        pool.abort_all();
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        assert_counts!(pool, accepted: 1, cancelled: 1, rejected: 1);
    });
}

#[test]
fn wait_idle_waits_for_a_paused_line_until_it_empties() {
    paused(async {
        let pool = paused_pool(&Jobs::default());
        let waiting = suspended(pool.reserve());
        let mut idle = suspended(pool.wait_idle());
        pool.abort_all();
        assert!(idle.poll().is_pending());
        drop(waiting);
        assert!(idle.is_woken() && idle.poll().is_ready());
    });
}

#[test]
fn release_resumes_the_queue_and_refuses_the_waiters() {
    paused(async {
        let jobs = Jobs::default();
        let pool = paused_pool(&jobs);
        let caller = waiter(&pool, jobs.quick(1)).await;
        pool.release_timeout(SECOND).await.unwrap();
        assert_eq!(caller.answer().await, Err(Closed));
        assert_eq!(jobs.fates(), [Finished, Discarded]);
        pool.reboot();
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn dropping_the_last_handle_resumes() {
    paused(async {
        let jobs = Jobs::default();
        let last = paused_pool(&jobs).with_weight(1);
        settle().await;
        assert_eq!(jobs.fate(0), Unstarted);
        drop(last);
        settle().await;
        assert_eq!((jobs.fate(0), alive_tasks()), (Finished, 0));
    });
}

#[test]
fn a_paused_descendant_is_resumed_by_the_roots_release_or_its_own_last_handle() {
    paused_each([false, true], async |release| {
        let (root, jobs) = (Pool::builder(9).queue(9).build().unwrap(), Jobs::default());
        let descendants = [root.subpool(1), root.keyed(1).get("a")];
        for (id, pool) in descendants.iter().enumerate() {
            pool.pause();
            pool.try_submit(jobs.quick(id)).unwrap();
        }
        if release {
            root.release();
        } else {
            drop(descendants);
        }
        settle().await;
        assert_eq!(jobs.fates(), [Finished; 2]);
    });
}

#[test]
fn pause_reaches_descendants_and_never_ancestors() {
    guarded(|| {
        let root = Pool::new(9);
        let child = root.subpool(4);
        child.pause();
        let family = [&root, &child, &child.subpool(1), &root.subpool(1)];
        assert_eq!(family.map(|pool| pool.try_reserve().is_ok()), [true, false, false, true]);
    });
}

#[test]
fn resume_undoes_only_its_own_levels_pause() {
    paused(async {
        let (root, jobs) = (Pool::new(2), Jobs::default());
        let subpool = root.subpool(1);
        for (first, second) in [(&root, &subpool), (&subpool, &root)] {
            root.pause();
            subpool.pause();
            let caller = waiter(&subpool, jobs.quick(0)).await;
            first.resume();
            assert!(caller.is_waiting().await);
            second.resume();
            assert_eq!(caller.answer().await, Ok(()));
        }
    });
}

#[test]
fn a_paused_subpool_does_not_hold_up_the_parents_line() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let subpool = root.subpool(1);
        jobs.hold(&root, [0]).await;
        let inside = waiter(&subpool, jobs.quick(1)).await;
        let outside = waiter(&root, jobs.quick(2)).await;
        subpool.pause();
        jobs.finish([0]).await;
        assert_eq!(outside.answer().await, Ok(()));
        assert!(inside.is_waiting().await);
    });
}

#[test]
fn is_paused_tells_of_a_pause_at_its_own_level_or_above() {
    let root = Pool::new(1);
    let child = root.subpool(1);
    let grandchild = child.subpool(1);
    child.pause();
    assert_eq!([&root, &child, &grandchild].map(Pool::is_paused), [false, true, true]);
}

#[test]
fn a_keyed_is_no_handle_that_could_resume_its_parent() {
    let pool = Pool::new(1);
    let keyed = pool.keyed(1);
    pool.pause();
    drop(pool);
    assert!(!keyed.get(1).is_paused());
}

#[test]
fn a_job_that_a_pause_takes_out_of_the_parents_line_starts_after_the_resume() {
    paused(async {
        let (root, jobs) = (Pool::builder(1).queue(1).build().unwrap(), Jobs::default());
        let (subpool, slot) = (root.subpool(1), root.try_reserve().unwrap());
        subpool.try_submit(jobs.quick(0)).unwrap();
        subpool.pause();
        drop(slot);
        settle().await;
        assert_eq!(jobs.fate(0), Unstarted);
        subpool.resume();
        settle().await;
        assert_eq!(jobs.fate(0), Finished);
    });
}
