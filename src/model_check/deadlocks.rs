//! The refusal that breaks a deadlock, against results and slots that make it needless.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::{StreamExt, stream};

use super::harness::{Barrier, Model, Suspended, block_on};
use crate::{JobError, Pool, SubmitError};

/// What a stream of `items` quick jobs yields: a result, or its refusal.
async fn consume(pool: &Pool, items: usize) -> Vec<Result<usize, Option<SubmitError>>> {
    let results = pool.map(stream::iter(0..items), |n| async move { n });
    results.map(|result| result.map_err(|error: JobError| error.refusal())).collect().await
}

const REFUSED: Result<usize, Option<SubmitError>> = Err(Some(SubmitError::WouldDeadlock));

#[test]
fn of_two_nested_waits_exactly_one_is_refused() {
    Model::of(Pool::builder(2)).runtime_threads(0).check(|world| {
        let both_inside = Barrier::new(2);
        let nest = move |pool: &Pool| {
            let outer = async {
                both_inside.wait();
                pool.run(async {}).await
            };
            block_on(pool.run(outer)).unwrap()
        };
        let theirs = nest.clone();
        let (there, here) = world.race(move |world| theirs(&world.pool), || nest(&world.pool));
        assert_ne!(there, here);
        assert_eq!(there.and(here), Err(SubmitError::WouldDeadlock));
    });
}

#[test]
fn of_two_nested_streams_exactly_one_is_refused() {
    Model::of(Pool::builder(2)).preemptions(2).check(|world| {
        world.warm_up();
        let both_inside = Barrier::new(2);
        let nest = move |pool: &Pool| {
            let outer = async {
                both_inside.wait();
                consume(pool, 1).await
            };
            block_on(pool.run(outer)).unwrap()
        };
        let theirs = nest.clone();
        let (there, here) = world.race(move |world| theirs(&world.pool), || nest(&world.pool));
        let both = [there, here].concat();
        assert!(both == [Ok(0), REFUSED] || both == [REFUSED, Ok(0)], "{both:?}");
    });
}

#[test]
fn a_nested_stream_with_a_slot_to_spare_is_never_refused() {
    Model::of(Pool::builder(2)).check(|world| {
        let results = world.explore(|| block_on(world.pool.run(consume(&world.pool, 2))));
        assert_eq!(results.unwrap(), [Ok(0), Ok(1)]);
    });
}

#[test]
fn a_result_that_races_the_refusal_is_yielded_before_it() {
    Model::of(Pool::builder(2)).preemptions(2).check(|world| {
        let ((), results) = world.race(
            |world| world.pool.tune(1).unwrap(),
            || block_on(world.pool.run(consume(&world.pool, 2))).unwrap(),
        );
        let allowed: [&[_]; 3] = [&[REFUSED], &[Ok(0), REFUSED], &[Ok(0), Ok(1)]];
        assert!(allowed.contains(&&results[..]), "{results:?}");
        let stats = world.pool.stats();
        assert_eq!(stats.rejected, u64::from(results.contains(&REFUSED)));
        assert_eq!(stats.completed, 1 + results.iter().flatten().count() as u64);
    });
}

#[test]
fn a_consumer_whose_result_has_come_no_longer_counts_as_waiting() {
    Model::of(Pool::builder(2)).check(|world| {
        let (pool, (hold, job)) = (&world.pool, world.jobs.held());
        let consumer = Suspended::new(pool.run(pool.map(stream::iter([job]), |job| job).count()));
        let nested = world.explore(|| {
            drop(hold);
            // It gets the slot of the stream's job, and then needs the consumer's.
            let mut nested = Box::pin(pool.run(pool.run(async {})));
            block_on(poll_fn(|cx| {
                assert!(nested.as_mut().poll(cx).is_pending(), "it was refused");
                if pool.stats().accepted == 3 { Poll::Ready(()) } else { Poll::Pending }
            }));
            nested
        });
        assert_eq!(consumer.output(), Ok(1));
        assert_eq!(block_on(nested), Ok(Ok(())));
    });
}
