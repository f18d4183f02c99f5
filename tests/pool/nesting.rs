//! Jobs that ask their own pool for a slot.

use formic::SubmitError::{Overload, WouldDeadlock};
use formic::{JobError, Permit, Pool, Priority, without_slot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::support::*;

/// Starts a job on `outer` that does `first` and then enters `inner`. Gives the inner answer.
async fn nest(ways: (Way, Way), outer: &Pool, first: Job, inner: &Pool) -> Caller<Admission> {
    let (report, answer) = oneshot::channel();
    let nested = ways.1.enter(inner, async {}.boxed());
    let job = async move {
        first.await;
        report.send(nested.await).ok();
    };
    ways.0.call(outer, job.boxed()).await;
    Caller::start(answer.map(Result::unwrap)).await
}

async fn submit_inside(outer: &Pool, inner: &Pool) -> Caller<Admission> {
    nest((Way::Submit, Way::Submit), outer, async {}.boxed(), inner).await
}

#[test]
fn the_only_job_cannot_wait_for_its_own_slot() {
    for outer in Way::ALL {
        paused_each(Way::ALL.map(|inner| (outer, inner)), async |ways| {
            let pool = Pool::new(1);
            let nested = nest(ways, &pool, settle().boxed(), &pool).await;
            assert_eq!(nested.answer().await, Err(WouldDeadlock));
            assert_counts!(pool, accepted: 1, completed: 1, rejected: 1);
        });
    }
}

#[test]
fn only_the_last_job_to_wait_is_refused_and_that_frees_the_others() {
    paused_each([Way::Submit, Way::Run], async |way| {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        for round in [0, 3] {
            let mut nested = Vec::new();
            for id in round..round + 3 {
                nested.push(nest((way, way), &pool, jobs.held(id), &pool).await);
            }
            jobs.finish(round..round + 2).await;
            assert_eq!(pool.waiting(), 2);
            jobs.finish([round + 2]).await;
            for (caller, expected) in nested.into_iter().zip([Ok(()), Ok(()), Err(WouldDeadlock)]) {
                assert_eq!(caller.answer().await, expected);
            }
        }
        assert_counts!(pool, accepted: 10, completed: 10, rejected: 2);
    });
}

#[test]
fn a_job_may_wait_while_another_slot_can_still_come_free() {
    paused(async {
        let pool = Pool::new(2);
        let permit = pool.try_reserve().unwrap();
        let nested = submit_inside(&pool, &pool).await;
        assert!(nested.is_waiting().await);
        drop(permit);
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn a_job_that_gave_up_waiting_no_longer_counts_as_stuck() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let (own, afterwards) = (pool.clone(), jobs.held(0));
        let gives_up = async move {
            drop(suspended(own.reserve()));
            afterwards.await;
        };
        let ways = (Way::Submit, Way::Submit);
        let nested = nest(ways, &pool, jobs.held(1), &pool).await;
        Way::Submit.call(&pool, gives_up.boxed()).await;
        jobs.finish([1]).await;
        assert!(nested.is_waiting().await);
        jobs.finish([0]).await;
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn a_job_that_waits_twice_at_once_is_still_one_job() {
    paused(async {
        let pool = Pool::new(2);
        pool.submit(sleep(SECOND)).await.unwrap();
        let both = async { tokio::join!(pool.submit(async {}), pool.submit(async {})) };
        assert_eq!(pool.run(both).await, Ok((Ok(()), Ok(()))));
    });
}

#[test]
fn a_caller_beside_a_run_in_the_same_task_is_not_inside_it() {
    paused(async {
        let pool = Pool::new(1);
        let both = tokio::join!(pool.run(sleep(SECOND)), pool.run(async {}));
        assert_eq!(both, (Ok(()), Ok(())));
    });
}

#[test]
fn a_job_may_wait_for_another_pool() {
    paused(async {
        let other = Pool::new(1);
        let slot = other.try_reserve().unwrap();
        let nested = submit_inside(&Pool::new(1), &other).await;
        assert!(nested.is_waiting().await);
        drop(slot);
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn nesting_is_seen_through_a_run_on_another_pool() {
    paused(async {
        let (pool, other) = (Pool::new(1), Pool::new(1));
        let nested = pool.run(other.run(pool.run(async {})));
        assert_eq!(nested.await, Ok(Ok(Err(WouldDeadlock))));
    });
}

#[test]
fn a_call_that_does_not_wait_is_an_ordinary_overload() {
    paused(async {
        let pool = Pool::new(1);
        let nested = pool.run(async { pool.try_submit(async {}) });
        assert_eq!(nested.await, Ok(Err(Overload)));
    });
}

#[test]
fn nesting_is_detected_at_each_level() {
    paused(async {
        let (wide, narrow) = (Pool::new(9), Pool::new(1));
        let (subpool, keyed) = (wide.subpool(1), wide.keyed(1));
        for (case, outer, inner) in [
            ("same subpool", subpool.clone(), subpool.clone()),
            ("same key", keyed.get(0), keyed.get(0)),
            ("subpool, then its child", subpool.clone(), subpool.subpool(5)),
            ("child, then its subpool", subpool.subpool(5), subpool.clone()),
            ("parent, then subpool", narrow.clone(), narrow.subpool(5)),
            ("subpool, then parent", narrow.subpool(5), narrow.clone()),
            ("siblings", narrow.subpool(5), narrow.subpool(5)),
            ("a job of full weight", wide.with_weight(9), wide.clone()),
        ] {
            println!("case {case}");
            let nested = submit_inside(&outer, &inner).await;
            assert_eq!(nested.answer().await, Err(WouldDeadlock));
            assert_eq!((outer.running(), inner.running(), inner.waiting()), (0, 0, 0));
        }
    });
}

#[test]
fn a_job_may_wait_for_a_key_that_it_does_not_hold() {
    paused(async {
        let keyed = Pool::new(9).keyed(1);
        let slot = keyed.get("b").try_reserve().unwrap();
        let nested = submit_inside(&keyed.get("a"), &keyed.get("b")).await;
        assert!(nested.is_waiting().await);
        drop(slot);
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn recursive_work_runs_through_an_unbounded_queue() {
    fn branch(pool: Pool, depth: u32) -> Job {
        Box::pin(async move {
            for _ in 0..if depth == 0 { 0 } else { 2 } {
                pool.submit(branch(pool.clone(), depth - 1)).await.unwrap();
            }
        })
    }
    paused_each([1, 3], async |capacity| {
        let pool = Pool::builder(capacity).queue(usize::MAX).build().unwrap();
        pool.submit(branch(pool.clone(), 7)).await.unwrap();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 255, completed: 255);
    });
}

#[test]
fn a_deadlock_that_tuning_down_creates_is_broken() {
    paused(async {
        let pool = Pool::new(2);
        let permit = pool.try_reserve().unwrap();
        let nested = submit_inside(&pool, &pool).await;
        pool.tune(1).unwrap();
        drop(permit);
        assert_eq!(nested.answer().await, Err(WouldDeadlock));
    });
}

#[test]
fn a_job_cannot_wait_for_more_slots_than_it_leaves() {
    paused_each([(2, Ok(())), (3, Err(WouldDeadlock))], async |(weight, answer)| {
        let pool = Pool::new(3);
        let permit = pool.try_reserve().unwrap();
        let nested = submit_inside(&pool, &pool.with_weight(weight)).await;
        drop(permit);
        assert_eq!(nested.answer().await, answer);
    });
}

#[test]
fn a_stream_in_a_job_is_refused_behind_a_waiter_that_needs_the_jobs_slot() {
    paused(async {
        let pool = Pool::new(2);
        let (open, gate) = oneshot::channel::<()>();
        let mut results = pool.map(stream::iter([()]), |()| async {}).boxed();
        let job = pool.try_spawn(gate.then(async move |_| results.next().await)).unwrap();
        let heavy = Way::Reserve.call(&pool.with_weight(2), async {}.boxed()).await;
        drop(open);
        let first = job.await.unwrap().unwrap();
        assert_eq!(first.unwrap_err().refusal(), Some(WouldDeadlock));
        assert_eq!(heavy.answer().await, Ok(()));
    });
}

#[test]
fn a_job_that_waits_for_a_paused_pool_with_a_slot_free_is_not_stuck() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let nested = nest((Way::Submit, Way::Submit), &pool, jobs.held(0), &pool).await;
        pool.pause();
        jobs.finish([0]).await;
        assert!(nested.is_waiting().await);
        pool.resume();
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn a_job_that_finds_the_queue_full_behind_its_own_slot_is_refused() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let twice = async { [pool.submit(async {}).await, pool.submit(async {}).await] };
        assert_eq!(pool.run(twice).await, Ok([Ok(()), Err(WouldDeadlock)]));
    });
}

#[test]
fn a_waiter_that_outlives_the_job_that_made_it_blocks_no_slot() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let mut orphan = pool.reserve().boxed();
        pool.run(async { drop(suspended(&mut orphan)) }).await.unwrap();
        let permit = orphan.await.unwrap();
        jobs.finish([0]).await;

        let nested = submit_inside(&pool, &pool).await;
        drop(permit);
        assert_eq!(nested.answer().await, Ok(()));
    });
}

#[test]
fn a_job_is_stuck_until_the_last_of_its_waits_ends() {
    paused_each([(1, false), (2, true)], async |(given_up, other_waits)| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let other = nest((Way::Submit, Way::Submit), &pool, jobs.held(0), &pool).await;
        let mut job = suspended(pool.run(async {
            let mut waits = vec![suspended(pool.reserve()), suspended(pool.reserve())];
            waits.drain(..given_up);
            std::future::pending::<()>().await;
        }));
        jobs.finish([0]).await;
        assert_eq!(other.is_waiting().await, other_waits);
        assert!(job.poll().is_pending());
    });
}

#[test]
fn a_waiter_that_outlives_the_job_that_made_it_is_not_taken_for_stuck() {
    paused(async {
        let pool = Pool::new(2);
        let (permit, heavy) = (pool.try_reserve().unwrap(), pool.with_weight(2));
        let mut orphan = heavy.reserve().boxed();
        pool.run(async { drop(suspended(&mut orphan)) }).await.unwrap();
        drop(permit);
        assert!(orphan.await.is_ok());
    });
}

/// Maps one item. Gives the refusal, if any.
fn map_one(pool: &Pool) -> Job<Option<formic::SubmitError>> {
    let mut results = pool.map(stream::iter([()]), |()| async {}).boxed();
    Box::pin(async move { results.next().await.unwrap().err()?.refusal() })
}

#[test]
fn a_stream_in_a_job_is_refused_only_when_every_other_job_is_stuck() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let streams = [0, 1].map(|id| {
            let stream = map_one(&pool);
            pool.try_spawn(jobs.held(id).then(|()| stream)).unwrap()
        });
        jobs.finish([0]).await;
        jobs.finish([1]).await;
        let [first, second] = streams;
        assert_eq!((first.await.unwrap(), second.await.unwrap()), (None, Some(WouldDeadlock)));
    });
}

