//! A panic, wherever it happens, costs the pool nothing.

use std::future::pending;
use std::panic::{AssertUnwindSafe, panic_any};
use std::sync::mpsc::{self, Receiver};

use formic::Pool;
use futures::FutureExt;

use crate::support::*;

/// A pool of one slot and a queue of one, and the messages that reach its `on_panic`.
fn reporting_pool() -> (Pool, Receiver<&'static str>) {
    let (report, reports) = mpsc::channel();
    let builder = Pool::builder(1).queue(1).on_panic(move |payload| {
        report.send(*payload.downcast().unwrap()).unwrap();
    });
    (builder.build().unwrap(), reports)
}

fn bomb() -> OnDrop {
    OnDrop::new(|| panic!("bomb"))
}

async fn assert_nothing_lost(pool: &Pool) {
    settle().await;
    let stats = pool.stats();
    let ended = stats.completed + stats.panicked + stats.cancelled;
    assert_eq!((stats.accepted, stats.workers), (ended, 1));
    assert_full_capacity(pool).await;
}

#[test]
fn on_panic_gets_each_panic_that_no_handle_receives() {
    paused_each([Way::Submit, Way::Spawn, Way::Invoke], async |way| {
        let (pool, reports) = reporting_pool();
        for _ in 0..3 {
            way.enter(&pool, boom().boxed()).await.unwrap();
        }
        pool.wait_idle().await;
        assert_eq!(Vec::from_iter(reports.try_iter()), ["boom"; 3]);
        assert_counts!(pool, accepted: 3, panicked: 3);
        assert_nothing_lost(&pool).await;
    });
}

#[test]
fn a_panic_that_a_handle_receives_is_not_reported_again() {
    paused(async {
        let (pool, reports) = reporting_pool();
        let error = pool.try_spawn(boom::<()>()).unwrap().await.unwrap_err();
        assert!(error.is_panic());
        drop(error);
        assert_nothing_lost(&pool).await;
        assert_eq!(reports.try_iter().count(), 0);
    });
}

#[test]
fn a_panic_left_unread_in_a_handle_or_a_group_reaches_on_panic() {
    paused(async {
        let (pool, reports) = reporting_pool();
        let handle = pool.try_spawn(boom::<()>()).unwrap();
        let mut group = pool.group::<()>();
        group.spawn(boom()).await.unwrap();
        settle().await;
        drop(handle);
        assert_eq!(Vec::from_iter(reports.try_iter()), ["boom"]);
        drop(group);
        assert_eq!(Vec::from_iter(reports.try_iter()), ["boom"]);
    });
}

#[test]
fn a_panic_reaches_on_panic_when_try_for_each_is_dropped_before_it_returns() {
    paused(async {
        let (pool, reports) = reporting_pool();
        pool.tune(2).unwrap();
        let each = |panics| async move {
            if panics { boom::<Result<(), ()>>().await } else { pending().await }
        };
        let call = suspended(pool.try_for_each([true, false], each));
        settle().await;
        assert!(call.is_woken());
        assert_eq!(reports.try_iter().count(), 0);
        drop(call);
        assert_eq!(Vec::from_iter(reports.try_iter()), ["boom"]);
    });
}

#[test]
fn the_worker_itself_survives_a_panic() {
    paused(async {
        let pool = Pool::new(1);
        let worker = async || pool.spawn(async { tokio::task::id() }).await.unwrap().await;
        let before = worker().await.unwrap();
        pool.submit(boom()).await.unwrap();
        assert_eq!(worker().await.unwrap(), before);
    });
}

#[test]
fn a_panic_in_the_drop_of_a_finished_job() {
    paused_each([Way::Submit, Way::Spawn, Way::Invoke], async |way| {
        let (pool, reports) = reporting_pool();
        way.enter(&pool, bomb().in_ready_job()).await.unwrap();
        assert_nothing_lost(&pool).await;
        assert_eq!(Vec::from_iter(reports.try_iter()), ["bomb"]);
    });
}

#[test]
fn a_panic_in_the_drop_of_an_aborted_job_running_or_queued() {
    paused(async {
        let (pool, reports) = reporting_pool();
        pool.try_submit(bomb().in_endless_job()).unwrap();
        pool.try_submit(bomb().in_endless_job()).unwrap();
        settle().await;
        pool.abort_all();
        assert_nothing_lost(&pool).await;
        assert_eq!(Vec::from_iter(reports.try_iter()), ["bomb"; 2]);
    });
}

#[test]
fn a_handle_resolves_though_its_job_panics_in_drop() {
    paused(async {
        let (pool, _reports) = reporting_pool();
        let running = pool.try_spawn(bomb().in_endless_job()).unwrap();
        let queued = pool.try_spawn(bomb().in_endless_job()).unwrap();
        settle().await;
        for handle in [queued, running] {
            handle.abort();
            assert!(handle.await.is_err());
        }
        assert_nothing_lost(&pool).await;
    });
}

#[test]
fn a_panic_in_the_drop_of_an_output_that_nobody_wants() {
    paused(async {
        let (pool, reports) = reporting_pool();
        drop(pool.try_spawn(async { bomb() }).unwrap());
        assert_nothing_lost(&pool).await;
        assert_eq!(Vec::from_iter(reports.try_iter()), ["bomb"]);
    });
}

#[test]
fn a_panic_in_on_panic() {
    paused(async {
        let builder = Pool::builder(1).on_panic(|_| panic_any(bomb()));
        let pool = builder.build().unwrap();
        pool.submit(boom()).await.unwrap();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 1, panicked: 1);
        assert_nothing_lost(&pool).await;
    });
}

#[test]
fn a_panic_in_the_drop_of_a_payload() {
    paused_each([Way::Submit, Way::Spawn], async |way| {
        for builder in [Pool::builder(1), Pool::builder(1).on_panic(drop)] {
            let pool = builder.build().unwrap();
            let job = async { panic_any(bomb()) };
            way.enter(&pool, job.boxed()).await.unwrap();
            pool.wait_idle().await;
            assert_counts!(pool, accepted: 1, panicked: 1);
            assert_nothing_lost(&pool).await;
        }
    });
}

#[test]
fn a_panic_in_run_unwinds_into_the_caller_and_frees_the_slot() {
    paused(async {
        let (pool, reports) = reporting_pool();
        let unwound = AssertUnwindSafe(pool.run(boom::<()>())).catch_unwind();
        assert_eq!(unwound.await.unwrap_err().downcast_ref(), Some(&"boom"));
        assert_eq!(reports.try_iter().count(), 0);
        assert_counts!(pool, accepted: 1, panicked: 1);
    });
}

#[test]
fn a_panic_in_a_subscriber() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).on_panic(drop).build().unwrap();
        crate::support::trace::PANICS_ON_TRACE.set(true);
        for _ in 0..2 {
            way.call(&pool, Box::pin(async {})).await;
        }
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}
