//! Every way in which a `JobHandle` resolves.

use formic::{JobError, Pool};
use tokio_test::assert_ready_ok;

use crate::support::{Fate::*, *};

#[track_caller]
fn assert_cancelled<T: std::fmt::Debug>(result: Result<T, JobError>) {
    let error = result.unwrap_err();
    assert_eq!((error.is_cancelled(), error.is_panic()), (true, false));
    assert_eq!((error.refusal(), error.index()), (None, None));
    assert!(error.to_string().contains("cancel"), "{error}");
}

#[test]
fn a_handle_gives_the_output_once_the_slot_is_free() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let mut handle = pool.spawn(jobs.answering(7)).await.unwrap();
        settle().await;
        assert!(!handle.is_finished());
        drop(suspended(&mut handle));

        let mut elsewhere = suspended(&mut handle);
        jobs.finish([7]).await;
        assert!(elsewhere.is_woken() && elsewhere.is_finished());
        assert_eq!(assert_ready_ok!(elsewhere.poll()), 7);
        assert!(elsewhere.is_finished());
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_handle_gives_the_panic() {
    paused(async {
        let pool = Pool::new(1);
        let error = pool.try_spawn(boom::<()>()).unwrap().await.unwrap_err();
        assert_eq!((error.is_panic(), error.is_cancelled()), (true, false));
        assert_eq!((error.refusal(), error.index()), (None, None));
        assert!(error.to_string().contains("boom"), "{error}");
        assert_eq!(error.into_panic().downcast_ref(), Some(&"boom"));
        assert_counts!(pool, accepted: 1, panicked: 1);
    });
}

#[test]
fn aborting_a_running_job_drops_it_and_no_other() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let handle = pool.try_spawn(jobs.held(0)).unwrap();
        jobs.hold(&pool, [1]).await;
        handle.abort();
        handle.abort();
        assert_cancelled(handle.await);
        assert_eq!(jobs.fates(), [Interrupted, Running]);
        assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
    });
}

#[test]
fn a_job_aborted_before_its_first_poll_never_starts() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let handle = pool.try_spawn(jobs.quick(0)).unwrap();
        handle.abort();
        assert_cancelled(handle.await);
        assert_eq!(jobs.fate(0), Discarded);
        assert_counts!(pool, accepted: 1, cancelled: 1);
    });
}

#[test]
fn aborting_a_queued_job_resolves_it_without_a_slot_and_makes_room() {
    paused(async {
        let pool = Pool::builder(1).queue(3).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        let handle = pool.try_spawn(jobs.quick(2)).unwrap();
        jobs.hold(&pool, [3]).await;
        let caller = waiter(&pool, jobs.quick(4)).await;

        handle.abort();
        assert_cancelled(handle.await);
        assert_eq!(caller.answer().await, Ok(()));
        assert_counts!(pool, running: 1, queued: 3, accepted: 5, cancelled: 1);
        jobs.finish([0, 1, 3]).await;
        assert_eq!(jobs.started(), [0, 1, 3, 4]);
    });
}

#[test]
fn a_job_that_came_through_the_queue_is_aborted_where_it_runs() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [0]).await;
        let handle = pool.try_spawn(jobs.held(1)).unwrap();
        jobs.finish([0]).await;
        jobs.hold(&pool, [2]).await;
        handle.abort();
        settle().await;
        assert_cancelled(handle.await);
        assert_eq!(jobs.fates(), [Finished, Interrupted, Running]);
    });
}

#[test]
fn a_late_abort_keeps_the_output_and_spares_the_workers_next_job() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let finished = pool.try_spawn(async { 7 }).unwrap();
        pool.submit(jobs.held(0)).await.unwrap();
        settle().await;
        finished.abort();
        settle().await;
        assert_eq!(finished.await.unwrap(), 7);
        assert_eq!(jobs.fate(0), Running);
        assert_counts!(pool, running: 1, accepted: 2, completed: 1);
    });
}

#[test]
fn abort_all_resolves_running_and_queued_handles() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let handles = [0, 1].map(|id| pool.try_spawn(jobs.held(id)).unwrap());
        let both = Caller::start(futures::future::join_all(handles)).await;
        pool.abort_all();
        both.answer().await.into_iter().for_each(assert_cancelled);
    });
}

#[test]
fn a_runtime_that_shuts_down_resolves_its_handles() {
    guarded(|| {
        let pool = Pool::builder(2).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let handles = paused_runtime().block_on(async {
            let running = pool.try_spawn(jobs.held(0)).unwrap();
            settle().await;
            let [unpolled, queued] = [1, 2].map(|id| pool.try_spawn(jobs.held(id)).unwrap());
            [running, unpolled, queued]
        });
        for handle in handles {
            assert_cancelled(futures::executor::block_on(handle));
        }
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn dropping_a_handle_detaches_the_job() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        drop([0, 1].map(|id| pool.try_spawn(jobs.held(id)).unwrap()));
        jobs.finish(0..2).await;
        assert_eq!(jobs.fates(), [Finished; 2]);
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn a_handle_outlives_its_pool_and_keeps_no_task_alive() {
    paused(async {
        let handle = Pool::new(1).try_spawn(async { 7 }).unwrap();
        settle().await;
        assert_eq!(alive_tasks(), 0);
        assert_eq!(handle.await.unwrap(), 7);
    });
}

#[test]
fn a_finished_handle_has_no_hold_on_the_job_of_a_later_one() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let early = pool.try_spawn(async { 0 }).unwrap();
        settle().await;
        let later = pool.try_spawn(jobs.answering(1)).unwrap();
        early.abort();
        drop(early);
        jobs.finish([1]).await;
        assert_eq!(later.await.unwrap(), 1);
    });
}

#[test]
fn a_handle_wakes_only_the_task_that_polled_it_last() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let mut handle = pool.try_spawn(jobs.answering(1)).unwrap();
        let mut first = tokio_test::task::spawn(());
        assert!(first.enter(|cx, _| std::pin::Pin::new(&mut handle).poll(cx)).is_pending());
        let second = suspended(handle);
        jobs.finish([1]).await;
        assert!(second.is_woken() && !first.is_woken());
        assert_eq!((first.waker_ref_count(), second.await.unwrap()), (1, 1));
    });
}

#[test]
fn a_handle_that_has_resolved_keeps_no_waker() {
    paused(async {
        let mut handle = Pool::new(1).try_spawn(async {}).unwrap();
        settle().await;
        let mut task = tokio_test::task::spawn(&mut handle);
        let unused = task.waker_ref_count();
        assert_ready_ok!(task.poll());
        assert_eq!(task.waker_ref_count(), unused);
    });
}

#[test]
fn an_unread_output_whose_destructor_panics_does_not_unwind_out_of_its_handle() {
    paused(async {
        let (report, mut reported) = tokio::sync::mpsc::unbounded_channel();
        let pool = Pool::builder(1).on_panic(move |_| report.send(()).unwrap()).build().unwrap();
        let handle = pool.try_spawn(async { OnDrop::new(|| panic!("boom")) }).unwrap();
        settle().await;
        drop(handle);
        assert_eq!(reported.try_recv(), Ok(()));
    });
}
