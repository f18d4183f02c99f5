//! The [`Fleet`] type.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::FleetError;
use super::link::Link;
use super::script::{self, MAX_LIMIT};
use super::store::Store;
use super::task::Task;
use crate::pool::LeasedLevel;
use crate::{ConfigError, Pool};

/// One process's link to a Redis or Valkey store, through which processes share limits.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = formic::Pool::new(256);
/// let fleet = formic::Fleet::connect("redis://127.0.0.1:6379").await?;
/// // At most 50 at once, over all the processes that use this name.
/// let partner = fleet.subpool(&pool, "partner", 50).await?;
/// partner.run(async { println!("calls the partner") }).await?;
/// # Ok(()) }
/// ```
///
/// A process leases a block of slots, and admits work from it without calling the store. Busy
/// processes get equal shares, and what one does not need goes to the others.
///
/// # Guarantee
///
/// A process gives out a slot only under a lease that has not expired, and such leases add up to at
/// most the limit. If it can't renew its [lease](crate::FleetBuilder::lease), it stops giving out
/// slots once 70% of that has passed. So the limit holds as long as its running work ends in the
/// other 30%. If not, the excess is that work and no more.
///
/// This assumes one primary at a time, and clocks that run at about the same rate and do not jump
/// forward. It is not a lock for data.
///
/// # Outages
///
/// Without a lease a subpool behaves as full: callers wait under the pool's own bounds, and running
/// work goes on. A store that may have lost its data grants no new slots for one lease, while
/// processes tell it what they hold.
#[derive(Clone)]
pub struct Fleet {
    pub(super) store: Arc<Store>,
    pub(super) lease: Duration,
}

impl Fleet {
    /// A [subpool](Pool::named_subpool) of `pool`, whose limit is shared by every process that uses
    /// `name`. The lowest `limit` that a live process has declared holds, unless one is
    /// [stored](Self::set_limit).
    ///
    /// Its [`capacity`](Pool::capacity) is that limit, and its other counters are this process's. A
    /// name that the store has never seen looks like lost data, so its first work waits one lease.
    ///
    /// Each call opens a connection and spawns a task on the current runtime, so clone the subpool
    /// rather than ask again. The slots go back to the store after a [drain](Pool::shutdown), or once
    /// the subpool has no handle and no work. If the runtime shuts down first, the subpool is closed
    /// for good and its queued jobs are cancelled.
    ///
    /// # Errors
    ///
    /// If `limit` is 0 or over `u32::MAX`, the store is unavailable or denies access, or the name's
    /// key holds other data, has another format version, or is in use with another lease.
    ///
    /// # Panics
    ///
    /// Outside a runtime with I/O and timers, or if subpools would be nested more than 256 deep.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the store may keep slots booked for it for one lease.
    pub async fn subpool(&self, pool: &Pool, name: &str, limit: usize) -> Result<Pool, FleetError> {
        check_limit(limit)?;
        let (subpool, level) = LeasedLevel::new(pool, name, limit);
        let started = Task::start(self.store.clone(), self.lease, name, limit, level).await;
        started.map(|()| subpool).map_err(|error| error.with_limit_name(name))
    }

    /// Stores a limit for `name`, which holds in place of those that processes declare. `None`
    /// removes it. Work that is running over a lower limit goes on.
    ///
    /// # Errors
    ///
    /// As [`subpool`](Self::subpool), except that the lease does not matter.
    ///
    /// # Panics
    ///
    /// Outside a runtime with I/O and timers.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or the store does not answer, the limit may or may not be stored.
    pub async fn set_limit(&self, name: &str, limit: Option<usize>) -> Result<(), FleetError> {
        limit.map_or(Ok(()), check_limit)?;
        let mut link = Link::new(self.store.clone(), self.lease, None);
        let stored = link.call(&script::key(name), |_| script::set_limit_args(limit)).await;
        stored.map_err(|error| error.with_limit_name(name))
    }
}

fn check_limit(limit: usize) -> Result<(), FleetError> {
    if (1..=MAX_LIMIT).contains(&limit) {
        return Ok(());
    }
    Err(FleetError::config(ConfigError::new("limit", limit, "must be from 1 to `u32::MAX`")))
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet")
            .field("addresses", &self.store.addresses)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
