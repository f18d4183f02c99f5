//! The guarantees, with real threads contending.

use std::sync::Arc;

use formic::{Pool, SubmitError};
use futures::FutureExt;
use tokio::sync::Barrier;
use tokio::task::{JoinSet, yield_now};

use crate::support::*;

#[test]
fn submitters_that_start_together_never_pass_the_limit() {
    for (capacity, queue) in [(1, 0), (1, 3), (3, 0)] {
        threaded(async {
            let pool = Pool::builder(capacity).queue(queue).build().unwrap();
            let (gauge, start) = (Gauge::default(), Arc::new(Barrier::new(64)));
            let mut submitters = JoinSet::new();
            for way in Way::ALL.into_iter().cycle().take(64) {
                let (pool, gauge, start) = (pool.clone(), gauge.clone(), start.clone());
                submitters.spawn(async move {
                    start.wait().await;
                    for _ in 0..10 {
                        let job = gauge.around(yield_now()).boxed();
                        way.enter(&pool, job).await.unwrap();
                    }
                });
            }
            submitters.join_all().await;
            pool.wait_idle().await;
            assert!(gauge.peak() <= capacity, "{}", gauge.peak());
            assert_eq!(gauge.entries(), 640);
            assert_counts!(pool, accepted: 640, completed: 640);
        });
    }
}

#[test]
fn a_submit_racing_release_is_refused_or_finished_before_the_drain_returns() {
    threaded(async {
        for round in 0..40 {
            let pool = Pool::builder(3).queue(round % 2).build().unwrap();
            let gauge = Gauge::default();
            let mut submitters = JoinSet::new();
            for _ in 0..4 {
                let (pool, gauge) = (pool.clone(), gauge.clone());
                submitters.spawn(async move {
                    let mut accepted = 0;
                    loop {
                        match pool.submit(gauge.around(async {})).await {
                            Ok(()) => accepted += 1,
                            Err(refusal) => return (accepted, refusal),
                        }
                    }
                });
            }
            until(|| gauge.entries() >= round).await;
            pool.release_timeout(MINUTE).await.unwrap();
            let ran = gauge.entries() as u64;

            let (accepted, refusals): (Vec<u64>, Vec<_>) =
                submitters.join_all().await.into_iter().unzip();
            assert_eq!(refusals, [SubmitError::Closed; 4]);
            assert_eq!(accepted.iter().sum::<u64>(), ran);
            assert_counts!(pool, accepted: ran, completed: ran, rejected: 4);
            until(|| alive_tasks() == 0).await;
        }
    });
}

#[test]
fn the_slot_is_free_when_a_handle_resolves() {
    threaded(async {
        let pool = Pool::new(1);
        for _ in 0..300 {
            pool.try_spawn(async {}).unwrap().await.unwrap();
        }
        assert_counts!(pool, accepted: 300, completed: 300);
    });
}

#[test]
fn an_abort_racing_completion_never_touches_the_next_job() {
    threaded(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let mut cancelled = 0;
        for _ in 0..200 {
            let target = pool.try_spawn(yield_now()).unwrap();
            let next = pool.try_spawn(yield_now()).unwrap();
            target.abort();
            cancelled += u64::from(target.await.is_err());
            next.await.unwrap();
        }
        assert_counts!(pool, accepted: 400, completed: 400 - cancelled, cancelled: cancelled);
    });
}
