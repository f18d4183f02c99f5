//! Moving the lines after slots have come free.

use super::Ledger;
use crate::admission::{Chore, LevelId, ROOT};
use crate::base::shim;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Serve everyone who can be served.
    AtOnce,
    /// Wake waiters a few at a time. The caller promises to settle again until nothing is owed.
    InRounds,
}

impl<J> Ledger<J> {
    /// Notes that the line of `id` may be able to move.
    #[inline]
    pub(super) fn unsettle(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        if (level.awaits_frees() || self.shrinking) && !level.unsettled {
            level.unsettled = true;
            self.unsettled.push_back(id);
        }
    }

    /// Passes free slots and queue room on. Returns whether another round is owed.
    pub(crate) fn settle(&mut self, mut pace: Pace) -> bool {
        loop {
            let mut stuck = Vec::new();
            // Levels with more to do in the next round gather at the front.
            let mut owed = 0;
            while let Some(&id) = self.unsettled.get(owed) {
                if self.levels.get(id).is_some() {
                    if self.serve(id, pace) {
                        owed += 1;
                        continue;
                    }
                    self.mark_settled(id);
                    if self.is_stuck(id) {
                        stuck.push(id);
                    }
                }
                self.unsettled.swap_remove_front(owed);
            }
            // Queue room may yet let a stuck holder go on.
            let room_owed = self.offer_room(if stuck.is_empty() { pace } else { Pace::AtOnce });
            // One refusal at a time, since it may free more levels than its own.
            let broken = stuck.iter().any(|&id| self.break_deadlock(id));
            if !broken {
                return owed > 0 || room_owed;
            }
            stuck.into_iter().for_each(|id| self.unsettle(id));
            pace = Pace::AtOnce;
        }
    }

    /// Serves one level's line. Returns whether it stopped short of what it could have done.
    fn serve(&mut self, id: LevelId, pace: Pace) -> bool {
        if self.levels.is_paused(id) {
            return false;
        }
        let newest_first =
            self.codel.as_mut().is_some_and(|codel| codel.is_overloaded(shim::now()));
        let mut round = None;
        while let Some(key) = self.levels[id].line.head(&self.entries, newest_first) {
            let (level, entry) = (&mut self.levels[id], &self.entries[key]);
            if !level.fits(entry.claim) {
                level.passing.missed();
                break;
            }
            let free = level.stats.capacity - level.stats.running;
            let in_rounds = pace == Pace::InRounds && level.line.is_passable();
            if in_rounds && !level.passing.admits_one(&mut round, free) {
                return true;
            }
            level.passing.served();
            level.line.remove(&mut self.entries, key);
            self.entries[key].take_slots(id, level);
            let parent = level.parent;
            self.climb(key, parent, false);
        }
        false
    }

    fn mark_settled(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        level.unsettled = false;
        level.passing.caught_up();
        if level.is_idle() {
            self.effects.chores.extend(level.on_idle.take().map(Chore::Signal));
        }
        if id == ROOT && self.shrinking && level.stats.running <= level.stats.capacity {
            self.shrinking = false;
            self.effects.chores.push(Chore::ReviewWorkers);
        }
    }
}
