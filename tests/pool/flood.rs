//! What comes straight after a flood of tiny jobs is not stranded.

use std::sync::{Arc, Barrier, mpsc};

use formic::Pool;
use futures::future::join_all;
use tokio::task::coop::unconstrained;

use crate::support::*;

const FLOOD: u64 = 3000;
const ROUNDS: u64 = 3;

/// Runs `sequel` at once after each flood, in the task that flooded. It submits `jobs` of its own.
fn after_floods<F>(jobs: u64, sequel: fn(Pool) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    threaded(async {
        for (capacity, queue) in [(4, 0), (4, 64), (64, 0)] {
            let pool = Pool::builder(capacity).queue(queue).build().unwrap();
            for _ in 0..ROUNDS {
                let flooded = pool.clone();
                // Tokio keeps a task that has spent its budget with its thread, blocked or not.
                let submitter = unconstrained(async move {
                    for _ in 0..FLOOD {
                        flooded.submit(async {}).await.unwrap();
                    }
                    sequel(flooded).await;
                });
                tokio::spawn(submitter).await.unwrap();
                pool.wait_idle().await;
            }
            let all = ROUNDS * (FLOOD + jobs);
            assert_counts!(pool, accepted: all, completed: all);
        }
    });
}

#[test]
fn four_jobs_that_block_for_each_other_finish() {
    after_floods(4, |pool| async move {
        let barrier = Arc::new(Barrier::new(4));
        for _ in 0..4 {
            let barrier = barrier.clone();
            pool.submit(async move { _ = barrier.wait() }).await.unwrap();
        }
    });
}

#[test]
fn a_handle_resolves_while_the_next_job_holds_the_thread() {
    after_floods(2, |pool| async move {
        let (resolved, blocker) = mpsc::channel();
        let first = pool.spawn(async { 7 }).await.unwrap();
        let next = pool.spawn(async move { blocker.recv() }).await.unwrap();
        resolved.send(first.await.unwrap()).unwrap();
        assert_eq!(next.await.unwrap(), Ok(7));
    });
}

#[test]
fn every_waiter_is_served_though_none_brings_a_job() {
    after_floods(1 + 4, |pool| async move {
        pool.with_weight(pool.capacity()).submit(async {}).await.unwrap();
        let permits = join_all([(); 4].map(|()| pool.reserve())).await;
        assert_eq!(pool.running(), 4);
        for permit in permits {
            permit.unwrap().submit(async {}).unwrap();
        }
    });
}
