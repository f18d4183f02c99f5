//! Jobs that ask their own pool for a slot.

use formic::Pool;
use formic::SubmitError::{Overload, WouldDeadlock};
use futures::{FutureExt, StreamExt, stream};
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
