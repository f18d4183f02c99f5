//! `abort_all`, `cancel_queued` and `shutdown`.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::thread;

use formic::Pool;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use crate::support::{Fate::*, *};

#[test]
fn abort_all_empties_the_queue_at_once_and_drops_each_job_on_its_runtime() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(2).queue(2).build().unwrap();
        let jobs = Jobs::default();
        for id in 0..4 {
            way.call(&pool, jobs.held(id)).await;
        }
        pool.abort_all();
        assert_eq!(jobs.fates(), [Running, Running, Unstarted, Unstarted]);
        assert_counts!(pool, running: 2, accepted: 4, cancelled: 2);
        settle().await;
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded, Discarded]);
        assert!(!pool.is_closed());
        assert_counts!(pool, accepted: 4, cancelled: 4);
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn abort_all_reaches_jobs_that_have_not_started_but_no_later_ones() {
    paused_each([false, true], async |warm| {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        if warm {
            assert_full_capacity(&pool).await;
        }
        pool.try_submit(jobs.quick(0)).unwrap();
        pool.try_submit(jobs.quick(1)).unwrap();
        pool.abort_all();
        jobs.hold(&pool, 2..4).await;
        assert_eq!(jobs.fates(), [Discarded, Discarded, Running, Running]);
        assert_eq!((pool.running(), pool.stats().cancelled), (2, 2));
    });
}

#[test]
fn abort_all_works_each_time() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        for id in 0..3 {
            jobs.hold(&pool, [id]).await;
            assert_eq!(jobs.running(), [id]);
            pool.abort_all();
            settle().await;
        }
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn abort_all_leaves_waiters_alone() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        way.call(&pool, jobs.held(1)).await;
        pool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Interrupted, Running]);
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn the_room_that_abort_all_makes_in_the_queue_goes_to_a_waiter() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let _slot = pool.try_reserve().unwrap();
        jobs.hold(&pool, [0]).await;
        let caller = waiter(&pool, jobs.quick(1)).await;
        pool.abort_all();
        assert_eq!(caller.answer().await, Ok(()));
        assert_counts!(pool, running: 1, queued: 1, accepted: 3, cancelled: 1);
    });
}

#[test]
fn abort_all_leaves_permits_and_run_alone() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let permit = pool.try_reserve().unwrap();
        Way::Run.call(&pool, jobs.held(0)).await;
        pool.abort_all();
        permit.submit(jobs.held(1)).unwrap();
        settle().await;
        assert_eq!(jobs.running(), [0, 1]);

        pool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Running, Interrupted]);
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn a_job_that_calls_abort_all_ends_at_its_own_next_await() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let (own, before, after) = (pool.clone(), jobs.quick(0), jobs.quick(1));
        let job = async move {
            own.abort_all();
            before.await;
            pending::<()>().await;
            after.await;
        };
        pool.submit(job).await.unwrap();
        settle().await;
        assert_eq!(jobs.fates(), [Finished, Discarded]);
        assert_counts!(pool, accepted: 1, cancelled: 1);
    });
}

#[test]
fn shutdown_aborts_nothing_that_ends_within_the_grace() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        pool.submit(sleep(SECOND)).await.unwrap();
        pool.submit(sleep(2 * SECOND)).await.unwrap();
        let (drained, took) = timed(pool.shutdown(MINUTE)).await;
        assert_eq!((drained.is_ok(), took), (true, 2 * SECOND));
        assert!(pool.is_closed());
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn shutdown_aborts_after_the_grace_and_returns_once_the_jobs_are_gone() {
    paused(async {
        let pool = Pool::builder(2).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..3).await;
        let (drained, took) = timed(pool.shutdown(5 * SECOND)).await;
        assert!(drained.unwrap_err().to_string().contains('2'));
        assert_eq!(took, 5 * SECOND);
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded]);
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn shutdown_does_not_wait_beyond_the_grace_for_what_it_cannot_abort() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let _permit = pool.try_reserve().unwrap();
        Way::Run.call(&pool, jobs.held(0)).await;
        jobs.hold(&pool, [1]).await;
        let (drained, took) = timed(pool.shutdown(SECOND)).await;
        assert_eq!((drained.is_err(), took), (true, SECOND));
        assert_eq!(jobs.fates(), [Running, Interrupted]);
        assert_counts!(pool, running: 2, accepted: 3, cancelled: 1);
    });
}

#[test]
fn an_abort_spares_unstarted_jobs_that_are_outside_its_subpool() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let subpool = pool.subpool(1);
        pool.try_submit(jobs.quick(0)).unwrap();
        subpool.try_submit(jobs.quick(1)).unwrap();
        subpool.abort_all();
        settle().await;
        assert_eq!(jobs.fates(), [Finished, Discarded]);
    });
}

type Abort = Box<dyn FnOnce() + Send>;

