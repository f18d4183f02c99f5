//! A subpool whose slots are leased, as the task that holds the lease sees it.

use std::iter;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::handle::Pool;
use super::node::Node;
use crate::job::Job;
use crate::limiter::{Grant, Level, LevelId, Limiter, Usage};
use crate::scheduler::{Drains, Scheduler};
use crate::shim;

/// Does not keep the subpool alive. Dropping it closes the subpool for good, since with no lease
/// its callers and queued jobs would wait for ever.
pub(crate) struct LeasedLevel {
    pub(crate) scheduler: Arc<Scheduler>,
    /// Notified when the usage has to be read, and when the subpool is gone.
    pub(crate) notify: Arc<Notify>,
    pub(crate) drains: Drains,
    node: Weak<Node>,
}

impl LeasedLevel {
    /// Makes a subpool of `parent` that has no slot yet.
    #[track_caller]
    pub(crate) fn new(parent: &Pool, name: &str, capacity: usize) -> (Pool, Self) {
        parent.node.check_depth();
        let (scheduler, notify) = (parent.scheduler().clone(), Arc::new(Notify::new()));
        let (level, gone) = (Level::leased(capacity, notify.clone()), notify.clone());
        let on_drop = Box::new(move || gone.notify_one());
        let node = parent.node.child(level, Some(name.into()), Some(on_drop));
        let path = iter::successors(Some(&node), |node| node.parent.as_ref());
        let drains = scheduler.lease_tasks.add(path.map(|node| node.level).collect());
        let level = Self { scheduler, notify, drains, node: Arc::downgrade(&node) };
        (Pool::from_node(node, parent.request, parent.max_wait), level)
    }

    /// `None` once the subpool has no handle and no work left.
    pub(crate) fn read_usage(&self) -> Option<Usage> {
        self.update(Limiter::read_usage)
    }

    pub(crate) fn renew(&self, grant: Grant) {
        self.update(|limiter, level| limiter.renew_lease(level, grant, shim::now()));
    }

    fn update<R>(&self, change: impl FnOnce(&mut Limiter<Job>, LevelId) -> R) -> Option<R> {
        let node = self.node.upgrade()?;
        Some(self.scheduler.update(|state, _| change(&mut state.limiter, node.level)))
    }
}

impl Drop for LeasedLevel {
    fn drop(&mut self) {
        self.update(Limiter::abandon_lease);
    }
}
