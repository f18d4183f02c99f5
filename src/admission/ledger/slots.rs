//! Taking slots, level by level, and giving them back.

use super::Ledger;
use super::entry::{Entry, State};
use super::level::Level;
use crate::admission::policy::Sample;
use crate::admission::{Chore, Claim, LevelId, ROOT, Ticket};
use crate::base::arena::Key;
use crate::base::shim;
use crate::stats::Outcome;
use crate::telemetry::Reading;

impl<J> Entry<J> {
    #[inline]
    pub(super) fn take_slots(&mut self, id: LevelId, level: &mut Level) {
        let slots = level.slots_for(self.claim);
        level.stats.running += slots;
        if slots != self.claim.weight {
            self.rare.get_or_insert_default().clamped.push((id, slots));
        }
    }

    #[inline]
    fn release_slots(&mut self, id: LevelId) -> usize {
        let slots = self.slots_at(id);
        if let Some(rare) = &mut self.rare {
            rare.clamped.retain(|(at, _)| *at != id);
        }
        slots
    }
}

impl<J> Ledger<J> {
    /// Frees the slots of accepted work. Returns whether the caller must have the ledger settled.
    #[must_use]
    pub(crate) fn free(&mut self, ticket: Ticket, outcome: Outcome) -> bool {
        let home = self.home_of(ticket);
        if ticket.is_nested() {
            self.forget_holder(ticket, home);
        }
        self.levels.for_path(home, |_, level| level.stats.count(outcome));
        match ticket.entry() {
            Some(key) => {
                self.time_hold(key, outcome);
                self.give_back(key);
                self.close_entry(key);
            }
            None => {
                self.levels[ROOT].stats.running -= 1;
                self.unsettle(ROOT);
            }
        }
        !self.unsettled.is_empty()
    }

    /// The level at which the slot of `ticket` was claimed.
    #[inline]
    pub(super) fn home_of(&self, ticket: Ticket) -> LevelId {
        ticket.entry().map_or(ROOT, |key| self.entries[key].claim.level)
    }

    /// Takes the entry's slots from `next` upwards, until a level makes it stand in line.
    pub(super) fn climb(&mut self, key: Key, mut next: Option<LevelId>, passing: bool) {
        let claim = self.entries[key].claim;
        while let Some(id) = next {
            let paused = self.levels.is_paused(id);
            let level = &mut self.levels[id];
            if paused || !level.fits(claim) || level.line.precedes(claim.priority) {
                let ahead = passing.then(|| level.line.rank_ahead_of_waiters(&self.entries));
                self.entries[key].rank = ahead.flatten().unwrap_or_else(|| self.next_serial());
                self.entries[key].line = Some(id);
                self.levels[id].line.push_back(&mut self.entries, key);
                // It may be what leaves the holders of this level's slots stuck.
                if self.is_stuck(id) {
                    self.unsettle(id);
                }
                return;
            }
            self.entries[key].take_slots(id, level);
            next = level.parent;
        }
        self.entries[key].line = None;
        if self.entries[key].state.is_queued() {
            let job = self.stop_queueing(key);
            let ticket = self.start_running(key);
            self.effects.chores.push(Chore::Start(job, ticket));
        } else {
            self.stop_waiting(key, State::Chosen);
            self.wake(key);
        }
    }

    /// Whether a slot for `claim` is more than a count.
    #[inline]
    fn needs_record(&self, claim: Claim) -> bool {
        claim.level != ROOT || claim.weight != 1 || self.is_timed()
    }

    /// The ticket for an entry that has all its slots.
    #[inline]
    pub(super) fn start_running(&mut self, key: Key) -> Ticket {
        if !self.needs_record(self.entries[key].claim) {
            let ticket = Ticket::counted(self.entries[key].serial);
            self.close_entry(key);
            return ticket;
        }
        if self.is_timed() {
            let now = shim::now();
            if self.is_measured() {
                self.effects.readings.push(Reading::Waited(self.entries[key].age(now)));
            }
            self.entries[key].since = Some(now);
        }
        self.entries[key].state = State::Running;
        self.ticket(key)
    }

    /// Takes the entry out of its line, if any, and returns the slots it has.
    #[inline]
    pub(super) fn give_back(&mut self, key: Key) {
        self.give_back_from(key, self.entries[key].claim.level);
    }

    /// Like `give_back`, but the entry keeps its slots below the level `lowest`.
    pub(super) fn give_back_from(&mut self, key: Key, lowest: LevelId) {
        let line = self.entries[key].line.take();
        if let Some(id) = line {
            let level = &mut self.levels[id];
            level.line.remove(&mut self.entries, key);
            if level.line.is_empty() {
                level.passing.served();
            }
        }
        let (mut next, mut holds) = (Some(lowest), true);
        while let Some(id) = next {
            holds &= next != line;
            if holds {
                self.levels[id].stats.running -= self.entries[key].release_slots(id);
            }
            self.unsettle(id);
            next = self.levels[id].parent;
        }
    }

    pub(super) fn close_entry(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        if let Some(waker) = entry.waker.take() {
            self.effects.chores.push(Chore::DropWaker(waker));
        }
        if let Some(anchor) = entry.anchor.take() {
            self.effects.chores.push(Chore::DropAnchor(anchor));
        }
        self.entries.remove(key);
    }

    #[inline]
    fn time_hold(&mut self, key: Key, outcome: Outcome) {
        if !self.is_timed() {
            return;
        }
        let (entry, now) = (&self.entries[key], shim::now());
        if self.is_measured() {
            self.effects.readings.push(Reading::Held(entry.age(now)));
        }
        if let Some(adaptive) = &mut self.adaptive {
            let root = &mut self.levels[ROOT];
            let sample = Sample {
                granted: entry.since.unwrap_or(now),
                now,
                in_use: root.stats.running,
                weight: entry.slots_at(ROOT),
                completed: outcome == Outcome::Completed,
                saturated: std::mem::take(&mut self.saturated) || !root.line.is_empty(),
            };
            root.stats.capacity = adaptive.record(sample, root.stats.capacity);
        }
    }
}