/// Each queues a job, and returns a way to abort it.
const ABORTS: [fn(&Pool, Job) -> Abort; 4] = [
    |pool, job| {
        let handle = pool.try_spawn(job).unwrap();
        Box::new(move || handle.abort())
    },
    |pool, job| {
        let mut group = pool.group();
        group.try_spawn(job).unwrap();
        Box::new(move || drop(group))
    },
    |pool, job| {
        let pool = (pool.try_submit(job).unwrap(), pool.clone()).1;
        Box::new(move || pool.abort_all())
    },
    |pool, job| {
        let pool = (pool.try_submit(job).unwrap(), pool.clone()).1;
        Box::new(move || assert_eq!(pool.cancel_queued(), 1))
    },
];

#[test]
fn a_queued_job_is_dropped_on_its_runtime_and_never_inside_the_abort() {
    paused_each(ABORTS, async |prepare| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let dropped_on = Arc::new(Mutex::new(None));
        let report = dropped_on.clone();
        let capture = OnDrop::new(move || *report.lock().unwrap() = Some(Handle::current().id()));
        let abort = prepare(&pool, capture.in_endless_job());

        let under_the_lock = dropped_on.clone();
        let plain_thread = thread::spawn(move || {
            let _guard = under_the_lock.lock().unwrap();
            abort();
        });
        plain_thread.join().unwrap();
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
        settle().await;
        assert_eq!(*dropped_on.lock().unwrap(), Some(Handle::current().id()));
    });
}

#[test]
fn a_chain_of_queued_jobs_that_own_each_others_groups_is_aborted_without_recursion() {
    for runtime_shuts_down in [false, true] {
        let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let mut last = pool.group::<()>();
        paused(async {
            for _ in 0..10_000 {
                let previous = std::mem::replace(&mut last, pool.group());
                last.try_spawn(async { drop(previous) }).unwrap();
            }
            if !runtime_shuts_down {
                last.abort_all();
                settle().await;
                assert_eq!(pool.stats().queued, 0);
            }
        });
        assert_counts!(pool, running: 1, accepted: 10_001, cancelled: 10_000);
    }
}

#[test]
fn shutdown_waits_for_the_jobs_of_an_earlier_abort_to_be_dropped() {
    for (in_subpool, with_a_permit) in [(false, false), (false, true), (true, false), (true, true)]
    {
        guarded(|| {
            let root = Pool::builder(1).queue(1).build().unwrap();
            let pool = if in_subpool { root.subpool(1) } else { root.clone() };
            let (jobs, theirs) = (Jobs::default(), paused_runtime());
            let slot = pool.try_reserve().unwrap();
            theirs.block_on(jobs.hold(&pool, [0]));
            pool.abort_all();
            let _kept = with_a_permit.then_some(slot);

            let ours = paused_runtime();
            let mut shutdown = Box::pin(pool.shutdown(SECOND));
            assert!(ours.block_on(async { timeout(MINUTE, &mut shutdown).await }).is_err());
            assert_eq!(jobs.fates(), [Unstarted]);
            theirs.block_on(settle());
            assert!(ours.block_on(shutdown).is_err());
            assert_eq!(jobs.fates(), [Discarded]);
        });
    }
}

#[test]
fn shutdown_does_not_wait_for_a_job_that_a_permit_starts_after_the_abort() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let (permit, heir) = (pool.try_reserve().unwrap(), jobs.held(0));
        let aborted = OnDrop::new(|| permit.submit(heir).unwrap());
        pool.submit(aborted.in_endless_job()).await.unwrap();
        assert_eq!(timed(pool.shutdown(SECOND)).await.1, SECOND);
        settle().await;
        assert_eq!(jobs.fates(), [Running]);
    });
}

#[test]
fn cancel_queued_spares_running_jobs_waiters_and_other_subpools() {
    paused(async {
        let root = Pool::builder(2).queue(4).build().unwrap();
        let (subpool, jobs) = (root.subpool(2), Jobs::default());
        let key = subpool.keyed(1).get("key");
        for (id, pool) in [&subpool, &root, &subpool, &root, &key].into_iter().enumerate() {
            jobs.hold(pool, [id]).await;
        }
        let handle = subpool.try_spawn(jobs.held(5)).unwrap();
        let caller = waiter(&subpool, jobs.held(6)).await;

        assert_eq!(subpool.cancel_queued(), 3);
        assert!(handle.await.unwrap_err().is_cancelled());
        assert_eq!(caller.answer().await, Ok(()));
        let fates = [Running, Running, Discarded, Unstarted, Discarded, Discarded, Unstarted];
        assert_eq!(jobs.fates(), fates);
        assert_counts!(root, running: 2, queued: 2, accepted: 7, cancelled: 3);
        assert_eq!([root.cancel_queued(), root.cancel_queued()], [2, 0]);
    });
}
