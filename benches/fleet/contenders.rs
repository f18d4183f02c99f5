//! Three ways to share a limit through Redis, as one process uses them.

use std::sync::LazyLock;
use std::time::Duration;

use distributed_lock_core::traits::{DistributedSemaphore, LockHandle, SemaphoreProvider};
use distributed_lock_redis::{RedisDistributedSemaphore, RedisLockProvider};
use formic::{FleetBuilder, Pool};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ConnectionInfo, Script};

use crate::support::{Limit, NAME};

/// formic's default.
pub const LEASE: Duration = Duration::from_secs(5);
/// Short, so that a slot is hardly ever free for want of a caller that asks.
const POLL: Duration = Duration::from_millis(1);

static ACQUIRE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local now = redis.call('TIME')[1]
         redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 30)
         if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
         return redis.call('ZADD', KEYS[1], now, ARGV[1])",
    )
});
static RELEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new("return redis.call('ZREM', KEYS[1], ARGV[1])"));

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Formic,
    TwoCalls,
    DistributedLock,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Formic, Self::TwoCalls, Self::DistributedLock];
    pub const NAMES: [&str; 3] = ["formic", "two calls", "distributed-lock-redis"];

    /// One process's way to the limit. formic finds the store by `fleet`, and the others by `url`.
    pub async fn connect(self, fleet: FleetBuilder, url: &str, limit: usize) -> Semaphore {
        match self {
            Self::Formic => Semaphore::Formic(
                Limit { fleet: fleet.connect().await.unwrap(), limit }.join().await,
            ),
            Self::TwoCalls => {
                let tcp = TcpSettings::default().set_nodelay(true);
                let info = url.parse::<ConnectionInfo>().unwrap().set_tcp_settings(tcp);
                let config = AsyncConnectionConfig::new().set_response_timeout(None);
                let client = redis::Client::open(info).unwrap();
                let connection = client.get_multiplexed_async_connection_with_config(&config).await;
                Semaphore::TwoCalls(connection.unwrap(), limit)
            }
            Self::DistributedLock => {
                let provider = RedisLockProvider::new(url).await.unwrap();
                Semaphore::DistributedLock(provider.create_semaphore(NAME, limit as u32))
            }
        }
    }
}

pub enum Semaphore {
    Formic(Pool),
    /// A sorted set of holders: one call to get in, repeated while it is full, and one to get out.
    TwoCalls(MultiplexedConnection, usize),
    DistributedLock(RedisDistributedSemaphore),
}

impl Semaphore {
    /// Runs `job` in a slot. `None` if the store has failed the caller.
    pub async fn run(&self, job: impl Future<Output = ()>) -> Option<()> {
        match self {
            Self::Formic(pool) => pool.run(job).await.ok(),
            Self::TwoCalls(connection, limit) => {
                let (connection, id) = (&mut connection.clone(), rand::random::<u64>());
                let mut acquire = ACQUIRE.key(NAME);
                acquire.arg(id).arg(limit);
                while !acquire.invoke_async::<bool>(connection).await.ok()? {
                    tokio::time::sleep(POLL).await;
                }
                job.await;
                RELEASE.key(NAME).arg(id).invoke_async(connection).await.ok()
            }
            Self::DistributedLock(semaphore) => {
                let held = semaphore.acquire(None).await.ok()?;
                job.await;
                held.release().await.ok()
            }
        }
    }
}