#[test]
fn a_stream_in_the_only_job_may_wait_for_a_paused_pool() {
    paused_each([false, true], async |in_subpool| {
        let pool = Pool::new(2);
        let inner = if in_subpool { pool.subpool(1) } else { pool.with_weight(2) };
        let job = pool.try_spawn(map_one(&inner)).unwrap();
        inner.pause();
        assert!(Caller::start(job).await.is_waiting().await);
    });
}

/// Walks a tree with a `map` at each node. Gives the number of nodes, or the first refusal.
fn walk(
    pool: Pool,
    (depth, fan_out): (u32, usize),
    holds_slot: bool,
) -> Job<Result<usize, JobError>> {
    Box::pin(async move {
        let children = stream::iter(0..if depth == 0 { 0 } else { fan_out });
        let sizes = pool.map(children, |_| walk(pool.clone(), (depth - 1, fan_out), holds_slot));
        let size = sizes.try_fold(1, |sum, size| std::future::ready(size.map(|size| sum + size)));
        if holds_slot { size.await } else { without_slot(size).await }
    })
}

#[test]
fn nested_streams_are_refused_with_a_hint_and_complete_without_their_slots() {
    paused_each(
        [(2, (3, 1), 4), (64, (4, 4), 341), (1, (4, 4), 341)],
        async |(slots, tree, nodes)| {
            for pool in
                [Pool::new(slots), Pool::new(999).subpool(slots), Pool::new(slots).subpool(999)]
            {
                let error = walk(pool.clone(), tree, true).await.unwrap_err();
                assert_eq!(error.refusal(), Some(WouldDeadlock));
                assert!(error.to_string().contains("without_slot"), "{error}");
                pool.wait_idle().await;
                assert_eq!(walk(pool.clone(), tree, false).await.unwrap(), nodes);
            }
        },
    );
}

