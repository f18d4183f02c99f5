//! Real processes that are frozen, killed and shut down.

use std::time::Instant;

use rustix::process::Signal;

use crate::outages::LIMIT;
use crate::support::partner::Partner;
use crate::support::replica::{Replica, run_if_replica};
use crate::support::{LONG_LEASE, Limit, RedisServer, SHORT_LEASE, processes, until};

/// This test is also what the replicas run.
const ARGS: [&str; 3] = ["processes::frozen_and_killed", "--exact", "--ignored"];

#[tokio::test]
#[ignore = "needs redis-server"]
async fn frozen_and_killed() {
    run_if_replica().await;
    let (server, partner) = (RedisServer::start(), Partner::start());
    let spawn = |at| Replica::spawn(&ARGS, (&server.url(), SHORT_LEASE, LIMIT), (&partner, at));
    let replicas = [0, 1, 2].map(spawn);
    let shares = async |shares: [usize; 3]| until(|| partner.seen().serving[..3] == shares).await;
    shares([2, 2, 2]).await;

    replicas[0].signal(Signal::STOP);
    shares([0, 3, 3]).await;
    assert_eq!(partner.seen().peak, LIMIT);
    replicas[0].signal(Signal::CONT);
    shares([2, 2, 2]).await;
    // It may have been frozen between taking its two slots and calling the partner.
    assert!(partner.seen().peak <= LIMIT + 2);

    let (peak, killed) = (partner.seen().peak, Instant::now());
    replicas[1].signal(Signal::KILL);
    shares([3, 0, 3]).await;
    // The store can't tell that it is not just cut off.
    assert!(killed.elapsed() > SHORT_LEASE * 3 / 10);
    assert_eq!((partner.seen().peak, processes(&server)), (peak, 2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_that_exits_straight_after_a_drain_leaves_nothing() {
    let (server, partner) = (RedisServer::start(), Partner::start());
    let pool = Limit::new(&server, LONG_LEASE, LIMIT).await.join().await;
    let mut replica = Replica::spawn(&ARGS, (&server.url(), LONG_LEASE, LIMIT), (&partner, 0));
    until(|| partner.seen().serving[0] == LIMIT).await;

    replica.shut_down();
    until(|| (processes(&server), pool.free()) == (1, LIMIT)).await;
}
