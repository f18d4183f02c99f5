//! Jobs, as far as aborts and drains concern them.

use super::Limiter;
use crate::limiter::request::{LevelId, ROOT, Ticket};
use crate::util::Key;

impl<J> Limiter<J> {
    #[inline]
    fn level_of(&self, ticket: Ticket) -> LevelId {
        ticket.0.map_or(ROOT, |key| self.tree.entries[key].request.level)
    }

    #[inline]
    pub(crate) fn add_job(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| level.jobs += 1);
    }

    /// `epoch` is the abort epoch in which the job was accepted, or last found not to be aborted.
    #[inline]
    pub(crate) fn remove_job(&mut self, ticket: Ticket, epoch: u64) {
        self.tree.update_path(self.level_of(ticket), |level| {
            level.jobs -= 1;
            if epoch < level.aborted_at {
                level.aborted_jobs -= 1;
            }
        });
    }

    /// Notes which worker runs a job, for an abort of its level.
    #[inline]
    pub(crate) fn set_worker(&mut self, ticket: Ticket, worker: Key) {
        if let Some(key) = ticket.0 {
            self.tree.entries[key].worker = Some(worker);
        }
    }

    /// Aborts the jobs at `top` and below that were accepted before `epoch` began.
    pub(crate) fn abort(&mut self, top: LevelId, epoch: u64) {
        let level = &mut self.tree.levels[top];
        (level.aborted_at, level.aborted_jobs) = (epoch, level.jobs);
        self.cancel_within(top, |_| true);
    }

    pub(crate) fn is_aborted(&self, ticket: Ticket, epoch: u64) -> bool {
        self.tree.path(self.level_of(ticket)).any(|(_, level)| epoch < level.aborted_at)
    }

    /// The workers of the jobs at `top` and below, which must not be the root.
    pub(crate) fn workers_within(&self, top: LevelId) -> impl Iterator<Item = Key> {
        let entries = self.tree.entries_within(top).into_iter().map(|key| &self.tree.entries[key]);
        entries.filter_map(|entry| entry.worker)
    }
}