#[test]
fn nested_streams_that_fit_are_never_refused() {
    threaded(async {
        for _ in 0..50 {
            // One slot more than there are nodes that have children.
            assert_eq!(walk(Pool::new(3 + 9 + 1), (3, 3), true).await.unwrap(), 40);
        }
    });
}

#[test]
fn a_stream_is_refused_however_the_last_free_slot_goes() {
    type Trap = fn(&Pool, Permit) -> Option<Job<Admission>>;
    let traps: [Trap; 3] = [
        |pool, _permit| pool.tune(1).ok().and(None),
        |pool, permit| {
            let nested = Way::Run.enter(&pool.with_weight(2), async {}.boxed());
            Some(permit.spawn(nested).unwrap().map(Result::unwrap).boxed())
        },
        |pool, _permit| {
            let heavy = pool.with_weight(2).with_priority(Priority::High);
            Some(suspended(Way::Run.enter(&heavy, async {}.boxed())).boxed())
        },
    ];
    paused_each(traps.into_iter().enumerate(), async |(number, trap)| {
        let pool = Pool::new(2);
        let permit = pool.try_reserve().unwrap();
        let job = Caller::start(pool.try_spawn(map_one(&pool)).unwrap()).await;
        assert!(job.is_waiting().await);
        let other = trap(&pool, permit).map(tokio::spawn);
        // The newest of the calls that are stuck is the one to be refused.
        let refusals =
            if number == 1 { (None, Some(WouldDeadlock)) } else { (Some(WouldDeadlock), None) };
        let own = job.answer().await.unwrap();
        assert_eq!((own, other.and_then(|other| other.now_or_never()?.unwrap().err())), refusals);
    });
}

