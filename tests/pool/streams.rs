//! `map` and `map_unordered`.

use std::time::Duration;

use formic::{JobError, Pool, SubmitError};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, poll};
use tokio::time::sleep;

use crate::support::{Fate::*, *};

type Results = BoxStream<'static, Result<usize, JobError>>;

#[derive(Clone, Copy, Debug)]
enum Map {
    Ordered,
    Unordered,
}

const BOTH: [Map; 2] = [Map::Ordered, Map::Unordered];

impl Map {
    fn over(
        self,
        pool: &Pool,
        input: impl Stream<Item = usize> + Send + 'static,
        job: impl FnMut(usize) -> Job<usize> + Send + 'static,
    ) -> Results {
        match self {
            Self::Ordered => pool.map(input, job).boxed(),
            Self::Unordered => pool.map_unordered(input, job).boxed(),
        }
    }

    /// A stream of `count` held jobs, which has been polled once.
    async fn started(self, count: usize, pool: &Pool, jobs: &Jobs) -> Results {
        let jobs = jobs.clone();
        let mut results = self.over(pool, stream::iter(0..count), move |id| jobs.answering(id));
        assert!(poll!(results.next()).is_pending());
        settle().await;
        results
    }
}

fn after_a_second(item: usize) -> Job<usize> {
    Box::pin(async move {
        sleep(SECOND).await;
        item
    })
}

async fn sorted(results: Results) -> Vec<usize> {
    let mut outputs: Vec<_> = results.try_collect().await.unwrap();
    outputs.sort_unstable();
    outputs
}

#[test]
fn map_keeps_input_order_and_map_unordered_completion_order() {
    for (map, order) in [(Map::Ordered, [0, 1, 2]), (Map::Unordered, [2, 0, 1])] {
        paused(async {
            let (pool, jobs) = (Pool::new(3), Jobs::default());
            let results = map.started(3, &pool, &jobs).await;
            for id in [2, 0, 1] {
                jobs.finish([id]).await;
            }
            assert_eq!(results.try_collect::<Vec<_>>().await.unwrap(), order);
            assert_counts!(pool, accepted: 3, completed: 3);
        });
    }
}

#[test]
fn jobs_use_the_whole_capacity_and_no_more() {
    paused_each(BOTH, async |map| {
        let results = map.over(&Pool::new(4), stream::iter(0..20), after_a_second);
        let expected = (Vec::from_iter(0..20), 5 * SECOND);
        assert_eq!(timed(sorted(results)).await, expected);
    });
}

#[test]
fn an_empty_input_ends_at_once_even_on_a_full_pool() {
    paused_each(BOTH, async |map| {
        let pool = Pool::new(1);
        let _slot = pool.try_reserve().unwrap();
        let results = map.over(&pool, stream::empty(), after_a_second);
        assert_eq!(timed(results.count()).await, (0, Duration::ZERO));
    });
}

#[test]
fn a_stream_waiting_for_input_holds_no_slot_and_still_yields() {
    paused_each(BOTH, async |map| {
        let pool = Pool::new(2);
        let (feed, input) = futures::channel::mpsc::unbounded();
        let mut results = map.over(&pool, input, after_a_second);
        feed.unbounded_send(7).unwrap();
        assert_eq!(results.next().await.unwrap().unwrap(), 7);
        let rest = Caller::start(sorted(results)).await;
        assert_counts!(pool, accepted: 1, completed: 1);

        feed.unbounded_send(8).unwrap();
        sleep(2 * SECOND).await;
        drop(feed);
        assert_eq!(rest.answer().await, [8]);
    });
}

#[test]
fn pulled_items_start_and_finish_while_the_consumer_is_busy() {
    paused_each(BOTH, async |map| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let slots = [(); 2].map(|()| pool.try_reserve().unwrap());
        let _unpolled = map.started(100, &pool, &jobs).await;
        assert_counts!(pool, running: 2, queued: 8, accepted: 10);

        drop(slots);
        jobs.finish(0..8).await;
        assert_eq!(jobs.fates(), [Finished; 8]);
        assert_counts!(pool, accepted: 10, completed: 10);
    });
}

#[test]
fn pulled_items_do_not_use_up_the_queue() {
    paused_each(BOTH, async |map| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let _results = map.started(9, &pool, &Jobs::default()).await;
        assert_eq!(pool.try_submit(async {}), Ok(()));
        assert_eq!(pool.try_submit(async {}), Err(SubmitError::Overload));
        assert_counts!(pool, running: 1, queued: 5, accepted: 6, rejected: 1);
    });
}

