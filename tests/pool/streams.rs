//! `map`, `map_unordered` and `map_blocking`.

use std::cell::Cell;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use formic::{JobError, Pool, SubmitError};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, poll};
use rand::{Rng, SeedableRng, rngs::StdRng};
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

#[test]
fn no_more_items_than_the_look_ahead_are_pulled_and_not_yet_yielded() {
    paused_each([(1, 4), (3, 1), (50, 4)], async |(lookahead, capacity)| {
        let (pulled, yielded, most) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let items = stream::iter(0..200).inspect(|_| {
            pulled.set(pulled.get() + 1);
            most.set(most.get().max(pulled.get() - yielded.get()));
        });
        let results = Pool::new(capacity).map(items, after_a_second).lookahead(lookahead);
        results.for_each(async |_| yielded.set(yielded.get() + 1)).await;
        assert_eq!((most.get(), yielded.get()), (lookahead, 200));
    });
}

#[test]
fn a_slow_input_and_slow_jobs_overlap() {
    paused_each(BOTH, async |map| {
        let slowly = async |item| (sleep(2 * SECOND).await, item).1;
        let results =
            map.over(&Pool::new(1), stream::iter(0..10).then(slowly), move |n| slowly(n).boxed());
        assert_eq!(timed(results.count()).await, (10, 22 * SECOND));
    });
}

#[test]
fn uneven_jobs_in_order_end_twice_as_soon_as_with_buffered() {
    type Spread = fn(&mut StdRng) -> f64;
    let spreads: [Spread; 3] = [
        |rng| -(1.0 - rng.random::<f64>()).ln(),
        // Log-normal, from a sum that is nearly normal.
        |rng| (rng.random::<[f64; 12]>().iter().sum::<f64>() - 6.0).exp(),
        |rng| if rng.random_ratio(1, 20) { 10.0 } else { 1.0 },
    ];
    paused_each(spreads, async |spread| {
        let mut rng = StdRng::seed_from_u64(1);
        let times = Vec::from_iter((0..4000).map(|_| SECOND.mul_f64(spread(&mut rng) / 10.0)));
        let job = |time| async move { sleep(time).await };
        let (_, ours) = timed(Pool::new(16).map(stream::iter(times.clone()), job).count()).await;
        let (_, theirs) = timed(stream::iter(times).map(job).buffered(16).count()).await;
        println!("{:.2}x", theirs.div_duration_f64(ours));
        assert!(theirs >= 2 * ours, "{ours:?} against {theirs:?}");
    });
}

#[test]
fn a_stream_takes_its_turn_like_any_one_caller() {
    paused_each([false, true], async |in_subpool| {
        let root = Pool::new(16);
        let pool = if in_subpool { root.subpool(999) } else { root.clone() };
        for _ in 0..100 {
            tokio::spawn(pool.map(stream::iter(0..), after_a_second).count());
        }
        let turns = Gauge::default();
        for _ in 0..8 {
            let (pool, turns) = (root.clone(), turns.clone());
            tokio::spawn(async move {
                while pool.run(turns.around(after_a_second(0))).await.is_ok() {}
            });
        }
        sleep(5 * MINUTE).await;
        // A loop is out of the line while it runs, so it gets a little under 1 turn in 108.
        let share = turns.entries() as f64 / root.stats().completed as f64;
        assert!((0.06..0.075).contains(&share), "{share}");
    });
}

#[test]
fn streams_do_not_make_codel_shed_the_requests_beside_them() {
    paused(async {
        let pool = Pool::builder(16).codel(5 * MILLISECOND, 100 * MILLISECOND).build().unwrap();
        for _ in 0..2 {
            let job = async |item: u32| sleep((20 + item % 40) * MILLISECOND).await;
            tokio::spawn(pool.map(stream::iter(0..), job).count());
        }
        for _ in 0..500 {
            tokio::spawn(Way::Run.enter(&pool, async { settle().await }.boxed()));
            sleep(20 * MILLISECOND).await;
        }
        sleep(SECOND).await;
        assert_eq!((pool.stats().rejected, pool.waiting(), pool.running()), (0, 0, 16));
    });
}

#[test]
fn many_waiters_become_queued_jobs_in_their_places_ahead_of_a_large_stream() {
    const WAITERS: usize = 32_000;
    paused(async {
        let (pool, started) = (Pool::builder(1).queue(1).build().unwrap(), Gauge::default());
        let slot = pool.try_reserve().unwrap();
        for _ in 0..WAITERS {
            tokio::spawn(Way::Submit.enter(&pool, started.around(async {}).boxed()));
        }
        settle().await;
        let job = move |_| futures::future::ready(started.clone()).map(|started| started.entries());
        let results = pool.map(stream::iter(0..WAITERS), job).lookahead(WAITERS);
        let consumer = Caller::start(results.try_collect::<Vec<_>>()).await;
        drop(slot);
        assert_eq!(consumer.answer().await.unwrap(), [WAITERS; WAITERS]);
    });
}

#[test]
fn map_blocking_keeps_the_order_and_the_limit_and_yields_panics() {
    threaded(async {
        let (pool, gauge) = (Pool::new(3), Gauge::default());
        let inside = gauge.clone();
        let work = move |item| {
            futures::executor::block_on(inside.around(async { std::thread::yield_now() }));
            assert_ne!(item, 500);
            item
        };
        let results = pool.map_blocking(stream::iter(0..1000), work).lookahead(20);
        let results: Vec<_> = results.map_err(|error| error.index()).collect().await;
        let expected = (0..1000).map(|item| if item == 500 { Err(Some(500)) } else { Ok(item) });
        assert!(results.into_iter().eq(expected) && gauge.peak() <= 3);
        assert_counts!(pool, accepted: 1000, completed: 999, panicked: 1);
    });
}

#[test]
fn a_closure_of_map_blocking_keeps_its_slot_after_the_stream_is_dropped() {
    threaded(async {
        let (pool, meeting) = (Pool::new(1), Arc::new(Barrier::new(2)));
        let theirs = meeting.clone();
        let mut results =
            pool.map_blocking(stream::iter(0..9), move |_| [theirs.wait(), theirs.wait()]);
        assert!(poll!(results.next()).is_pending());
        meeting.wait();
        drop(results);
        assert_counts!(pool, running: 1, accepted: 4, cancelled: 3);
        meeting.wait();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 4, completed: 1, cancelled: 3);
    });
}

#[test]
fn an_endless_map_blocking_leaves_room_for_other_users_of_the_only_blocking_thread() {
    guarded(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.max_blocking_threads(1).enable_time().build().unwrap().block_on(async {
            let pool = Pool::new(1);
            let results = pool.map_blocking(stream::repeat(()), |()| std::thread::yield_now());
            let endless = tokio::spawn(results.lookahead(10_000).count());
            until(|| pool.stats().completed > 100).await;
            tokio::task::spawn_blocking(|| ()).await.unwrap();
            assert!(!endless.is_finished());
        });
    });
}
