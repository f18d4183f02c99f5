//! The store fails under load. No caller sees an error, the limit holds, and all of it comes back.

use std::time::Duration;

use formic::{Fleet, Pool};
use tokio::task::JoinSet;

use crate::support::partner::{Partner, load};
use crate::support::relay::Relay;
use crate::support::{LONG_LEASE, Limit, RedisServer, SHORT_LEASE, soon, until};

pub const LIMIT: usize = 6;

/// Processes that each want more than the limit, and the partner that they call.
pub struct Busy {
    pub pools: Vec<Pool>,
    pub partner: Partner,
    loads: Vec<JoinSet<()>>,
}

impl Busy {
    pub async fn start(limit: &Limit) -> Self {
        let mut busy = Self { pools: Vec::new(), partner: Partner::start(), loads: Vec::new() };
        busy.add(limit).await;
        busy.shares(&[LIMIT]).await;
        busy
    }

    pub async fn add(&mut self, limit: &Limit) {
        let pool = limit.join().await;
        self.loads.push(load(&pool, self.partner.port(), self.pools.len() as u8, LIMIT + 2));
        self.pools.push(pool);
    }

    /// Waits until the partner sees these shares, and checks that nothing has gone wrong so far.
    pub async fn shares(&self, shares: &[usize]) {
        until(|| self.partner.seen().serving.starts_with(shares)).await;
        assert_eq!(self.partner.seen().peak, LIMIT);
        assert!(self.pools.iter().all(|pool| pool.stats().rejected == 0));
    }
}

/// Has a second process join straight after `outage`, while the first uses every slot.
async fn survives(config: &str, outage: impl AsyncFnOnce(&mut RedisServer)) {
    let mut server = RedisServer::with_config(config);
    let limit = Limit::new(&server, SHORT_LEASE, LIMIT).await;
    server.run(&["SAVE"]);
    let relay = Relay::start(server.port, Duration::ZERO);
    let fleet = Fleet::builder(&relay.url()).lease(SHORT_LEASE).connect().await.unwrap();
    let mut busy = Busy::start(&Limit { fleet, limit: LIMIT }).await;

    // The first process goes on under its lease, and the store can't hear of it.
    relay.set_cut(true);
    outage(&mut server).await;
    busy.add(&limit).await;
    busy.shares(&[0, LIMIT]).await;
    relay.set_cut(false);
    busy.shares(&[LIMIT / 2; 2]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_partition() {
    survives("", async |_| {}).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_flush() {
    survives("", async |server| server.run(&["FLUSHALL"])).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_restart_from_old_data() {
    survives("", async |server| server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_restart_from_old_data_of_a_store_that_refuses_info() {
    let config = "user default on nopass ~* &* +@all -info\nuser admin on >admin ~* &* +@all";
    survives(config, async |server| server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_flush_of_scripts_a_full_store_and_a_restart() {
    let mut server = RedisServer::start();
    let limit = Limit::new(&server, SHORT_LEASE, LIMIT).await;
    let mut busy = Busy::start(&limit).await;

    server.run(&["SCRIPT", "FLUSH"]);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 2; 2]).await;

    server.restart();
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 3; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_loss_of_every_hint() {
    let server = RedisServer::with_config("user default on nopass ~* &* +@all -publish");
    let limit = Limit::new(&server, SHORT_LEASE, LIMIT).await;
    let mut busy = Busy::start(&limit).await;
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 2; 2]).await;
    assert_eq!(server.cost_of(&["publish"]).0, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_that_drops_at_any_message() {
    let server = RedisServer::start();
    let relay = Relay::start(server.port, Duration::ZERO);
    let direct = Limit::new(&server, LONG_LEASE, 1).await.join().await;
    let fleet = Fleet::builder(&relay.url()).lease(LONG_LEASE).connect().await.unwrap();
    let relayed = Limit { fleet, limit: 1 }.join().await;
    let mut held = soon(direct.reserve()).await.unwrap();

    // The second of two drops may hit the new connection's handshake.
    for fatal in (0..14).flat_map(|at| [vec![at], vec![0, at + 1]]) {
        relay.close_at(&fatal);
        while relay.messages() <= *fatal.last().unwrap() {
            for pool in [&relayed, &direct] {
                drop(held);
                held = soon(pool.reserve()).await.unwrap();
                assert_eq!(direct.free() + relayed.free(), 0);
            }
        }
    }
}
