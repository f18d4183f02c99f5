//! The [`Pool`] type, its counters and its capacity.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::node::Node;
use crate::job::Job;
use crate::limiter::{LevelId, Limiter, ROOT, Request};
use crate::scheduler::Scheduler;
use crate::{ConfigError, Holder, Stats, SubmitError};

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
/// Queued jobs and waiters form one line, strictly by [priority](Self::with_priority) and then by
/// arrival. No newcomer passes it, not with `try_submit` either, unless
/// [`codel`](crate::Builder::codel) is shedding. As with tokio's `Semaphore`, a waiter that is kept
/// but not polled can hold a slot.
///
/// # Nesting
///
/// A job that awaits its own pool, for admission or for the results of a [stream](Self::map), holds
/// a slot while it needs another. When every slot's holder is doing that, the newest such call gets
/// [`WouldDeadlock`](crate::SubmitError::WouldDeadlock). This holds at each level, subpools and keys
/// included, and [`run`](Self::run) and requests count as jobs. Waiting through handles, groups or
/// other tasks is not detected, and jobs of two subpools that await each other's are detected only
/// once their parent has no other work. To wait without a slot, use
/// [`without_slot`](crate::without_slot).
///
/// # Runtimes
///
/// A job runs on the runtime that submitted it, inside the submitter's `tracing` span. The limit
/// is shared between runtimes; workers are not. A job from a plain thread runs on the runtime in
/// which the pool was built. A runtime that shuts down drops its jobs, which count as cancelled,
/// and their slots come back.
///
/// All the jobs of one worker run in one tokio task, so they share its `tokio::task::id()`. After a
/// quick job a worker starts the next without yielding, and a task that the first job has woken may
/// wait on that thread until the second job's first await.
pub struct Pool {
    pub(super) node: Arc<Node>,
    pub(crate) request: Request,
    pub(super) max_wait: Option<Duration>,
}

impl Pool {
    /// The number of slots.
    #[doc(alias = "Cap")]
    pub fn capacity(&self) -> usize {
        self.stats().capacity
    }

    /// The slots in use. Idle workers hold none.
    pub fn running(&self) -> usize {
        self.stats().running
    }

    /// The slots not in use, or 0 while a pool that has shrunk is still over its capacity. Only this
    /// pool's own limit counts, so an ancestor may be full even so. On a fleet's subpool, it counts
    /// only the slots that this process has leased.
    #[doc(alias = "available_permits")]
    pub fn free(&self) -> usize {
        self.scheduler().update(|state, _| state.limiter.free(self.request.level))
    }

    /// The callers suspended until they are admitted.
    pub fn waiting(&self) -> usize {
        self.stats().waiting
    }

    /// All the counters at once.
    pub fn stats(&self) -> Stats {
        self.scheduler().stats(self.request.level)
    }

    /// The work that holds slots here and in descendants, oldest first, or `None` unless the pool
    /// was built with [`track_holders`](crate::Builder::track_holders).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = formic::Pool::builder(8).track_holders(true).build()?;
    /// let (_permit, line) = (pool.reserve().await?, line!());
    /// let holders = pool.holders().unwrap();
    /// assert_eq!(holders[0].location().line(), line);
    /// # Ok(()) }
    /// ```
    pub fn holders(&self) -> Option<Vec<Holder>> {
        let scheduler = self.scheduler();
        let holds = || scheduler.update(|state, _| state.limiter.holders(self.request.level));
        scheduler.options.track_holders.then(|| holds().into_iter().map(Holder).collect())
    }

    /// Changes the capacity. If it grows, the line moves at once. If it shrinks, running work
    /// goes on, and no slot is granted until fewer than `capacity` are in use.
    ///
    /// On an [`adaptive`](crate::Builder::adaptive) pool this sets the current value, within its range.
    ///
    /// # Errors
    ///
    /// If `capacity` is 0. To stop granting slots, use [`pause`](Self::pause). Also on a fleet's
    /// subpool, whose limit is changed with `Fleet::set_limit`.
    #[doc(alias("resize", "add_permits"))]
    pub fn tune(&self, capacity: usize) -> Result<(), ConfigError> {
        ConfigError::check_capacity(capacity)?;
        if self.scheduler().read(|state| state.limiter.is_leased(self.request.level)) {
            let rule = "the limit is shared by a fleet; change it with `Fleet::set_limit`";
            return Err(ConfigError::new("capacity", capacity, rule));
        }
        self.configure("tuned", Some(capacity), |limiter, level| limiter.tune(level, capacity));
        Ok(())
    }

    /// A new handle on `node`. Only the priority and weight of `request` are used.
    #[inline]
    pub(super) fn from_node(node: Arc<Node>, request: Request, max_wait: Option<Duration>) -> Self {
        node.add_handle();
        Self { request: Request { level: node.level, ..request }, node, max_wait }
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.node.scheduler
    }

    /// Changes a setting of this pool's level, and logs `message` with `capacity`.
    pub(super) fn configure(
        &self,
        message: &str,
        capacity: Option<usize>,
        change: impl FnOnce(&mut Limiter<Job>, LevelId),
    ) {
        self.scheduler().update(|state, effects| {
            change(&mut state.limiter, self.request.level);
            if self.request.level == ROOT {
                state.review_workers(effects);
            }
        });
        self.log(message, capacity);
    }

    /// Counts and logs a refusal that the limiter did not decide on.
    pub(crate) fn refuse(&self, reason: SubmitError) -> SubmitError {
        self.node.refuse(reason)
    }

    /// For a caller that can neither wait nor queue: refuses it without taking the lock, if the
    /// fast path shows that the pool is full.
    #[inline]
    pub(super) fn refuse_on_fast_path(&self) -> Result<(), SubmitError> {
        let is_full = self.scheduler().refuses_on_fast_path(self.request);
        if is_full { Err(self.node.log_refusal(SubmitError::Overload)) } else { Ok(()) }
    }

    pub(super) fn log(&self, message: &str, capacity: Option<usize>) {
        let (pool, subpool) = (self.scheduler().options.name.as_deref(), self.node.name.as_deref());
        tracing::debug!(pool, subpool, capacity, "{message}");
    }
}

impl Clone for Pool {
    #[inline]
    fn clone(&self) -> Self {
        Self::from_node(self.node.clone(), self.request, self.max_wait)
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
        let stats = self.stats();
        let mut pool = f.debug_struct("Pool");
        pool.field("name", &self.scheduler().options.name.as_deref());
        if let Some(name) = &self.node.name {
            pool.field("subpool", name);
        }
        pool.field("capacity", &stats.capacity)
            .field("running", &stats.running)
            .field("queued", &stats.queued)
            .field("waiting", &stats.waiting)
            .field("closed", &self.is_closed())
            .field("paused", &self.is_paused())
            .finish_non_exhaustive()
    }
}
