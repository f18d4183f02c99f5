//! Work that awaits its own fleet's subpool. Only a wait that no lease can end is a deadlock.

use std::collections::BTreeMap;

use formic::{Pool, SubmitError};
use futures::{StreamExt, join, stream};
use tokio::sync::Barrier;

use crate::calls::Starved;
use crate::support::partner::{Partner, load};
use crate::support::{KEY, LONG_LEASE, Limit, RedisServer, soon, until};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_of_the_parent_may_wait_for_a_grant() {
    let server = RedisServer::start();
    let (limit, parent) = (Limit::new(&server, LONG_LEASE, 2).await, Pool::new(8));
    let held = limit.join().await.with_weight(2).reserve().await;
    let pool = limit.join_under(&parent).await;
    let free_them = async {
        until(|| pool.waiting() == 1).await;
        drop(held);
    };
    let (nested, ()) = soon(async { join!(parent.run(pool.run(async {})), free_them) }).await;
    assert_eq!(nested, Ok(Ok(())));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_job_that_needs_more_than_its_share_gets_it() {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let limit = Limit::new(&server, LONG_LEASE, 4).await;
    let (pool, busy) = (limit.join().await, limit.join().await);
    let _load = load(&busy, partner.port(), 0, 10);
    until(|| busy.running() == 4).await;

    let items =
        async { pool.map(stream::iter(0..3), async |_| {}).all(async |it| it.is_ok()).await };
    let four_deep = pool.run(async { pool.run(async { pool.run(items).await }).await });
    assert_eq!(soon(four_deep).await, Ok(Ok(Ok(true))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deadlock_in_one_process_is_refused() {
    let mut starved = Starved::new(2, Pool::builder(8)).await;
    let pool = starved.pool.clone();
    let (heavy, key) = (pool.with_weight(2), pool.keyed(1).get(()));
    for outer in [heavy, key] {
        let nested = starved.run(outer.run(async { outer.run(async {}).await })).await;
        assert_eq!(nested, Ok(Err(SubmitError::WouldDeadlock)));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deadlock_between_processes_is_refused_once() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 2).await;
    let (one, other, both_hold) = (limit.join().await, limit.join().await, Barrier::new(2));
    let nest = async |pool: &Pool| {
        let job = async {
            both_hold.wait().await;
            pool.run(async {}).await
        };
        pool.run(job).await.unwrap()
    };
    let mut results: [_; 2] = soon(async { join!(nest(&one), nest(&other)) }).await.into();
    results.sort_by_key(Result::is_err);
    assert_eq!(results, [Ok(()), Err(SubmitError::WouldDeadlock)]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deadlock_that_a_job_completes_by_wanting_its_slot_back_is_refused_elsewhere() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 2).await;
    let (one, other, lent) = (limit.join().await, limit.join().await, Barrier::new(2));
    let other_is_blocked = || {
        let hash: BTreeMap<String, Vec<u8>> = server.query(&["HGETALL", KEY]);
        // `blocked` is the eighth number of a process.
        hash.values().any(|value| value.get(56..64) == Some(&1_f64.to_be_bytes()))
    };
    let lend = formic::without_slot(async {
        lent.wait().await;
        until(other_is_blocked).await;
    });
    let lender = one.run(async { one.run(lend).await });
    let borrower = async {
        lent.wait().await;
        other.run(async { other.run(async {}).await }).await
    };
    let results = soon(async { join!(lender, borrower) }).await;
    assert_eq!(results, (Ok(Ok(())), Ok(Err(SubmitError::WouldDeadlock))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn work_that_passes_its_keys_limit_to_get_its_slot_back_still_waits_for_a_grant() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 2).await;
    let (one, other, lent) = (limit.join().await, limit.join().await, Barrier::new(2));
    let key = one.keyed(2).get(());
    let lend = formic::without_slot(async {
        lent.wait().await;
        lent.wait().await;
    });
    let lender = key.run(key.run(lend));
    let borrower = async {
        lent.wait().await;
        let permit = other.reserve().await.unwrap();
        key.tune(1).unwrap();
        lent.wait().await;
        until(|| key.running() != 1).await;
        assert_eq!((key.running(), one.running()), (2, 1));
        drop(permit);
    };
    assert_eq!(soon(async { join!(lender, borrower) }).await.0, Ok(Ok(())));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_item_of_the_parents_stream_may_wait_for_a_grant_without_its_slot() {
    let server = RedisServer::start();
    let (limit, parent) = (Limit::new(&server, LONG_LEASE, 2).await, Pool::new(8));
    let held = limit.join().await.with_weight(2).reserve().await;
    let pool = limit.join_under(&parent).await;
    let inner = pool.clone();
    let item = formic::without_slot(async move { inner.run(async {}).await });
    let mut results = parent.map(stream::iter([item]), |item| item).boxed();
    let free_them = async {
        until(|| pool.waiting() == 1 || parent.stats().rejected > 0).await;
        drop(held);
    };
    let (first, ()) = soon(async { join!(parent.run(results.next()), free_them) }).await;
    assert_eq!(first.unwrap().unwrap().unwrap(), Ok(()));
}
