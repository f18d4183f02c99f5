//! Every way into a pool, and every option, on a fleet's subpool.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use formic::{Builder, Permit, Pool, Priority, SubmitError};
use futures::{StreamExt, TryStreamExt, poll, stream};
use tokio::sync::{Barrier, mpsc};
use tokio::task::JoinSet;

use crate::support::{HUNG, LONG_LEASE, Limit, RedisServer, soon, until};

/// A subpool that has no slot, because another process uses them all.
pub struct Starved {
    pub pool: Pool,
    pub other: Pool,
    pub held: Option<Permit>,
    _server: RedisServer,
}

impl Starved {
    pub async fn new(limit: usize, parent: Builder) -> Self {
        let server = RedisServer::start();
        let shared = Limit::new(&server, LONG_LEASE, limit).await;
        let other = shared.join().await;
        let held = Some(other.with_weight(limit).reserve().await.unwrap());
        let pool = shared.join_under(&parent.build().unwrap()).await;
        Self { pool, other, held, _server: server }
    }

    /// Checks that `work` waits for the other process, and then ends.
    pub async fn run<F: Future>(&mut self, work: F) -> F::Output {
        let mut work = std::pin::pin!(work);
        assert!(poll!(&mut work).is_pending());
        assert_eq!(self.pool.running(), 0);
        self.held = None;
        let output = soon(work).await;
        self.held = Some(soon(self.other.with_weight(usize::MAX).reserve()).await.unwrap());
        output
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_call_that_waits_gets_its_slot_from_the_other_process() {
    let mut starved = Starved::new(2, Pool::builder(8)).await;
    let (pool, (sender, mut ran)) = (starved.pool.clone(), mpsc::unbounded_channel());
    let report = move |name| {
        sender.send(name).unwrap();
        ready(())
    };

    assert_eq!(starved.run(pool.run(async { 1 })).await, Ok(1));
    starved.run(async { drop(pool.reserve().await.unwrap()) }).await;
    assert_eq!(starved.run(pool.spawn(async { 2 })).await.unwrap().await.unwrap(), 2);
    assert_eq!(starved.run(pool.spawn_blocking(|| 3)).await.unwrap().await.unwrap(), 3);
    let mut group = pool.group();
    starved.run(group.spawn(async { 4 })).await.unwrap();
    assert_eq!(group.join_next().await.unwrap().unwrap(), 4);

    let with_fn = pool.with_fn(report.clone());
    starved.run(with_fn.invoke("invoke")).await.unwrap();
    let job = |name| {
        let report = report.clone();
        async move { report(name).await }
    };
    starved.run(pool.submit(job("submit"))).await.unwrap();
    let (from_thread, job) = (pool.clone(), job("blocking_submit"));
    let thread = tokio::task::spawn_blocking(move || from_thread.blocking_submit(job));
    starved.run(thread).await.unwrap().unwrap();
    let ran = [ran.recv().await, ran.recv().await, ran.recv().await];
    assert_eq!(ran, ["invoke", "submit", "blocking_submit"].map(Some));

    let (items, all) = (|| stream::iter(0..20), Vec::from_iter(0..20));
    let mapped: Result<Vec<_>, _> = starved.run(pool.map(items(), ready).try_collect()).await;
    assert_eq!(mapped.unwrap(), all);
    let mapped: Result<Vec<_>, _> =
        starved.run(pool.map_blocking(items(), |n| n).try_collect()).await;
    assert_eq!(mapped.unwrap(), all);
    assert_eq!(starved.run(pool.map_unordered(items(), ready).count()).await, 20);
    starved.run(pool.try_for_each(0..20, async |_| Ok::<_, Infallible>(()))).await.unwrap();
    assert_eq!(pool.stats().completed, 88);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_call_that_never_waits_is_refused_and_then_admitted() {
    let mut starved = Starved::new(2, Pool::builder(8)).await;
    let pool = starved.pool.clone();
    let calls: [&dyn Fn() -> Result<(), SubmitError>; 5] = [
        &|| pool.try_submit(async {}),
        &|| pool.try_reserve().map(drop),
        &|| pool.try_spawn(async {}).map(drop),
        &|| pool.group().try_spawn(async {}),
        &|| pool.with_fn(ready).try_invoke(()).map_err(|error| error.reason()),
    ];
    for call in calls {
        assert_eq!(call(), Err(SubmitError::Overload));
        starved.run(until(|| call().is_ok())).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_pools_own_bounds_apply() {
    let brief = Duration::from_millis(20);
    for (parent, reason) in [
        (Pool::builder(8).max_wait(brief), SubmitError::Timeout),
        (Pool::builder(8).max_wait(Duration::ZERO), SubmitError::Timeout),
        (Pool::builder(8).codel(brief, brief), SubmitError::Overload),
        (Pool::builder(8).max_waiting(0), SubmitError::Overload),
        (Pool::builder(8).nonblocking(true), SubmitError::Overload),
    ] {
        let mut starved = Starved::new(2, parent).await;
        let pool = starved.pool.clone();
        assert_eq!(soon(pool.run(async {})).await, Err(reason));
        // The other process stays busy, so a slot comes only if being refused counts as demand.
        let busy =
            |other: Pool| async move { while other.run(tokio::task::yield_now()).await.is_ok() {} };
        let _busy: JoinSet<_> = (0..4).map(|_| busy(starved.other.clone())).collect();
        until(|| starved.other.waiting() == 4).await;
        starved.held = None;
        soon(async {
            while pool.run(async {}).await.is_err() {
                tokio::task::yield_now().await;
            }
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn queued_jobs_start_by_priority() {
    let mut starved = Starved::new(1, Pool::builder(8).queue(3)).await;
    let (pool, order) = (starved.pool.clone(), Arc::new(Mutex::new(Vec::new())));
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let order = order.clone();
        let job = async move { order.lock().unwrap().push(priority) };
        pool.with_priority(priority).try_submit(job).unwrap();
    }
    assert_eq!(pool.try_submit(async {}), Err(SubmitError::Overload));
    starved.run(pool.wait_idle()).await;
    assert_eq!(*order.lock().unwrap(), [Priority::High, Priority::Normal, Priority::Low]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_streams_items_are_demand() {
    let mut starved = Starved::new(6, Pool::builder(8)).await;
    let (pool, all_six) = (starved.pool.clone(), Arc::new(Barrier::new(6)));
    let jobs = pool.map(stream::repeat(all_six).take(12), async |all_six| all_six.wait().await);
    assert_eq!(starved.run(jobs.count()).await, 12);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_weight_is_clamped_to_the_limit_and_not_to_the_grant() {
    let mut starved = Starved::new(6, Pool::builder(8)).await;
    let pool = starved.pool.clone();
    for (weight, slots) in [(4, 4), (100, 6)] {
        let running = starved.run(pool.with_weight(weight).run(async { pool.running() })).await;
        assert_eq!(running, Ok(slots));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn callers_that_wait_for_a_key_or_a_pause_are_no_demand() {
    let mut starved = Starved::new(6, Pool::builder(8).queue(100)).await;
    let (pool, other) = (starved.pool.clone(), starved.other.clone());
    let keys = pool.keyed(1);
    for key in [1, 2].repeat(10) {
        keys.get(key).try_submit(std::future::pending()).unwrap();
    }
    starved.held = None;
    until(|| pool.running() == 2).await;
    let mut rest = Vec::new();
    for _ in 0..4 {
        rest.push(soon(other.reserve()).await.unwrap());
    }

    pool.pause();
    pool.abort_all();
    (0..10).for_each(|_| pool.try_submit(async {}).unwrap());
    rest.push(soon(other.with_weight(2).reserve()).await.unwrap());
    assert_eq!((pool.running(), pool.stats().queued), (0, 10));

    drop(rest);
    pool.resume();
    pool.release_timeout(HUNG).await.unwrap();
    assert_eq!(pool.stats().completed, 10);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_that_wait_for_the_parent_go_to_another_process() {
    let server = RedisServer::start();
    let (limit, parent) = (Limit::new(&server, LONG_LEASE, 4).await, Pool::new(4));
    let (pool, full) = (limit.join_under(&parent).await, parent.with_weight(4).reserve().await);
    let mut waiters = Box::pin(futures::future::join_all((0..4).map(|_| pool.run(async {}))));
    assert!(poll!(&mut waiters).is_pending());
    assert_eq!(pool.running(), 4);

    let _half = soon(limit.join().await.with_weight(2).reserve()).await.unwrap();
    assert_eq!(pool.running(), 2);
    drop(full);
    assert_eq!(soon(waiters).await, [Ok(()); 4]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_that_wait_for_a_paused_parent_are_no_demand() {
    let server = RedisServer::start();
    let (limit, parent) = (Limit::new(&server, LONG_LEASE, 4).await, Pool::new(4));
    let (pool, full) = (limit.join_under(&parent).await, parent.with_weight(4).reserve().await);
    let mut waiters = Box::pin(futures::future::join_all((0..4).map(|_| pool.run(async {}))));
    assert!(poll!(&mut waiters).is_pending());
    parent.pause();

    let other = limit.join().await;
    let all = soon(futures::future::join_all((0..4).map(|_| other.reserve()))).await;
    drop((all, full));
    parent.resume();
    assert_eq!(soon(waiters).await, [Ok(()); 4]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_without_its_slot_lends_it_to_another_process() {
    let mut starved = Starved::new(1, Pool::builder(8)).await;
    let (pool, other) = (starved.pool.clone(), starved.other.clone());
    let job = pool.run(async {
        formic::without_slot(other.run(async { assert_eq!(pool.running(), 0) })).await.unwrap();
        (pool.running(), other.free())
    });
    assert_eq!(starved.run(job).await, Ok((1, 0)));
}
