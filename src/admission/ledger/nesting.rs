//! Finds work that holds slots while it awaits the same pool, when no other work can free one.

use std::collections::BTreeMap;
use std::mem;

use super::{Ledger, Pace};
use crate::SubmitError;
use crate::admission::{Claim, LevelId, ROOT, Ticket};
use crate::base::arena::Key;

/// The holders of one level's slots that await another slot of that level.
#[derive(Default)]
pub(super) struct Nesting {
    /// The slots that `holders` have between them.
    slots: usize,
    /// By the serial of their ticket.
    holders: BTreeMap<u64, Blocked>,
    /// The waiters that they wait through, by serial. The newest is the one to refuse.
    waiters: BTreeMap<u64, Key>,
}

struct Blocked {
    slots: usize,
    /// One holder can wait for several things at once.
    waits: usize,
}

impl Nesting {
    fn remove(&mut self, holder: Ticket) {
        self.slots -= self.holders.remove(&holder.serial()).map_or(0, |blocked| blocked.slots);
    }
}

impl<J> Ledger<J> {
    /// Notes that `holders` wait for a newcomer that has just joined a line, and looks for deadlock.
    #[inline]
    pub(super) fn block_holders(&mut self, key: Key, holders: Vec<Ticket>) {
        let home = self.entries[key].claim.level;
        if !holders.is_empty() {
            self.note_blocked(key, holders);
        }
        if self.levels.path(home).any(|(id, _)| self.is_stuck(id)) {
            self.settle(Pace::AtOnce);
        }
    }

    fn note_blocked(&mut self, key: Key, holders: Vec<Ticket>) {
        let entry = &self.entries[key];
        let (serial, refusable) = (entry.serial, entry.state.is_waiting());
        let mut next = Some(entry.claim.level);
        while let Some(id) = next {
            for &holder in &holders {
                let Some(slots) = self.slots_held(holder, id) else { continue };
                let nesting = self.levels[id].nesting.get_or_insert_default();
                let blocked = nesting.holders.entry(holder.serial()).or_insert_with(|| {
                    nesting.slots += slots;
                    Blocked { slots, waits: 0 }
                });
                blocked.waits += 1;
                nesting.waiters.extend(refusable.then_some((serial, key)));
            }
            if self.is_stuck(id) {
                self.unsettle(id);
            }
            next = self.levels[id].parent;
        }
        self.entries[key].rare.get_or_insert_default().blocks = holders;
    }

    #[inline]
    pub(super) fn unblock_holders(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        let Some(rare) = &mut entry.rare else { return };
        let holders = mem::take(&mut rare.blocks);
        self.levels.for_path(entry.claim.level, |_, level| {
            let Some(nesting) = &mut level.nesting else { return };
            nesting.waiters.remove(&entry.serial);
            for &holder in &holders {
                match nesting.holders.get_mut(&holder.serial()) {
                    Some(Blocked { waits: waits @ 2.., .. }) => *waits -= 1,
                    _ => nesting.remove(holder),
                }
            }
        });
    }

    /// A holder has ended, though something it waited for may live on.
    pub(super) fn forget_holder(&mut self, holder: Ticket, home: LevelId) {
        self.levels.for_path(home, |_, level| {
            if let Some(nesting) = &mut level.nesting {
                nesting.remove(holder);
            }
        });
    }

    /// Whether every slot in use at `id` is held by work that awaits another. Once the level is
    /// settled, that is a deadlock.
    #[inline]
    pub(super) fn is_stuck(&self, id: LevelId) -> bool {
        let level = &self.levels[id];
        level.nesting.as_ref().is_some_and(|nesting| {
            nesting.slots == level.stats.running
                && !level.line.is_empty()
                && !self.levels.is_paused(id)
        })
    }

    /// Refuses one waiter if `id` is stuck. Returns whether it did.
    pub(super) fn break_deadlock(&mut self, id: LevelId) -> bool {
        let nesting = self.levels[id].nesting.as_ref().filter(|_| self.is_stuck(id));
        let newest = nesting.and_then(|nesting| nesting.waiters.last_key_value());
        let Some((_, &key)) = newest else { return false };
        self.turn_away(key, SubmitError::WouldDeadlock);
        self.wake(key);
        true
    }

    /// Whether some level of a settled ledger would be stuck if `holders` waited for `claim`.
    pub(super) fn would_block_all(&self, claim: Claim, holders: &[Ticket]) -> bool {
        !holders.is_empty()
            && self.levels.path(claim.level).any(|(id, level)| {
                let nesting = level.nesting.as_deref();
                let is_new = |holder: &&Ticket| {
                    nesting.is_none_or(|n| !n.holders.contains_key(&holder.serial()))
                };
                let new =
                    holders.iter().filter(is_new).filter_map(|&holder| self.slots_held(holder, id));
                let blocked = nesting.map_or(0, |nesting| nesting.slots) + new.sum::<usize>();
                let held_up = !level.fits(claim) || level.line.precedes(claim.priority);
                blocked == level.stats.running && held_up && !self.levels.is_paused(id)
            })
    }

    fn slots_held(&self, holder: Ticket, level: LevelId) -> Option<usize> {
        let Some(key) = holder.entry() else { return (level == ROOT).then_some(1) };
        let entry = &self.entries[key];
        self.levels.is_within(entry.claim.level, level).then(|| entry.slots_at(level))
    }
}
