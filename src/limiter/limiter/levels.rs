//! Adding and removing levels, their settings, and waiting for a change in one.

use super::{Event, Limiter};
use crate::SubmitError;
use crate::limiter::entry::State;
use crate::limiter::level::{Condition, Kind, Level};
use crate::limiter::request::{LevelId, ROOT};
use crate::util::Signal;

impl<J> Limiter<J> {
    #[inline]
    pub(crate) fn add_level(&mut self, parent: LevelId, level: Level) -> LevelId {
        self.tree.add_level(parent, level)
    }

    /// Nothing refers to `level` any more: no handle, child or entry.
    pub(crate) fn remove_level(&mut self, level: LevelId) {
        self.leases.forget(&self.tree, level);
        self.tree.remove_level(level);
    }

    /// Sets those of a key's bounds that are given.
    pub(crate) fn set_bounds(
        &mut self,
        id: LevelId,
        waiting: Option<usize>,
        queued: Option<usize>,
    ) {
        let level = &mut self.tree.levels[id];
        (level.max_waiting, level.max_queued) =
            (waiting.or(level.max_waiting), queued.or(level.max_queued));
        self.space.reorder(&self.tree, id);
        self.tree.mark_dirty(ROOT);
    }

    /// The most slots that work at `level` can have, given its ancestors.
    #[inline]
    pub(crate) fn reachable_capacity(&self, level: LevelId) -> usize {
        self.tree.reachable_capacity(level)
    }

    pub(crate) fn free(&self, level: LevelId) -> usize {
        self.tree.levels[level].free()
    }

    /// The most slots that the root can have until it is next tuned.
    pub(crate) fn highest_capacity(&self) -> usize {
        self.adaptive.as_ref().map_or(self.stats(ROOT).capacity, |adaptive| adaptive.highest())
    }

    pub(crate) fn tune(&mut self, id: LevelId, capacity: usize) {
        let adaptive = self.adaptive.as_mut().filter(|_| id == ROOT);
        self.tree.levels[id].stats.capacity = adaptive.map_or(capacity, |it| it.tune(capacity));
        self.settings_changed(id);
    }

    pub(crate) fn pause(&mut self, id: LevelId) {
        self.tree.set_paused(id, true);
        self.tree.recall_down_to(id, 0);
        self.settings_changed(id);
    }

    pub(crate) fn resume(&mut self, top: LevelId) {
        if self.tree.levels[top].paused {
            self.tree.set_paused(top, false);
            self.tree.subtree(top).into_iter().for_each(|id| self.settings_changed(id));
        }
    }

    /// The last handle of `id` is gone. Nobody could resume it now, unless it is a remembered key.
    pub(crate) fn resume_unless_remembered(&mut self, id: LevelId) {
        if !matches!(self.tree.levels[id].kind, Kind::Key { remembered: true, .. }) {
            self.resume(id);
        }
    }

    pub(crate) fn is_paused(&self, level: LevelId) -> bool {
        self.tree.is_paused(level)
    }

    pub(crate) fn close(&mut self, top: LevelId) {
        self.end_plain_queue();
        self.tree.levels[top].closed = true;
        if top == ROOT {
            self.tree.levels[ROOT].stats.running -= self.tree.plain.revoke_grants();
        }
        for key in self.tree.entries_within(top) {
            if let State::Waiting | State::HasSpace | State::Granted = self.tree.entries[key].state
            {
                self.refuse(key, SubmitError::Closed);
            }
        }
        for id in self.tree.subtree(top) {
            self.tree.set_paused(id, false);
            self.events.extend(self.tree.levels[id].on_close.take().map(Event::Fire));
            self.settings_changed(id);
        }
    }

    pub(crate) fn reopen(&mut self, id: LevelId) {
        let level = &mut self.tree.levels[id];
        level.closed = level.lease.as_ref().is_some_and(|lease| lease.abandoned);
        self.settings_changed(id);
    }

    #[inline]
    pub(crate) fn is_closed(&self, level: LevelId) -> bool {
        self.tree.is_closed(level)
    }

    /// Undoes the settings of a key. With a `capacity` it starts afresh from that. Without one it
    /// goes back to its first, and no later setting keeps it in the tree.
    pub(crate) fn reset_key(&mut self, id: LevelId, capacity: Option<usize>) {
        let level = &mut self.tree.levels[id];
        let Kind::Key { first_capacity, .. } = level.kind else { return };
        let first_capacity = capacity.unwrap_or(first_capacity);
        level.kind = Kind::Key { first_capacity, remembered: capacity.is_some() };
        (level.stats.capacity, level.closed) = (first_capacity, false);
        self.resume(id);
        self.settings_changed(id);
    }

    fn settings_changed(&mut self, id: LevelId) {
        self.tree.note_new_setting(id);
        self.events.extend(self.tree.levels[id].review_anchor().map(Event::Drop));
    }

    /// A signal for when `condition` is next met at `id`, unless it is met now.
    pub(crate) fn watch(&mut self, id: LevelId, condition: Condition) -> Option<Signal> {
        let level = &mut self.tree.levels[id];
        if level.meets(condition) {
            return None;
        }
        let signals = level.signals.get_or_insert_default();
        Some(signals[condition as usize].get_or_insert_default().clone())
    }

    /// A signal for when `id` or an ancestor is next closed, unless one is now.
    pub(crate) fn watch_close(&mut self, id: LevelId) -> Option<Signal> {
        (!self.is_closed(id)).then(|| self.tree.levels[id].on_close.get_or_insert_default().clone())
    }

    #[inline]
    pub(super) fn fire(&mut self, id: LevelId) {
        if self.tree.levels[id].signals.is_some() {
            self.fire_signals(id);
        }
    }

    fn fire_signals(&mut self, id: LevelId) {
        let level = &mut self.tree.levels[id];
        let Some(mut signals) = level.signals.take() else { return };
        for (signal, condition) in signals.iter_mut().zip(Condition::ALL) {
            self.events.extend(signal.take_if(|_| level.meets(condition)).map(Event::Fire));
        }
        level.signals = signals.iter().any(Option::is_some).then_some(signals);
    }
}
