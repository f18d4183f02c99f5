//! Slots held by the caller: `run`, `reserve` and `Permit`.

use std::cell::Cell;
use std::rc::Rc;

use formic::Pool;
use futures::executor::block_on;
use tokio_test::assert_ready_ok;

use crate::support::{Fate::*, *};

#[test]
fn run_polls_a_borrowing_future_in_place_while_it_holds_a_slot() {
    paused(async {
        let pool = Pool::new(2);
        let seen = Rc::new(Cell::new(0));
        let output = pool.run(async {
            settle().await;
            seen.set(pool.running());
            "done"
        });
        assert_eq!(output.await, Ok("done"));
        assert_eq!((seen.get(), alive_tasks()), (1, 0));
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_finished_run_that_is_kept_holds_no_slot() {
    paused(async {
        let pool = Pool::new(1);
        let mut kept = std::pin::pin!(pool.run(async {}));
        (&mut kept).await.unwrap();
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_dropped_run_is_cancelled_and_passes_its_slot_on() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let run = suspended(pool.run(jobs.held(0)));
        let next = waiter(&pool, jobs.quick(1)).await;
        drop(run);
        assert_eq!(next.answer().await, Ok(()));
        assert_eq!(jobs.fates(), [Interrupted, Finished]);
        assert_counts!(pool, accepted: 2, completed: 1, cancelled: 1);
    });
}

#[test]
fn run_and_reserve_wait_and_work_without_a_runtime() {
    guarded(|| {
        let pool = Pool::new(1);
        let permit = block_on(pool.reserve()).unwrap();
        let mut run = suspended(pool.run(async { 7 }));
        drop(permit);
        assert!(run.is_woken());
        assert_eq!(assert_ready_ok!(run.poll()), 7);
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn an_unused_permit_is_completed_wherever_it_is_dropped() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let permit = pool.reserve().await.unwrap();
        let queued = pool.try_spawn(async { 7 }).unwrap();
        assert_counts!(pool, running: 1, queued: 1, accepted: 2);
        std::thread::spawn(|| drop(permit)).join().unwrap();
        assert_eq!(queued.await.unwrap(), 7);
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn a_permit_passes_its_slot_to_its_job_and_is_counted_once() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let [first, second] = [(); 2].map(|()| pool.try_reserve().unwrap());
        let _waiter = waiter(&pool, jobs.quick(2)).await;
        first.submit(jobs.held(0)).unwrap();
        let handle = second.spawn(jobs.answering(1)).unwrap();
        settle().await;
        assert_counts!(pool, running: 2, waiting: 1, accepted: 2);

        jobs.finish(0..2).await;
        assert_eq!(handle.await.unwrap(), 1);
        assert_counts!(pool, accepted: 3, completed: 3);
    });
}

#[test]
fn a_permits_job_ends_in_its_own_outcome() {
    paused(async {
        let pool = Pool::new(2);
        pool.try_reserve().unwrap().submit(boom()).unwrap();
        let aborted = pool.try_reserve().unwrap().spawn(settle()).unwrap();
        aborted.abort();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 2, panicked: 1, cancelled: 1);
    });
}

#[test]
fn a_permit_stays_good_after_release_and_after_the_last_handle() {
    paused_each([false, true], async |release| {
        let pool = Pool::new(1);
        let permit = pool.try_reserve().unwrap();
        let _kept = release.then(move || {
            pool.release();
            pool
        });
        assert_eq!(permit.spawn(async { 7 }).unwrap().await.unwrap(), 7);
        settle().await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn split_moves_slots_to_a_permit_of_their_own_at_every_level() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let subpool = root.subpool(9);
        let mut permit = subpool.with_weight(5).try_reserve().unwrap();
        assert!(permit.split(6).is_none());
        permit.split(2).unwrap().submit(jobs.held(0)).unwrap();
        assert!(permit.split(4).is_none());
        drop(permit);
        assert_eq!([&root, &subpool].map(Pool::running), [2, 2]);
        jobs.finish([0]).await;
        assert_counts!(root, accepted: 2, completed: 2);
    });
}

#[test]
fn splitting_never_yields_more_jobs_than_there_are_slots() {
    paused_each([(1, 9, 1), (9, 3, 3), (9, 9, 4)], async |(weight, subpool_size, slots)| {
        let (root, jobs) = (Pool::new(4), Jobs::default());
        let pool = if weight == 1 { root.clone() } else { root.subpool(subpool_size) };
        let mut permit = pool.with_weight(weight).try_reserve().unwrap();
        for (id, one) in std::iter::from_fn(|| permit.split(1)).enumerate() {
            one.submit(jobs.held(id)).unwrap();
        }
        let overload = Err(formic::SubmitError::Overload);
        assert_eq!(permit.split(0).unwrap().submit(async {}), overload);
        assert_eq!(permit.submit(async {}), overload);
        settle().await;
        assert_eq!((jobs.running().len(), root.running(), pool.running()), (slots, slots, slots));
    });
}

#[test]
fn a_panic_while_a_permit_is_held_counts_as_one() {
    paused(async {
        let pool = Pool::new(1);
        let permit = pool.try_reserve().unwrap();
        let holder = async move {
            let _permit = permit;
            boom::<()>().await;
        };
        tokio::spawn(holder).await.unwrap_err();
        assert_counts!(pool, accepted: 1, panicked: 1);
    });
}