#[test]
fn a_stream_is_refused_when_an_adaptive_capacity_falls_under_its_consumers() {
    paused(async {
        let pool = Pool::builder(8).adaptive(1..=8).build().unwrap();
        let consumer = |_| {
            let results = pool.map(stream::iter(0..100), async |_| sleep(2 * SECOND).await);
            results.filter_map(async |result| result.err()?.refusal()).collect::<Vec<_>>()
        };
        let refusals: Vec<_> = pool.map(stream::iter(0..4), consumer).try_concat().await.unwrap();
        assert!(!refusals.is_empty() && refusals.iter().all(|reason| *reason == WouldDeadlock));
    });
}

#[test]
fn a_refused_stream_yields_its_results_so_far_and_then_one_refusal() {
    paused_each([false, true], async |ordered| {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let (items, maker) = (stream::iter(0..), jobs.clone());
        let job = move |id| maker.answering(id);
        let results = if ordered { pool.map(items, job) } else { pool.map_unordered(items, job) };
        let results = results.map_err(|error| (error.refusal(), error.index())).collect::<Vec<_>>();
        let consumer = pool.try_spawn(results).unwrap();
        settle().await;
        jobs.finish([0]).await;
        pool.tune(1).unwrap();
        jobs.finish([1]).await;
        assert_eq!(consumer.await.unwrap(), [Ok(0), Ok(1), Err((Some(WouldDeadlock), Some(2)))]);
        assert_eq!((jobs.started(), pool.stats().rejected), (vec![0, 1], 1));
    });
}

#[test]
fn a_stream_is_refused_when_its_job_can_never_have_its_slot_back() {
    paused(async {
        let pool = Pool::new(2);
        let results =
            pool.map(stream::iter([SECOND]), async |time| without_slot(sleep(time)).await);
        let consumer = pool.try_spawn(results.collect::<Vec<_>>()).unwrap();
        settle().await;
        pool.tune(1).unwrap();
        let (results, took) = timed(consumer).await;
        let refusals = results.unwrap().into_iter().map(|result| result.unwrap_err().refusal());
        assert_eq!(
            (Vec::from_iter(refusals), took),
            (vec![Some(WouldDeadlock)], SECOND - MILLISECOND)
        );
    });
}

