//! The [`Pool`] handle. Every way in is a thin layer over [`entrance`].

mod builder;
mod entrance;
mod fn_pool;
mod keyed;
mod lifecycle;
mod node;
mod permit;
mod sharing;
mod slot;
mod submit;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::Builder;
pub use self::fn_pool::{FnPool, InvokeError};
pub use self::keyed::Keyed;
use self::node::Node;
pub use self::permit::Permit;
#[cfg(feature = "tower")]
pub(crate) use self::slot::Slot;
pub(crate) use self::submit::{QueuedJob, Submit};
use crate::admission::Claim;
use crate::engine::{Engine, Ledger};
use crate::{ConfigError, Stats};

/// Limits how many jobs run at once, and runs them on long-lived workers.
///
/// A `Pool` is a cheap handle: clones share one limit. Making one needs no runtime and spawns
/// nothing. When the last handle is dropped, accepted jobs still finish, and then every task of
/// the pool ends.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
/// let pool = formic::Pool::new(8);
/// for page in 0..100 {
///     pool.submit(async move { println!("fetched page {page}") }).await?;
/// }
/// pool.wait_idle().await;
/// assert_eq!(pool.stats().completed, 100);
/// # Ok(()) }
/// ```
///
/// # Order
///
/// Queued jobs and waiters form one line, by [priority](Self::with_priority) and then arrival. A
/// newcomer may take a just-freed slot, or place in the queue, ahead of a waiter of its own
/// priority, but at most 1,024 times in a row; a waiter that loses a slot this way after waiting
/// 1 ms gets the next one. Queued jobs are never passed, and one caller's jobs get slots in order.
/// As with tokio's `Semaphore`, a waiter that is kept but not polled can hold a slot.
///
/// # Nesting
///
/// A job that awaits admission to its own pool gets [`WouldDeadlock`](crate::SubmitError::WouldDeadlock)
/// when every other slot is held by a job doing the same. This holds at each level, subpools and
/// keys included, and [`run`](Self::run) and requests count as jobs. Waiting through handles or
/// other tasks is not detected, nor are jobs of two subpools that await each other's. For recursive work, use [`queue(usize::MAX)`](Builder::queue) and
/// [`wait_idle`](Self::wait_idle).
///
/// # Runtimes
///
/// A job runs on the runtime that submitted it, inside the submitter's `tracing` span. The limit
/// is shared between runtimes; workers are not. A job from a plain thread runs on the runtime in
/// which the pool was built. A runtime that shuts down drops its jobs, which count as cancelled,
/// and their slots come back.
///
/// All the jobs of one worker run in one tokio task, so they share its `tokio::task::id()`. A
/// worker whose recent jobs were quick starts the next without yielding, and a task that one job
/// has woken may then wait on that thread until the next job's first await. While a pool ends
/// around a million jobs a second or more, it keeps them on one thread, and a job that then blocks holds
/// up the others for about half a millisecond before they move to another.
pub struct Pool {
    node: Arc<Node>,
    claim: Claim,
    max_wait: Option<Duration>,
}

impl Pool {
    /// A pool of `capacity` slots, with the default options.
    ///
    /// # Panics
    ///
    /// If `capacity` is 0. For no limit, use [`unbounded`](Self::unbounded).
    #[track_caller]
    pub fn new(capacity: usize) -> Self {
        match Self::builder(capacity).build() {
            Ok(pool) => pool,
            Err(error) => panic!("{error}"),
        }
    }

    /// A pool without a limit, which still reuses workers. Its capacity is `usize::MAX`.
    pub fn unbounded() -> Self {
        Self::new(usize::MAX)
    }

    /// Starts to build a pool of `capacity` slots.
    pub fn builder(capacity: usize) -> Builder {
        Builder::new(capacity)
    }

    /// The number of slots.
    #[doc(alias = "Cap")]
    pub fn capacity(&self) -> usize {
        self.peek(|ledger| ledger.stats(self.claim.level).capacity)
    }

    /// The slots in use. Idle workers hold none.
    pub fn running(&self) -> usize {
        self.slot_stats().running
    }

    /// The slots not in use: 0, too, while a pool that has shrunk is still over its capacity.
    #[doc(alias = "available_permits")]
    pub fn free(&self) -> usize {
        let stats = self.slot_stats();
        stats.capacity.saturating_sub(stats.running)
    }

    /// The callers suspended until they are admitted.
    pub fn waiting(&self) -> usize {
        self.peek(|ledger| ledger.stats(self.claim.level).waiting)
    }

    /// All the counters at once.
    pub fn stats(&self) -> Stats {
        self.engine().stats(self.claim.level)
    }

    /// Changes the capacity. If it grows, the line moves at once. If it shrinks, running work
    /// goes on, and no slot is granted until fewer than `capacity` are in use.
    ///
    /// On an [`adaptive`](Builder::adaptive) pool this sets the current value, within its range.
    ///
    /// # Errors
    ///
    /// If `capacity` is 0. To stop granting slots, use [`pause`](Self::pause).
    #[doc(alias("resize", "add_permits"))]
    pub fn tune(&self, capacity: usize) -> Result<(), ConfigError> {
        ConfigError::check_capacity(capacity)?;
        self.engine().update(|ledger| ledger.tune(self.claim.level, capacity));
        tracing::debug!(pool = self.name(), capacity, "tuned");
        Ok(())
    }

    /// A new handle on `node`, with the priority, weight and patience given.
    fn on(node: Arc<Node>, claim: Claim, max_wait: Option<Duration>) -> Self {
        node.add_handle();
        Self { claim: Claim { level: node.level, ..claim }, node, max_wait }
    }

    #[inline]
    fn engine(&self) -> &Arc<Engine> {
        &self.node.engine
    }

    fn name(&self) -> Option<&str> {
        self.engine().telemetry.name()
    }

    fn peek<R>(&self, read: impl FnOnce(&Ledger) -> R) -> R {
        self.engine().admission.peek(read)
    }

    fn slot_stats(&self) -> Stats {
        self.engine().update(|ledger| *ledger.stats(self.claim.level))
    }
}

impl Clone for Pool {
    #[inline]
    fn clone(&self) -> Self {
        Self::on(self.node.clone(), self.claim, self.max_wait)
    }
}

impl Drop for Pool {
    #[inline]
    fn drop(&mut self) {
        self.node.drop_handle();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.slot_stats();
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("capacity", &stats.capacity)
            .field("running", &stats.running)
            .field("queued", &stats.queued)
            .field("waiting", &stats.waiting)
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
