//! What holders and metrics need to know.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::Limiter;
use crate::limiter::holders::{self, Hold};
use crate::limiter::request::{Caller, LevelId, ROOT, Ticket};

impl<J> Limiter<J> {
    /// Says who makes the request that comes next. Returns the one set before, if no entry took it.
    #[inline]
    pub(crate) fn set_caller(&mut self, caller: Option<Caller>) -> Option<Caller> {
        mem::replace(&mut self.caller, caller)
    }

    /// The caller that was set becomes the holder of `ticket`. `set_caller` then returns the old one.
    pub(crate) fn swap_caller(&mut self, ticket: Ticket) {
        if let Some(key) = ticket.0 {
            mem::swap(&mut self.tree.entries[key].caller, &mut self.caller);
        }
    }

    pub(crate) fn holders(&self, level: LevelId) -> Vec<Hold> {
        holders::within(&self.tree, level)
    }

    pub(crate) fn find_overdue(&mut self, age: Duration) -> (Vec<Hold>, Option<Instant>) {
        holders::find_overdue(&mut self.tree, age)
    }

    pub(crate) fn overdue(&self) -> usize {
        self.tree.overdue
    }

    /// The measured subpools from `level` upwards, and the root.
    pub(crate) fn measured_levels(&self, level: LevelId) -> impl Iterator<Item = LevelId> {
        self.tree.path(level).filter(|(id, level)| level.measured || *id == ROOT).map(|(id, _)| id)
    }

    /// A measured subpool whose figures may have changed since it was last returned.
    pub(crate) fn next_changed_level(&mut self) -> Option<LevelId> {
        self.tree.to_report.pop().inspect(|&id| self.tree.levels[id].needs_report = false)
    }
}