#[test]
fn jobs_of_two_subpools_that_await_each_others_are_refused_once_nothing_else_runs() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (a, b, ways) = (root.subpool(1), root.subpool(1), (Way::Submit, Way::Run));
        let first = nest(ways, &a, jobs.held(0), &b).await;
        let second = nest(ways, &b, jobs.held(1), &a).await;
        jobs.hold(&root, [2]).await;
        for id in 0..3 {
            jobs.finish([id]).await;
        }
        assert_eq!((first.answer().await, second.answer().await), (Ok(()), Err(WouldDeadlock)));
    });
}

#[test]
fn work_is_stuck_while_work_inside_it_waits_to_have_its_slot_back() {
    paused(async {
        let pool = Pool::new(2);
        let first = pool.run(pool.run(without_slot(sleep(SECOND))));
        let second = settle().then(|()| pool.run(pool.run(async {})));
        assert_eq!(tokio::join!(first, second), (Ok(Ok(())), Ok(Err(WouldDeadlock))));
    });
}

#[test]
fn a_wait_that_a_job_takes_over_is_that_jobs() {
    paused(async {
        let pool = Pool::new(1);
        let mut waiter = pool.reserve().boxed();
        let permit = pool.try_reserve().unwrap();
        let (send, receive) = oneshot::channel::<BoxFuture<_>>();
        let mut job = pool.run(async { receive.await.unwrap().await }).boxed();
        drop((suspended(&mut job), suspended(&mut waiter), permit));
        assert!(send.send(waiter).is_ok());
        assert_eq!(job.await.unwrap().err(), Some(WouldDeadlock));
    });
}

#[test]
fn deadlocks_that_one_change_brings_about_in_many_keys_are_all_broken() {
    const KEYS: usize = 1000;
    paused(async {
        let pool = Pool::unbounded();
        let keyed = pool.keyed(1);
        for key in (0..KEYS).map(|key| keyed.get(key)) {
            let own = key.clone();
            key.try_submit(async move { _ = own.reserve().await }).unwrap();
        }
        pool.pause();
        settle().await;
        assert_eq!(pool.waiting(), KEYS);
        pool.resume();
        pool.wait_idle().await;
        assert_eq!(pool.stats().rejected, KEYS as u64);
    });
}

#[test]
fn a_refused_stream_that_waits_for_its_jobs_to_be_dropped_gets_no_other_refused() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let mut first = suspended(pool.run(jobs.held(0).then(|()| map_one(&pool))));
        let second = suspended(pool.run(map_one(&pool)));
        jobs.finish([0]).await;
        // The second poll sees the refusal, and no worker has dropped the cancelled job yet.
        assert!(first.poll().is_pending() && first.poll().is_pending());
        assert_eq!((first.await, second.await), (Ok(Some(WouldDeadlock)), Ok(None)));
    });
}

/// A `run` inside another, whose inner one does `wait` without its slot.
fn run_in_run(outer: &Pool, inner: &Pool, wait: Job) -> Job<Admission> {
    let (outer, inner) = (outer.clone(), inner.clone());
    Box::pin(async move { outer.run(inner.run(without_slot(wait))).await? })
}

#[test]
fn a_job_whose_inner_run_wants_its_slot_back_counts_as_waiting() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let returning = Caller::start(run_in_run(&pool, &pool, jobs.held(0))).await;
        let nested = nest((Way::Submit, Way::Submit), &pool, jobs.held(1), &pool).await;
        jobs.finish([0]).await;
        jobs.finish([1]).await;
        assert_eq!((nested.answer().await, returning.answer().await), (Err(WouldDeadlock), Ok(())));
    });
}

#[test]
fn an_inner_run_gets_its_slot_back_though_the_capacity_has_fallen_to_that_of_the_outer() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let returning = Caller::start(run_in_run(&pool, &pool, jobs.held(0))).await;
        pool.tune(1).unwrap();
        jobs.finish([0]).await;
        assert_eq!(returning.answer().await, Ok(()));
    });
}

#[test]
fn a_stream_is_refused_if_its_job_awaits_the_consumers_slot_without_one_of_its_own() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let (inner, wait) = (pool.clone(), jobs.held(0));
        let item = formic::without_slot(async move { wait.then(|()| inner.run(async {})).await });
        let mut results = pool.map(stream::iter([item]), |item| item).boxed();
        let consumer =
            Caller::start(pool.try_spawn(async move { results.next().await }).unwrap()).await;
        pool.tune(1).unwrap();
        jobs.finish([0]).await;
        let first = consumer.answer().await.unwrap().unwrap();
        assert_eq!(first.unwrap_err().refusal(), Some(WouldDeadlock));
    });
}

