//! The figures that only formic has: how soon slots come back, and the script's time.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contenders::LEASE;
use crate::support::partner::{Partner, load};
use crate::support::replica::Replica;
use crate::support::{Limit, RedisServer, until};

const LIMIT: usize = 10;

/// The seconds from when a busy process is killed or told to drain, until another has its slots.
pub async fn slots_back(is_killed: bool) -> f64 {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let pool = Limit::new(&server, LEASE, LIMIT).await.join().await;
    let mut callers = load(&pool, partner.port(), 0, LIMIT * 2);
    let mut replica = Replica::spawn(&[], (&server.url(), LEASE, LIMIT), (&partner, 1));
    until(|| partner.seen().serving[1] == LIMIT / 2).await;
    // At any moment between two renewals.
    sleep((LEASE / 5).mul_f64(rand::random())).await;

    let began = Instant::now();
    if is_killed {
        replica.signal(Signal::KILL)
    } else {
        replica.shut_down()
    }
    until(|| pool.running() == LIMIT).await;
    let time = began.elapsed();
    callers.shutdown().await;
    time.as_secs_f64()
}

/// The script's mean time in milliseconds, and its calls a second, with 200 processes.
pub async fn script_cost(limit: usize, callers: usize) -> (f64, f64) {
    let (server, mut tasks) = (RedisServer::start(), JoinSet::new());
    let (limit, mut pools) = (Limit::new(&server, LEASE, limit).await, Vec::new());
    for _ in 0..200 {
        pools.push(limit.join().await);
    }
    for pool in pools.iter().flat_map(|pool| vec![pool.clone(); callers]) {
        let job = || async { sleep(Duration::from_millis(100)).await };
        tasks.spawn(async move { while pool.run(job()).await.is_ok() {} });
    }
    sleep(LEASE / 2).await;
    let ((calls_before, time_before), began) = (server.cost_of(&["evalsha"]), Instant::now());
    sleep(LEASE / 2).await;
    let (calls, time) = server.cost_of(&["evalsha"]);
    let calls = (calls - calls_before) as f64;
    ((time - time_before).as_secs_f64() * 1e3 / calls, calls / began.elapsed().as_secs_f64())
}