#[test]
fn a_consumer_can_use_the_pool_in_its_loop_at_capacity_one() {
    paused_each(BOTH, async |map| {
        let pool = Pool::new(1);
        let results = map.over(&pool, stream::iter(0..10), after_a_second);
        let doubled = results.then(|item| pool.run(async { 2 * item.unwrap() }));
        let outputs: Vec<_> = doubled.try_collect().await.unwrap();
        assert_eq!(outputs, Vec::from_iter((0..20).step_by(2)));
    });
}

#[test]
fn a_stuck_first_job_stops_map_from_reading_far_ahead() {
    paused(async {
        let pool = Pool::new(4);
        let job = |item| match item {
            0 => std::future::pending().boxed(),
            _ => std::future::ready(item).boxed(),
        };
        let results = Map::Ordered.over(&pool, stream::iter(0..10_000), job);
        let consumer = Caller::start(results.count()).await;
        assert!(consumer.is_waiting().await);
        let pulled = pool.stats().accepted;
        assert_eq!(pulled, 16);
    });
}

#[test]
fn the_window_is_finite_on_an_unbounded_pool() {
    paused_each(BOTH, async |map| {
        let pool = Pool::unbounded();
        let results = map.over(&pool, stream::iter(0..), after_a_second);
        let _consumer = Caller::start(results.count()).await;
        assert_counts!(pool, running: 4096, accepted: 4096);
    });
}

#[test]
fn the_window_follows_tune() {
    paused_each(BOTH, async |map| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let results = map.started(9, &pool, &jobs).await;
        let _consumer = Caller::start(results.count()).await;
        pool.tune(3).unwrap();
        jobs.finish([0]).await;
        assert_eq!(jobs.running(), [1, 2, 3]);
    });
}

#[test]
fn streams_wait_whatever_the_bounds_on_waiting_say() {
    paused_each(BOTH, async |map| {
        for builder in [
            Pool::builder(1).nonblocking(true),
            Pool::builder(1).max_waiting(0),
            Pool::builder(1).max_wait(MILLISECOND),
            Pool::builder(1).codel(MILLISECOND, 10 * MILLISECOND),
        ] {
            let pool = builder.build().unwrap();
            pool.submit(sleep(MINUTE)).await.unwrap();
            let results = map.over(&pool, stream::iter(0..3), after_a_second);
            assert_eq!(sorted(results).await, [0, 1, 2]);
            assert_counts!(pool, accepted: 4, completed: 4);
        }
    });
}

#[test]
fn a_panic_is_one_item_with_its_position() {
    paused_each(BOTH, async |map| {
        let job = |item| match item {
            11 => boom().boxed(),
            _ => after_a_second(item),
        };
        let results = map.over(&Pool::new(1), stream::iter(10..13), job);
        let results: Vec<_> = results.map_err(|e| (e.is_panic(), e.index())).collect().await;
        assert_eq!(results, [Ok(10), Err((true, Some(1))), Ok(12)]);
    });
}

#[test]
fn on_release_the_pulled_items_come_first_then_one_refusal() {
    paused_each(BOTH, async |map| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let results = map.started(100, &pool, &jobs).await;
        let consumer = Caller::start(results.collect::<Vec<_>>()).await;
        pool.release();
        for id in 0..8 {
            jobs.finish([id]).await;
        }

        let mut results = consumer.answer().await;
        let last = results.pop().unwrap().unwrap_err();
        assert_eq!((last.refusal(), last.index()), (Some(SubmitError::Closed), Some(8)));
        assert_eq!((last.is_panic(), last.is_cancelled()), (false, false));
        assert_eq!(Vec::from_iter(results.into_iter().map(Result::unwrap)), Vec::from_iter(0..8));
        assert_counts!(pool, accepted: 8, completed: 8, rejected: 1);
    });
}

#[test]
fn a_stream_goes_on_after_the_pools_abort_all() {
    paused_each(BOTH, async |map| {
        let pool = Pool::new(1);
        let results = map.over(&pool, stream::iter(0..5), after_a_second);
        let results = results.map_err(|error| (error.is_cancelled(), error.index()));
        let consumer = Caller::start(results.collect::<Vec<_>>()).await;
        pool.abort_all();
        sleep(SECOND).await;
        let mut results = consumer.answer().await;
        results.sort();
        let cancelled = |index| Err((true, Some(index)));
        assert_eq!(results, [Ok(4), cancelled(0), cancelled(1), cancelled(2), cancelled(3)]);
    });
}

#[test]
fn dropping_a_stream_aborts_its_running_and_queued_jobs() {
    paused_each(BOTH, async |map| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let _slot = pool.try_reserve().unwrap();
        drop(map.started(100, &pool, &jobs).await);
        settle().await;
        assert_eq!(jobs.fates(), [[Interrupted].as_slice(), &[Discarded; 7]].concat());
        assert_counts!(pool, running: 1, accepted: 9, cancelled: 8);
    });
}