#[test]
fn an_inner_run_passes_no_limit_but_the_one_that_has_fallen_to_get_its_slot_back() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let subpool = pool.subpool(2);
        let returning = Caller::start(run_in_run(&subpool, &subpool, jobs.held(0))).await;
        let permit = pool.try_reserve().unwrap();
        subpool.tune(1).unwrap();
        jobs.finish([0]).await;
        assert!(returning.is_waiting().await);
        drop(permit);
        assert_eq!(returning.answer().await, Ok(()));
    });
}

#[test]
fn a_paused_subpool_hides_no_deadlock_that_it_has_no_part_in() {
    paused(async {
        let pool = Pool::new(1);
        let bystander = pool.subpool(1);
        bystander.pause();
        assert_eq!(submit_inside(&pool, &pool).await.answer().await, Err(WouldDeadlock));
    });
}

#[test]
fn a_job_that_has_had_a_result_of_its_stream_no_longer_counts_as_stuck() {
    paused(async {
        let pool = Pool::new(2);
        let mut results = pool.map(stream::iter([()]), |()| async {}).boxed();
        let consumer = async move {
            results.next().await;
            sleep(SECOND).await;
        };
        pool.submit(consumer).await.unwrap();
        settle().await;
        assert_eq!(pool.run(pool.run(async {})).await, Ok(Ok(())));
    });
}

#[test]
fn a_job_that_has_dropped_its_stream_no_longer_counts_as_stuck() {
    paused(async {
        let pool = Pool::new(2);
        let (slot, inner) = (pool.try_reserve().unwrap(), pool.clone());
        let consumer = async move {
            drop(suspended(map_one(&inner)));
            sleep(SECOND).await;
        };
        pool.submit(consumer).await.unwrap();
        settle().await;
        drop(slot);
        assert_eq!(pool.run(pool.run(async {})).await, Ok(Ok(())));
    });
}

#[test]
fn a_stream_that_has_lost_an_item_to_cancel_queued_is_still_refused() {
    paused(async {
        let pool = Pool::new(2);
        let slot = pool.try_reserve().unwrap();
        let results = pool.map(stream::iter(0..2), |_| async {}).lookahead(1);
        let refusals = results.map(|result| result.unwrap_err().refusal());
        let consumer = Caller::start(pool.try_spawn(refusals.collect::<Vec<_>>()).unwrap()).await;
        assert_eq!(pool.cancel_queued(), 1);
        settle().await;
        pool.tune(1).unwrap();
        drop(slot);
        assert_eq!(consumer.answer().await.unwrap(), [None, Some(WouldDeadlock)]);
    });
}

/// Starts a job on `outer` that awaits a stream of `inner`, whose one item spends a minute without
/// its slot. Gives the stream's refusal, if any.
async fn consume_absent_item(outer: &Pool, inner: &Pool) -> Job<Option<formic::SubmitError>> {
    let mut results = inner.map(stream::iter([MINUTE]), |time| without_slot(sleep(time))).boxed();
    let consumer = outer.try_spawn(async move { results.next().await.unwrap().err()?.refusal() });
    settle().await;
    consumer.unwrap().map(Result::unwrap).boxed()
}

#[test]
fn nobody_is_refused_while_work_without_its_slot_can_still_end_and_free_the_others() {
    paused_each([false, true], async |one_waits_without_its_slot| {
        let root = Pool::new(3);
        let subpool = root.subpool(1);
        let consumer = consume_absent_item(&subpool, &root).await;
        let absent = one_waits_without_its_slot
            .then(|| suspended(root.run(without_slot(subpool.run(async {})))));
        let nested = submit_inside(&root, &subpool).await;
        assert!(nested.is_waiting().await);
        drop(absent);
        assert_eq!((consumer.await, nested.answer().await), (None, Ok(())));
    });
}

