//! Handles that share one capacity on different terms. Each is a [`Pool`] again.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Pool;
use crate::Priority;
use crate::limiter::{Kind, Level};

impl Pool {
    /// A pool with its own limit inside this one's, on the same workers.
    ///
    /// Work takes the subpool's slot first, and only then joins this pool's line, so it holds none
    /// of this pool's slots while it waits for the subpool. This pool's counters include it, and
    /// its `queue`, `max_waiting` and `max_wait` cover it. The new handle has this one's priority
    /// and weight.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let pool = formic::Pool::new(64);
    /// let reports = pool.subpool(2);
    /// let _permit = reports.reserve().await?;
    /// assert_eq!((reports.free(), pool.free()), (1, 63));
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `capacity` is 0, or subpools and keys would be nested more than 256 deep.
    #[must_use]
    #[track_caller]
    pub fn subpool(&self, capacity: usize) -> Self {
        self.new_subpool(None, capacity)
    }

    /// A [subpool](Self::subpool) with a name to show in events, metrics and `Debug`.
    ///
    /// # Panics
    ///
    /// As `subpool`.
    #[must_use]
    #[track_caller]
    pub fn named_subpool(&self, name: impl Into<String>, capacity: usize) -> Self {
        self.new_subpool(Some(name.into().into()), capacity)
    }

    #[track_caller]
    fn new_subpool(&self, name: Option<Arc<str>>, capacity: usize) -> Self {
        assert!(capacity > 0, "the limit of a subpool must be at least 1, not 0");
        self.node.check_depth();
        let node = self.node.child(Level::new(capacity, Kind::Pool), name, None);
        Self::from_node(node, self.request, self.max_wait)
    }

    /// The same pool, where each job and caller has `priority` in the [line](Self#order).
    ///
    /// Priorities are strict, so [`Low`](Priority::Low) can starve. When `max_waiting` is reached, a
    /// caller displaces the newest waiter of the lowest priority below its own, which gets
    /// [`Overload`](crate::SubmitError::Overload). A key or subpool with
    /// [far more waiters](crate::Builder::max_waiting) than the caller's loses one first, unless
    /// that one's priority is higher.
    ///
    /// Priority holds through subpools and keys: within one, a caller goes ahead of work of lower
    /// priority that has not started. A key of limit 1 keeps its order of arrival, and the work
    /// ahead inherits the priority.
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Self {
        let mut pool = self.clone();
        pool.request.priority = priority;
        pool
    }

    /// The same pool, where each job takes `weight` slots.
    ///
    /// At each level, the weight is clamped to the capacity when the slots are granted, so no job
    /// is too heavy to run. A heavy job at the head of the line is not passed.
    ///
    /// # Panics
    ///
    /// If `weight` is 0.
    #[must_use]
    #[track_caller]
    #[doc(alias = "acquire_many")]
    pub fn with_weight(&self, weight: usize) -> Self {
        assert!(weight > 0, "the weight of a job must be at least 1, not 0");
        let mut pool = self.clone();
        pool.request.weight = weight;
        pool
    }

    /// The same pool, with another [`max_wait`](crate::Builder::max_wait). `Duration::MAX` is no bound.
    #[must_use]
    pub fn with_max_wait(&self, max_wait: Duration) -> Self {
        let mut pool = self.clone();
        pool.max_wait = Some(max_wait);
        pool
    }
}
