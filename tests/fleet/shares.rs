//! Slots move to where they are wanted. With the long lease, only hints can have moved them.

use std::time::Instant;

use formic::{Fleet, Pool, SubmitError};

use crate::support::partner::{Partner, load};
use crate::support::{HUNG, LONG_LEASE, Limit, NAME, RedisServer, SHORT_LEASE};
use crate::support::{granted, processes, soon, until};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn busy_processes_share_what_a_quiet_one_leaves() {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let limit = Limit::new(&server, LONG_LEASE, 12).await;
    let pools = [limit.join().await, limit.join().await, limit.join().await];
    let _first = load(&pools[0], partner.port(), 0, 20);
    until(|| partner.seen().serving[0] == 12).await;

    let second = load(&pools[1], partner.port(), 1, 20);
    let _quiet = load(&pools[2], partner.port(), 2, 2);
    until(|| partner.seen().serving[..3] == [5, 5, 2]).await;

    pools[1].release();
    second.join_all().await;
    until(|| partner.seen().serving[..3] == [10, 0, 2]).await;
    assert_eq!(partner.seen().peak, 12);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn jobs_make_no_calls_to_the_store() {
    let server = RedisServer::start();
    let pool = Limit::new(&server, LONG_LEASE, 4).await.join().await;
    let calls = || server.cost_of(&["evalsha", "eval"]).0;
    let before = calls();
    for _ in 0..5000 {
        pool.submit(tokio::task::yield_now()).await.unwrap();
    }
    pool.wait_idle().await;
    assert_eq!((pool.stats().completed, calls()), (5000, before));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn idle_processes_hold_spare_slots_and_give_them_up() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 10).await;
    let (one, other) = (limit.join().await, limit.join().await);
    until(|| (one.free(), other.free()) == (5, 5)).await;

    let _all = soon(one.with_weight(10).reserve()).await.unwrap();
    assert_eq!(other.try_reserve().unwrap_err(), SubmitError::Overload);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn callers_that_never_wait_get_a_share() {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let limit = Limit::new(&server, LONG_LEASE, 8).await;
    let (busy, impatient) = (limit.join().await, limit.join().await);
    let _load = load(&busy, partner.port(), 0, 20);
    until(|| busy.running() == 8).await;

    let mut permits = Vec::new();
    until(|| {
        permits.extend(impatient.with_weight(2).try_reserve());
        permits.len() == 2
    })
    .await;
    until(|| busy.running() == 4).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn more_processes_than_slots_all_move() {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let limit = Limit::new(&server, LONG_LEASE, 2).await;
    let mut loads = Vec::new();
    for process in 0..6 {
        loads.push(load(&limit.join().await, partner.port(), process, 3));
    }
    until(|| partner.seen().served[..6].iter().all(|&served| served > 15)).await;
    assert_eq!(partner.seen().peak, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_lowest_declared_limit_holds_unless_one_is_stored() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 50).await;
    let pool = limit.join().await;
    let lower = limit.fleet.subpool(&Pool::unbounded(), NAME, 20).await.unwrap();
    let have = |all| [pool.capacity(), lower.capacity(), pool.free() + lower.free()] == [all; 3];
    until(|| have(20)).await;

    for (stored, expected) in [(Some(70), 70), (Some(4), 4), (None, 20)] {
        limit.fleet.set_limit(NAME, stored).await.unwrap();
        until(|| [pool.capacity(), lower.capacity()] == [expected; 2]).await;
        drop(soon(pool.with_weight(expected).reserve()).await.unwrap());
        assert!(pool.free() + lower.free() <= expected);
    }

    drop(lower);
    until(|| pool.capacity() == 50).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_drain_hands_the_slots_back_and_a_reboot_asks_again() {
    let server = RedisServer::start();
    let (limit, root) = (Limit::new(&server, LONG_LEASE, 4).await, Pool::unbounded());
    let pool = limit.join_under(&root).await;
    for drained in [&pool, &root] {
        pool.submit(tokio::task::yield_now()).await.unwrap();
        drained.release_timeout(HUNG).await.unwrap();
        assert_eq!((processes(&server), pool.free()), (0, 0));

        drained.reboot();
        soon(pool.run(async { assert_eq!(granted(&pool), 4) })).await.unwrap();
    }

    pool.submit(std::future::pending()).await.unwrap();
    drop(pool);
    root.shutdown(std::time::Duration::ZERO).await.unwrap_err();
    assert_eq!(processes(&server), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_slots_go_back_once_the_last_handle_and_its_work_are_gone() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 1).await;
    let permit = limit.join().await.reserve().await.unwrap();
    let other = limit.join().await;
    assert_eq!(processes(&server), 2);

    drop(permit);
    until(|| (processes(&server), other.free()) == (1, 1)).await;
    drop((other, limit));
    let runtime = tokio::runtime::Handle::current().metrics();
    until(|| runtime.num_alive_tasks() == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_new_name_waits_one_lease_once() {
    let server = RedisServer::start();
    let fleet = Fleet::builder(&server.url()).lease(SHORT_LEASE).connect().await.unwrap();
    let (limit, began) = (Limit { fleet, limit: 4 }, Instant::now());
    let pool = limit.join().await;
    soon(pool.run(async {})).await.unwrap();
    // The store counts in whole milliseconds.
    assert!(began.elapsed().as_millis() + 1 >= SHORT_LEASE.as_millis());

    drop(pool);
    until(|| processes(&server) == 0).await;
    assert_eq!(limit.join().await.free(), 4);
}