#[test]
fn a_stream_is_refused_before_an_inner_run_is_let_over_the_limit() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let returning = Caller::start(run_in_run(&pool, &pool, jobs.held(0))).await;
        let consumer = consume_absent_item(&pool, &pool).await;
        pool.tune(2).unwrap();
        jobs.finish([0]).await;
        assert_eq!((consumer.await, returning.answer().await), (Some(WouldDeadlock), Ok(())));
    });
}

#[test]
fn an_inner_run_that_fits_passes_one_that_does_not_before_a_stream_is_refused() {
    paused(async {
        let (pool, jobs) = (Pool::new(5), Jobs::default());
        let heavy = Caller::start(run_in_run(&pool, &pool.with_weight(3), jobs.held(0))).await;
        let light = Caller::start(run_in_run(&pool, &pool, jobs.held(1))).await;
        let consumer = consume_absent_item(&pool, &pool).await;
        jobs.finish([0]).await;
        assert!(heavy.is_waiting().await);
        jobs.finish([1]).await;
        assert_eq!((light.answer().await, heavy.answer().await), (Ok(()), Ok(())));
        assert_eq!(consumer.await, None);
    });
}

#[test]
fn a_stream_may_wait_for_an_item_that_awaits_another_subpool_without_its_slot() {
    paused(async {
        let root = Pool::new(9);
        let (own, other) = (root.subpool(2), root.subpool(1));
        let slot = other.try_reserve().unwrap();
        let item = without_slot(Way::Run.enter(&other, async {}.boxed()));
        let results = own.map(stream::iter([item]), |item| item).try_collect::<Vec<_>>();
        let consumer = Caller::start(own.try_spawn(results).unwrap()).await;
        drop(slot);
        assert_eq!(consumer.answer().await.unwrap().unwrap(), [Ok(())]);
    });
}

#[test]
fn work_outside_a_subpool_that_awaits_it_without_a_slot_gets_no_stream_refused() {
    paused(async {
        let root = Pool::new(9);
        let subpool = root.subpool(2);
        let inner = subpool.subpool(1);
        let consumer = consume_absent_item(&inner, &subpool).await;
        let outsider = suspended(root.run(without_slot(inner.run(async {}))));
        // Any change has the subpool looked at again.
        subpool.tune(3).unwrap();
        assert_eq!(tokio::join!(consumer, outsider), (None, Ok(Ok(()))));
    });
}

#[test]
fn an_ordered_stream_counts_as_waiting_again_once_its_cancelled_item_is_dropped() {
    paused(async {
        let pool = Pool::new(2);
        let (input, items) = futures::channel::mpsc::unbounded();
        let mut results = pool.map(items, |time| without_slot(sleep(time))).boxed();
        input.unbounded_send(SECOND).unwrap();
        let mut consumer = suspended(pool.run(results.next()));
        settle().await;
        let slot = pool.try_reserve().unwrap();
        input.unbounded_send(SECOND).unwrap();
        assert!(consumer.poll().is_pending());
        assert_eq!(pool.cancel_queued(), 1);
        assert!(consumer.poll().is_pending());
        settle().await;
        assert!(consumer.is_woken() && consumer.poll().is_pending());

        pool.tune(1).unwrap();
        drop(slot);
        assert!(consumer.await.unwrap().unwrap().is_err());
    });
}

#[test]
fn inner_runs_that_two_fallen_limits_hold_up_do_not_displace_each_other_for_ever() {
    paused(async {
        let (root, jobs) = (Pool::new(3), Jobs::default());
        let middle = root.subpool(2);
        let leaf = middle.subpool(1);
        let first = Caller::start(run_in_run(&middle, &leaf, jobs.held(0))).await;
        let second = Caller::start(run_in_run(&root, &leaf, jobs.held(1))).await;
        middle.tune(1).unwrap();
        root.tune(2).unwrap();
        jobs.finish([0]).await;
        jobs.finish([1]).await;
        assert_eq!((first.answer().await, second.answer().await), (Ok(()), Ok(())));
    });
}

#[test]
fn a_deadlock_of_two_subpools_is_seen_if_an_inner_run_wants_its_slot_back_in_it() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (left, right) = (root.subpool(1), root.subpool(1));
        let returning = Caller::start(run_in_run(&left, &right, jobs.held(0))).await;
        let nested = submit_inside(&right, &left).await;
        jobs.finish([0]).await;
        assert_eq!((nested.answer().await, returning.answer().await), (Err(WouldDeadlock), Ok(())));
    });
}

