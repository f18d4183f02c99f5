//! Streams against their jobs: results, failures, and a consumer that goes away.

use std::future::pending;

use futures_util::{StreamExt, stream};

use super::harness::{Model, Suspended, block_on};
use crate::{Pool, TryError};

#[test]
fn map_yields_in_order_though_the_jobs_end_in_any() {
    Model::of(Pool::builder(2)).runtime_threads(2).preemptions(2).check(|world| {
        let doubled = world.pool.map(stream::iter(1..=3), |n| async move { n * 2 }).lookahead(2);
        let doubled: Vec<_> = world.explore(|| block_on(doubled.map(Result::unwrap).collect()));
        assert_eq!(doubled, [2, 4, 6]);
    });
}

#[test]
fn try_for_each_is_woken_for_more_items_and_for_the_last_result() {
    Model::of(Pool::builder(1)).preemptions(2).check(|world| {
        let job = |_| {
            let job = world.jobs.quick();
            async {
                job.await;
                Ok::<_, ()>(())
            }
        };
        // One more than the look-ahead.
        world.explore(|| block_on(world.pool.try_for_each(0..5, job))).unwrap();
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (5, 1));
    });
}

#[test]
fn no_item_starts_after_a_failure() {
    Model::of(Pool::builder(1)).check(|world| {
        let job = |n| {
            let job = world.jobs.quick();
            async move {
                job.await;
                Err(n)
            }
        };
        let ended = world.explore(|| block_on(world.pool.try_for_each(0..3, job)));
        assert!(matches!(ended, Err(TryError::Failed(0))), "{ended:?}");
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_stream_dropped_as_its_job_gets_a_slot_passes_the_slot_on() {
    Model::of(Pool::builder(1)).check(|world| {
        let permit = world.permit();
        let results = world.pool.map(stream::iter(0..2), |_| world.jobs.after(pending::<()>()));
        let consumer = Suspended::new(results.count());
        let waiter = Suspended::new(world.pool.reserve());
        world.race(move |_| drop(permit), || drop(consumer));
        drop(waiter.output().unwrap());
        assert_eq!(world.pool.stats().cancelled, 2);
    });
}

#[test]
fn map_blocking_gives_every_result_whichever_thread_runs_the_closure() {
    Model::of(Pool::builder(1)).preemptions(2).check(|world| {
        let doubled = world.pool.map_blocking(stream::iter(1..=2), |n| n * 2);
        let doubled: Vec<_> = world.explore(|| block_on(doubled.map(Result::unwrap).collect()));
        assert_eq!(doubled, [2, 4]);
    });
}
