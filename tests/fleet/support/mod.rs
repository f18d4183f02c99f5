//! What the fleet's tests and its benchmark share.
#![allow(dead_code, reason = "each uses a part")]

pub mod partner;
pub mod redis_server;
pub mod relay;
pub mod replica;
pub mod topology;

use std::panic::Location;
use std::time::Duration;

use formic::{Fleet, FleetBuilder, Pool};

pub use self::redis_server::{HUNG, RedisServer};

pub const NAME: &str = "partner";
pub const KEY: &str = "formic:partner";
/// So long that a test that needed a renewal or an expiry would hang.
pub const LONG_LEASE: Duration = Duration::from_secs(3600);
pub const SHORT_LEASE: Duration = Duration::from_millis(1500);

/// Waits for `condition`, which nothing announces.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
}

/// Awaits `future`, and fails if it hangs.
#[track_caller]
pub fn soon<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        tokio::time::timeout(HUNG, future).await.unwrap_or_else(|_| panic!("hung at {caller}"))
    }
}

/// The slots that the process of `pool` holds, if none is taken or freed meanwhile.
pub fn granted(pool: &Pool) -> usize {
    pool.free() + pool.running()
}

/// The limit `NAME` on one store. Each subpool that joins stands for a process: it has a pool, a
/// connection and a record in the store of its own.
pub struct Limit {
    pub fleet: Fleet,
    pub limit: usize,
}

impl Limit {
    /// A name that is past the wait of its first lease. `primary` has its key.
    pub async fn on(store: FleetBuilder, primary: &RedisServer, limit: usize) -> Self {
        let this = Self { fleet: store.connect().await.unwrap(), limit };
        this.join().await.shutdown(HUNG).await.unwrap();
        until(|| processes(primary) == 0).await;
        primary.run(&["HSET", KEY, "recovery", "0"]);
        this
    }

    pub async fn new(server: &RedisServer, lease: Duration, limit: usize) -> Self {
        Self::on(Fleet::builder(&server.url()).lease(lease), server, limit).await
    }

    pub async fn join(&self) -> Pool {
        self.join_under(&Pool::unbounded()).await
    }

    pub async fn join_under(&self, parent: &Pool) -> Pool {
        self.fleet.subpool(parent, NAME, self.limit).await.unwrap()
    }
}

/// How many processes the store knows of.
pub fn processes(server: &RedisServer) -> usize {
    let fields: Vec<String> = server.query(&["HKEYS", KEY]);
    fields.iter().filter(|field| field.starts_with("process:")).count()
}