#[test]
fn a_deadlock_of_two_subpools_is_seen_if_a_streams_item_wants_its_slot_back_in_it() {
    paused(async {
        let root = Pool::new(9);
        let (left, right) = (root.subpool(1), root.subpool(1));
        let consumer = consume_absent_item(&left, &right).await;
        let nested = submit_inside(&right, &left).await;
        assert!(nested.is_waiting().await);
        assert_eq!((consumer.await, nested.answer().await), (None, Err(WouldDeadlock)));
    });
}

#[test]
fn a_deadlock_of_two_subpools_is_seen_through_work_in_between_that_has_given_up_its_slot() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (left, right) = (root.subpool(1), root.subpool(1));
        let (outer, inner, wait) = (left.clone(), right.clone(), without_slot(jobs.held(0)));
        let work = async move { outer.run(root.run(without_slot(inner.run(wait)))).await?? };
        let returning = Caller::start(work).await;
        let nested = submit_inside(&right, &left).await;
        jobs.finish([0]).await;
        assert_eq!((nested.answer().await, returning.answer().await), (Err(WouldDeadlock), Ok(())));
    });
}

#[test]
fn a_deadlock_of_returns_alone_is_seen_once_the_last_other_work_ends() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (left, right) = (root.subpool(2), root.subpool(2));
        let first = Caller::start(run_in_run(&left, &right, jobs.held(0))).await;
        let second = Caller::start(run_in_run(&right, &left, jobs.held(1))).await;
        let bystander = root.try_reserve().unwrap();
        left.tune(1).unwrap();
        right.tune(1).unwrap();
        jobs.finish([0, 1]).await;
        assert!(first.is_waiting().await && second.is_waiting().await);
        drop(bystander);
        assert_eq!((first.answer().await, second.answer().await), (Ok(()), Ok(())));
    });
}

#[test]
fn a_newcomer_does_not_wait_behind_a_deadlock_that_absent_work_has_hidden() {
    paused(async {
        let (root, jobs) = (Pool::new(2), Jobs::default());
        let (left, right) = (root.subpool(1), root.subpool(1));
        let _absent = suspended(root.run(without_slot(jobs.held(9))));
        let first = nest((Way::Run, Way::Run), &left, jobs.held(0), &right).await;
        let second = nest((Way::Run, Way::Run), &right, jobs.held(1), &left).await;
        jobs.finish([0]).await;
        jobs.finish([1]).await;
        assert_eq!(root.run(async {}).await, Ok(()));
        assert_eq!((first.answer().await, second.answer().await), (Ok(()), Err(WouldDeadlock)));
    });
}

#[test]
fn a_wait_that_began_elsewhere_counts_once_it_is_polled_inside_without_slot() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (left, right) = (root.subpool(1), root.subpool(1));
        let first = nest((Way::Run, Way::Run), &left, jobs.held(0), &right).await;
        let second = nest((Way::Run, Way::Run), &right, jobs.held(1), &left).await;
        let mut wait = left.run(async {}).boxed();
        drop(suspended(&mut wait));
        let absent = suspended(root.run(without_slot(wait)));
        jobs.finish([0]).await;
        jobs.finish([1]).await;
        assert_eq!((second.answer().await, first.answer().await), (Err(WouldDeadlock), Ok(())));
        assert_eq!(absent.await, Ok(Ok(())));
    });
}

#[test]
fn a_return_that_waits_for_work_that_can_end_is_no_deadlock() {
    paused(async {
        let (root, jobs) = (Pool::new(9), Jobs::default());
        let (left, right) = (root.subpool(1), root.subpool(1));
        let (outer, inner, wait) = (left.clone(), right.clone(), without_slot(jobs.held(0)));
        let middle = root.clone();
        let work = async move { outer.run(middle.run(without_slot(inner.run(wait)))).await?? };
        let returning = Caller::start(work).await;
        jobs.hold(&right, [1]).await;
        let behind = submit_inside(&root, &left).await;
        jobs.finish([0]).await;
        assert!(returning.is_waiting().await && behind.is_waiting().await);
        jobs.finish([1]).await;
        assert_eq!((returning.answer().await, behind.answer().await), (Ok(()), Ok(())));
    });
}
