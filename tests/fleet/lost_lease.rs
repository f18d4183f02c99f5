//! Nothing starts past a lease's deadline, and nothing is refused for it.

use std::pin::pin;
use std::time::Duration;

use formic::{Fleet, Pool, SubmitError};
use futures::poll;
use tokio::sync::oneshot;

use crate::support::relay::Relay;
use crate::support::{HUNG, Limit, RedisServer, SHORT_LEASE, soon, until};

/// A subpool of limit 2 that reaches its store through a relay.
pub async fn behind_relay(parent: &Pool) -> (Pool, Relay, RedisServer) {
    let server = RedisServer::start();
    let relay = Relay::start(server.port, Duration::ZERO);
    let limit = Limit::on(Fleet::builder(&relay.url()).lease(SHORT_LEASE), &server, 2).await;
    (limit.join_under(parent).await, relay, server)
}

/// Cuts the relay, and waits for the deadline. A slot must be free until then.
async fn lose_lease(pool: &Pool, relay: &Relay) {
    until(|| pool.free() > 0).await;
    relay.set_cut(true);
    until(|| pool.free() == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_deadline_holds_while_the_leases_task_cannot_run() {
    let (pool, _relay, _server) = behind_relay(&Pool::new(8)).await;
    until(|| pool.free() == 2).await;
    // This blocks the runtime's only thread for the 70% of the lease.
    std::thread::sleep(SHORT_LEASE * 7 / 10);
    assert_eq!(pool.try_reserve().unwrap_err(), SubmitError::Overload);
    assert_eq!(soon(pool.run(async {})).await, Ok(()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiter_that_has_yet_to_learn_of_its_slot_waits_again() {
    let parent = Pool::builder(8).queue(1).build().unwrap();
    let (pool, relay, _server) = behind_relay(&parent).await;
    let held = soon(pool.with_weight(2).reserve()).await.unwrap();
    pool.try_submit(async { unreachable!() }).unwrap();
    let (mut run, mut submit) = (pin!(pool.run(async {})), pin!(pool.submit(async {})));
    assert!(poll!(&mut run).is_pending() && poll!(&mut submit).is_pending());
    pool.cancel_queued();
    drop(held);
    until(|| pool.running() == 2).await;

    relay.set_cut(true);
    until(|| pool.waiting() == 2).await;
    assert!(poll!(&mut run).is_pending());
    // The queue has space for it.
    assert_eq!(soon(submit).await, Ok(()));
    assert_eq!((parent.running(), pool.stats().queued), (0, 1));

    relay.set_cut(false);
    assert_eq!(soon(run).await, Ok(()));
    soon(pool.wait_idle()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_in_the_parents_line_does_not_start() {
    let parent = Pool::builder(1).queue(1).build().unwrap();
    let (pool, relay, _server) = behind_relay(&parent).await;
    let full = parent.reserve().await.unwrap();
    let job = pool.try_spawn(async {}).unwrap();
    lose_lease(&pool, &relay).await;

    drop(full);
    assert_eq!((parent.running(), pool.stats().queued), (0, 1));
    relay.set_cut(false);
    soon(job).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_gets_its_slot_back_only_under_a_lease() {
    let (pool, relay, _server) = behind_relay(&Pool::new(8)).await;
    until(|| pool.free() == 2).await;
    let (resume, paused) = oneshot::channel();
    let mut job = pin!(pool.run(formic::without_slot(paused)));
    assert!(poll!(&mut job).is_pending());
    lose_lease(&pool, &relay).await;

    resume.send(()).unwrap();
    assert!(poll!(&mut job).is_pending());
    assert_eq!(pool.running(), 0);
    relay.set_cut(false);
    assert_eq!(soon(job).await, Ok(Ok(())));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn running_work_goes_on_and_may_wait_for_its_own_pool() {
    let (pool, relay, _server) = behind_relay(&Pool::new(8)).await;
    let job = pool.run(async {
        lose_lease(&pool, &relay).await;
        let mut nested = pin!(pool.run(async {}));
        assert!(poll!(&mut nested).is_pending() && poll!(&mut nested).is_pending());
        relay.set_cut(false);
        nested.await
    });
    assert_eq!(soon(job).await, Ok(Ok(())));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_drain_succeeds_without_the_store() {
    let (pool, relay, _server) = behind_relay(&Pool::new(8)).await;
    relay.set_cut(true);
    for timeout in [Duration::ZERO, HUNG * 2] {
        assert_eq!(soon(pool.release_timeout(timeout)).await, Ok(()));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_subpool_is_closed_with_the_runtime_that_held_its_lease() {
    let [first, second] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    let parent = Pool::builder(8).queue(2).build().unwrap();
    let (pool, _relay, _server) = first.block_on(behind_relay(&parent));
    let _held = second.block_on(pool.with_weight(2).reserve()).unwrap();
    let queued = [&first, &second].map(|it| it.block_on(pool.spawn(async {})).unwrap());
    drop(first);
    assert_eq!(pool.try_reserve().unwrap_err(), SubmitError::Closed);
    for job in queued {
        assert!(second.block_on(soon(job)).unwrap_err().is_cancelled());
    }

    pool.reboot();
    assert_eq!(pool.try_reserve().unwrap_err(), SubmitError::Closed);
}
