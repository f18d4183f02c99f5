//! Changes to the levels themselves: adding, resizing, pausing, closing, aborting.

use std::cmp::Reverse;
use std::collections::HashSet;

use tokio_util::sync::CancellationToken;

use super::entry::State;
use super::level::Level;
use super::{Ledger, Pace};
use crate::SubmitError;
use crate::admission::{Chore, LevelId, ROOT, Ticket};
use crate::base::arena::Key;

/// Picks out the jobs that one abort reaches among those that have a slot.
pub(crate) struct Aborted {
    before: u64,
    /// The serials of their tickets, or `None` for all.
    serials: Option<HashSet<u64>>,
}

impl Aborted {
    pub(crate) fn covers(&self, serial: u64, stamp: u64) -> bool {
        stamp < self.before && self.serials.as_ref().is_none_or(|set| set.contains(&serial))
    }
}

impl<J> Ledger<J> {
    /// Adds a level. One that goes `by_arrival` lets nothing overtake, not even by priority.
    pub(crate) fn add_level(
        &mut self,
        parent: LevelId,
        capacity: usize,
        by_arrival: bool,
    ) -> LevelId {
        self.levels[parent].children += 1;
        self.levels.insert(Level::new(Some(parent), capacity, by_arrival))
    }

    /// Nothing refers to the subpool or key `id` any more: no handle, child or entry.
    pub(crate) fn remove_level(&mut self, id: LevelId) {
        if let Some(parent) = self.levels.remove(id).parent {
            self.levels[parent].children -= 1;
        }
    }

    /// Nothing refers to the root any more.
    pub(crate) fn abandon(&mut self) {
        self.abandoned = true;
        self.effects.chores.push(Chore::ReviewWorkers);
    }

    pub(crate) fn bound_waiters(&mut self, id: LevelId, limit: Option<usize>) {
        self.levels[id].bound_waiters(limit);
    }

    /// Whether `max_waiting` or `codel` keeps the line of `id` from growing without end.
    #[cfg(feature = "http")]
    pub(crate) fn bounds_waiters(&self, id: LevelId) -> bool {
        self.codel.is_some() || self.levels.path(id).any(|(_, level)| level.crowd.is_some())
    }

    /// The most slots that work at `id` can have, given its ancestors.
    pub(crate) fn reachable_capacity(&self, id: LevelId) -> usize {
        self.levels.path(id).map(|(_, level)| level.stats.capacity).fold(usize::MAX, usize::min)
    }

    pub(crate) fn tune(&mut self, id: LevelId, capacity: usize) {
        let adaptive = self.adaptive.as_mut().filter(|_| id == ROOT);
        self.levels[id].stats.capacity = adaptive.map_or(capacity, |limit| limit.tune(capacity));
        self.shrinking |= self.stats(ROOT).running > self.stats(ROOT).capacity;
        self.unsettle(id);
        self.settle(Pace::AtOnce);
        self.effects.chores.extend((id == ROOT).then_some(Chore::ReviewWorkers));
    }

    /// Whoever has got past `id` and stands in an ancestor's line goes back to the front of its line.
    pub(crate) fn pause(&mut self, id: LevelId) {
        self.levels[id].paused = true;
        let mut past = self.entries_within(id, |state| state.is_waiting() || state.is_queued());
        past.retain(|&key| {
            self.entries[key].line.is_some_and(|line| !self.levels.is_within(line, id))
        });
        past.sort_unstable_by_key(|&key| Reverse(self.entries[key].serial));
        for key in past {
            self.give_back_from(key, id);
            let entry = &mut self.entries[key];
            (entry.line, entry.rank) = (Some(id), entry.serial);
            self.levels[id].line.push_front(&mut self.entries, key);
        }
        self.settle(Pace::AtOnce);
    }

    pub(crate) fn resume(&mut self, id: LevelId) {
        self.levels[id].paused = false;
        self.levels.subtree(id).into_iter().for_each(|id| self.unsettle(id));
        self.settle(Pace::AtOnce);
    }

    pub(crate) fn is_paused(&self, id: LevelId) -> bool {
        self.levels.is_paused(id)
    }

    pub(crate) fn close(&mut self, top: LevelId) {
        self.levels[top].closed = true;
        for key in self.entries_within(top, |state| state.is_waiting() || state == State::Chosen) {
            self.turn_away(key, SubmitError::Closed);
            self.wake(key);
        }
        for id in self.levels.subtree(top) {
            self.levels[id].paused = false;
            self.effects.chores.extend(self.levels[id].on_close.take().map(Chore::Signal));
            self.unsettle(id);
        }
        self.settle(Pace::AtOnce);
        self.effects.chores.extend((top == ROOT).then_some(Chore::ReviewWorkers));
    }

    pub(crate) fn reopen(&mut self, id: LevelId) {
        self.levels[id].closed = false;
        self.effects.chores.extend((id == ROOT).then_some(Chore::ReviewWorkers));
    }

    pub(crate) fn is_closed(&self, id: LevelId) -> bool {
        self.levels.is_closed(id)
    }

    /// A signal for when `id` is next closed, unless it is closed now.
    pub(crate) fn on_close(&mut self, id: LevelId) -> Option<CancellationToken> {
        (!self.is_closed(id)).then(|| self.levels[id].on_close.get_or_insert_default().clone())
    }

    /// A signal for when `id` is next idle, unless it is idle now.
    pub(crate) fn on_idle(&mut self, id: LevelId) -> Option<CancellationToken> {
        let level = &mut self.levels[id];
        (!level.is_idle()).then(|| level.on_idle.get_or_insert_default().clone())
    }

    /// Aborts the jobs accepted so far at `top` or below. Returns those that were queued.
    pub(crate) fn abort(&mut self, top: LevelId) -> (Vec<J>, Aborted) {
        self.aborts += 1;
        self.levels[top].aborted_at = self.aborts;
        let serials = (top != ROOT).then(|| {
            let running = self.entries_within(top, |state| state == State::Running);
            running.into_iter().map(|key| self.entries[key].serial).collect()
        });
        let queued =
            self.withdraw_all(|ledger, claim, _| ledger.levels.is_within(claim.level, top));
        (queued, Aborted { before: self.aborts, serials })
    }

    /// Whether the job that holds `ticket` was aborted after it got `stamp`.
    pub(crate) fn is_aborted(&self, ticket: Ticket, stamp: u64) -> bool {
        self.levels.path(self.home_of(ticket)).any(|(_, level)| level.aborted_at > stamp)
    }

    fn entries_within(&self, top: LevelId, wanted: impl Fn(State) -> bool) -> Vec<Key> {
        if self.levels[top].is_idle() {
            return Vec::new();
        }
        let entries = self.entries.iter().filter(|(_, entry)| wanted(entry.state));
        let within = entries.filter(|(_, entry)| self.levels.is_within(entry.claim.level, top));
        within.map(|(key, _)| key).collect()
    }
}
