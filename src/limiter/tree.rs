//! The tree of levels, and how entries climb it: from their own level up to the root.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::{iter, mem};

use tokio::time::Instant;

use super::entry::{Entry, EntryId, Position, State};
use super::level::{Anchor, Level};
use super::plain_queue::PlainQueue;
use super::policy::Codel;
use super::request::{LevelId, ROOT, Request};
use super::reservations::Reservations;
use super::wait_queue::Rank;
use crate::SubmitError;
use crate::util::{Arena, Key};

/// What came of serving the wait queues for one step.
pub(super) enum Step {
    /// This entry now has its slots at every level.
    Granted(Key),
    /// This entry has moved on to an ancestor's wait queue.
    Moved(Key),
    /// This level's wait queue is empty, or can move no further.
    Settled(LevelId),
}

pub(super) struct Tree<J> {
    pub(super) levels: Arena<Level>,
    pub(super) entries: Arena<Entry<J>>,
    /// Empty while there are any `entries`.
    pub(super) plain: PlainQueue<J>,
    /// The time, if the limiter is told it.
    pub(super) now: Option<Instant>,
    /// The state that each level's CoDel starts from.
    pub(super) codel: Option<Codel>,
    /// How many entries are overdue.
    pub(super) overdue: usize,
    /// The subpools whose figures are to be reported.
    pub(super) to_report: Vec<LevelId>,
    /// How many levels are paused themselves, not through an ancestor.
    pub(super) paused_levels: usize,
    pub(super) leased_levels: usize,
    reservations: Reservations,
    /// The levels below the root that have changed and need a look, deepest first.
    dirty: BinaryHeap<(u16, Reverse<LevelId>)>,
    last_serial: u64,
}

/// The shape of the tree.
impl<J> Tree<J> {
    pub(super) fn new(root: Level, codel: Option<Codel>) -> Self {
        let mut levels = Arena::default();
        levels.insert(root);
        Self {
            levels,
            entries: Arena::default(),
            plain: PlainQueue::new(),
            now: None,
            codel,
            overdue: 0,
            to_report: Vec::new(),
            paused_levels: 0,
            leased_levels: 0,
            reservations: Reservations::new(),
            dirty: BinaryHeap::new(),
            last_serial: 0,
        }
    }

    #[inline]
    pub(super) fn add_level(&mut self, parent: LevelId, level: Level) -> LevelId {
        let depth = self.levels[parent].depth + 1;
        self.leased_levels += usize::from(level.lease.is_some());
        let id = self.levels.insert(Level { parent: Some(parent), depth, ..level });
        self.levels[parent].children.push_back(id, |id| &self.levels[id].in_parent);
        mark_for_report(&mut self.to_report, id, &mut self.levels[id]);
        id
    }

    /// The level has no child or entry left.
    pub(super) fn remove_level(&mut self, id: LevelId) {
        let parent = self.levels[id].parent.expect("the root is never removed");
        self.levels[parent].children.remove(id, |id| &self.levels[id].in_parent);
        self.set_paused(id, false);
        self.leased_levels -= usize::from(self.levels[id].lease.is_some());
        // Its lease may have expired under this same hold of the lock.
        self.to_report.retain(|&other| other != id);
        self.levels.remove(id);
    }

    /// `from` and its ancestors, ending with the root.
    #[inline]
    pub(super) fn path(&self, from: LevelId) -> impl Iterator<Item = (LevelId, &Level)> {
        let with_level = |id| (id, &self.levels[id]);
        iter::successors(Some(with_level(from)), move |(_, level)| level.parent.map(with_level))
    }

    /// Changes `from` and its ancestors, and has their figures reported.
    #[inline]
    pub(super) fn update_path(&mut self, from: LevelId, mut change: impl FnMut(&mut Level)) {
        let mut id = from;
        while id != ROOT {
            let level = &mut self.levels[id];
            change(level);
            mark_for_report(&mut self.to_report, id, level);
            id = level.parent.unwrap_or(ROOT);
        }
        change(&mut self.levels[ROOT]);
    }

    /// A setting of `id` has changed: its path is reported again, and looked at.
    pub(super) fn note_new_setting(&mut self, id: LevelId) {
        self.update_path(id, |_| {});
        self.mark_path_dirty(id);
    }

    /// `top` and its descendants.
    pub(super) fn subtree(&self, top: LevelId) -> Vec<LevelId> {
        let (mut ids, mut visited) = (vec![top], 0);
        while let Some(&id) = ids.get(visited) {
            ids.extend(self.levels[id].children.iter(|id| &self.levels[id].in_parent));
            visited += 1;
        }
        ids
    }

    /// The most slots that work at `level` can have, given its ancestors.
    #[inline]
    pub(super) fn reachable_capacity(&self, level: LevelId) -> usize {
        self.path(level).map(|(_, level)| level.stats.capacity).fold(usize::MAX, usize::min)
    }

    pub(super) fn is_within(&self, level: LevelId, top: LevelId) -> bool {
        self.path(level).any(|(id, _)| id == top)
    }

    #[inline]
    pub(super) fn is_closed(&self, level: LevelId) -> bool {
        self.path(level).any(|(_, level)| level.closed)
    }

    #[inline]
    pub(super) fn is_paused(&self, level: LevelId) -> bool {
        self.paused_levels > 0 && self.path(level).any(|(_, level)| level.paused)
    }

    pub(super) fn set_paused(&mut self, id: LevelId, paused: bool) {
        let was_paused = mem::replace(&mut self.levels[id].paused, paused);
        self.paused_levels = self.paused_levels + usize::from(paused) - usize::from(was_paused);
    }

    /// Has `id` looked at, if anything there can react to a change. The root always comes last.
    #[inline]
    pub(super) fn mark_dirty(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        if !level.dirty && (!self.plain.is_empty() || level.is_watched()) {
            level.dirty = true;
            if id != ROOT {
                self.dirty.push((level.depth, Reverse(id)));
                self.levels[ROOT].dirty = true;
            }
        }
    }

    /// Marks `from` and its ancestors.
    #[inline]
    pub(super) fn mark_path_dirty(&mut self, from: LevelId) {
        let mut id = from;
        while id != ROOT {
            self.mark_dirty(id);
            id = self.levels[id].parent.unwrap_or(ROOT);
        }
        self.mark_dirty(ROOT);
    }

    /// Whether any level needs a look. The root is dirty whenever another level is.
    #[inline]
    pub(super) fn is_dirty(&self) -> bool {
        self.levels[ROOT].dirty
    }
}

/// Adding, finding and removing entries.
impl<J> Tree<J> {
    #[inline]
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    #[inline]
    pub(super) fn insert(&mut self, request: Request, state: State<J>) -> Key {
        debug_assert!(self.plain.is_empty());
        let serial = self.next_serial();
        let key = self.entries.insert(Entry::new(serial, request, state, self.now));
        if request.level != ROOT {
            let level = &mut self.levels[request.level];
            level.entries.push_back(key, |key| &self.entries[key].in_level);
            level.review_anchor();
        }
        key
    }

    /// Forgets an entry, but not the slots that it holds. Returns its level's anchor if it was the last.
    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Option<Anchor> {
        let (id, mut anchor) = (self.entries[key].request.level, None);
        if id != ROOT {
            let level = &mut self.levels[id];
            level.entries.remove(key, |key| &self.entries[key].in_level);
            anchor = level.review_anchor();
        }
        self.entries.remove(key);
        anchor
    }

    pub(super) fn id_of(&self, key: Key) -> EntryId {
        EntryId { serial: self.entries[key].serial, key }
    }

    pub(super) fn find(&self, id: EntryId) -> Option<Key> {
        self.entries.get(id.key).filter(|entry| entry.serial == id.serial).map(|_| id.key)
    }

    /// The entries that asked at `top` or below, oldest first.
    pub(super) fn entries_within(&self, top: LevelId) -> Vec<Key> {
        let own = |id| self.levels[id].entries.iter(|key| &self.entries[key].in_level);
        let mut keys: Vec<_> = match top {
            ROOT => self.entries.keys().collect(),
            _ => self.subtree(top).into_iter().flat_map(own).collect(),
        };
        keys.sort_unstable_by_key(|&key| self.entries[key].serial);
        keys
    }
}

/// Taking and freeing slots, and joining and leaving wait queues.
impl<J> Tree<J> {
    /// Whether a newcomer can have its slots at every level now.
    #[inline]
    pub(super) fn is_clear_for(&self, request: Request) -> bool {
        let is_clear = |level: &Level| {
            !level.closed
                && !level.paused
                && level.fits(request.weight)
                && !level.queue.is_ahead_of(request.priority.into())
        };
        self.path(request.level).all(|(_, level)| is_clear(level))
    }

    /// Gives an entry its slots at `next` and upwards, until it has to wait. Returns whether it
    /// got them all.
    #[inline]
    pub(super) fn climb(&mut self, key: Key, mut next: Option<LevelId>) -> bool {
        let Entry { rank, request, .. } = self.entries[key];
        // If other levels are yet to be served, one of them may send up an entry of higher rank.
        let alone = self.dirty.len() <= 1;
        while let Some(id) = next {
            let level = &self.levels[id];
            let clear = alone && level.fits(request.weight) && !level.queue.is_ahead_of(rank);
            if !clear || self.is_paused(id) {
                // Even a request that waits can take back a reservation, complete a deadlock, or call
                // for a larger lease.
                let needs_look =
                    !alone || level.reserved > 0 || level.blocked > 0 || level.lease.is_some();
                self.join(key, id, false);
                if needs_look {
                    self.mark_dirty(id);
                }
                return false;
            }
            next = self.take_slots(key, id);
        }
        self.entries[key].position = Position::Holds;
        true
    }

    /// Gives an entry its slots from the level where it waits up to `top`, free or not, and lets it
    /// climb on. It stops at a lease that is too small. Returns whether it got them all.
    pub(super) fn force(&mut self, key: Key, top: LevelId) -> bool {
        let (weight, depth) = (self.entries[key].request.weight, self.levels[top].depth);
        let mut id = self.leave(key);
        // All in one go: if it waited on the way, the next to be forced could send it back.
        loop {
            self.recall_down_to(id, 0);
            self.mark_dirty(id);
            match self.take_slots(key, id).map(|parent| (parent, &self.levels[parent])) {
                Some((parent, level)) if level.depth >= depth && !level.lacks_lease_for(weight) => {
                    id = parent;
                }
                next => return self.climb(key, next.map(|(parent, _)| parent)),
            }
        }
    }

    /// Gives an entry that holds nothing its slots at every level, whether or not they are free.
    #[inline]
    pub(super) fn take_all_slots(&mut self, key: Key) {
        let mut next = Some(self.entries[key].request.level);
        while let Some(id) = next {
            next = self.take_slots(key, id);
        }
        self.entries[key].position = Position::Holds;
    }

    /// Gives an entry its slots at `id`, free or not. Returns the parent.
    #[inline]
    fn take_slots(&mut self, key: Key, id: LevelId) -> Option<LevelId> {
        let (entry, level) = (&mut self.entries[key], &mut self.levels[id]);
        let slots = level.slots_for(entry.request.weight).min(usize::MAX - level.stats.running);
        level.stats.running += slots;
        mark_for_report(&mut self.to_report, id, level);
        entry.set_slots_at(id, slots);
        if let Some(lease) = &mut level.lease {
            lease.note_demand(level.stats.running, slots);
        }
        level.parent
    }

    /// Takes an entry out of its wait queue, if any, and frees its slots.
    #[inline]
    pub(super) fn give_back(&mut self, key: Key) {
        self.give_back_from(key, self.entries[key].request.level);
    }

    /// Like `give_back`, but the entry keeps its slots below the level `lowest`.
    #[inline]
    fn give_back_from(&mut self, key: Key, lowest: LevelId) {
        let first_not_held = match self.entries[key].position {
            Position::Outside => return,
            Position::Waits(_) => Some(self.leave(key)),
            Position::Holds => None,
        };
        let entry = &mut self.entries[key];
        entry.position = Position::Outside;
        if mem::take(&mut entry.overdue) {
            self.overdue -= 1;
        }
        let (mut next, mut holds) = (Some(lowest), true);
        while let Some(id) = next {
            holds &= next != first_not_held;
            let level = &mut self.levels[id];
            if holds {
                level.stats.running -= self.entries[key].slots_at(id);
                mark_for_report(&mut self.to_report, id, level);
            }
            next = level.parent;
            self.mark_dirty(id);
        }
    }

    /// Sends those who hold slots of `id` and wait at an ancestor back to the front of its queue,
    /// while more than `slots` are in use.
    pub(super) fn recall_down_to(&mut self, id: LevelId, slots: usize) {
        while self.levels[id].stats.running > slots {
            let Some(key) = self.lowest_reservation(id) else { break };
            self.recall(key, id);
        }
    }

    /// Frees the slots that an entry holds at `id` and above, and puts it at the front of that queue.
    pub(super) fn recall(&mut self, key: Key, id: LevelId) {
        self.give_back_from(key, id);
        self.join(key, id, true);
        self.mark_dirty(id);
    }

    fn lowest_reservation(&mut self, id: LevelId) -> Option<Key> {
        self.reservations.first(id, &self.levels, &self.entries)
    }

    /// Puts an entry that holds nothing at the back of its own level's wait queue, as a newcomer.
    #[inline]
    pub(super) fn rejoin(&mut self, key: Key) {
        let serial = self.next_serial();
        let entry = &mut self.entries[key];
        (entry.serial, entry.rank) = (serial, entry.request.priority.into());
        self.join_own_level(key);
    }

    /// Puts an entry that holds nothing in its own level's wait queue, to be served in its turn.
    #[inline]
    pub(super) fn join_own_level(&mut self, key: Key) {
        let id = self.entries[key].request.level;
        self.join(key, id, false);
        self.mark_dirty(id);
    }

    /// Puts an entry that holds its slots below `id` in the wait queue of `id`.
    #[inline]
    fn join(&mut self, key: Key, id: LevelId, at_front: bool) {
        self.entries[key].position = Position::Waits(id);
        let (entry, level) = (&self.entries[key], &mut self.levels[id]);
        let links = |key| &self.entries[key].in_wait_queue;
        if at_front {
            level.queue.push_front(entry.rank, key, links);
        } else {
            level.queue.push_back(entry.rank, key, links);
        }
        level.waiters_in_queue += usize::from(entry.is_waiter());
        if entry.request.level != id {
            self.set_reserved(key, id, true);
        }
        if self.codel.is_some() {
            self.tell_codel(key, id);
        }
    }

    /// Undoes `join`, and returns the level. The caller sees to the slots that the entry holds.
    #[inline]
    fn leave(&mut self, key: Key) -> LevelId {
        let entry = &self.entries[key];
        let Position::Waits(id) = entry.position else { unreachable!("the entry is in a queue") };
        self.levels[id].queue.remove(entry.rank, key, |key| &self.entries[key].in_wait_queue);
        let below = entry.request.level != id;
        if entry.is_waiter() {
            self.lose_waiter(id);
        }
        if below {
            self.set_reserved(key, id, false);
        }
        self.entries[key].position = Position::Outside;
        id
    }

    /// A waiter has left the wait queue of `id`, or has become a queued job there.
    #[inline]
    pub(super) fn lose_waiter(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        level.waiters_in_queue -= 1;
        if let (0, Some(codel)) = (level.waiters_in_queue, &mut level.codel) {
            codel.queue_emptied();
        }
    }

    /// Counts the slots that an entry holds below `waits_at` as reserved, or no longer so.
    fn set_reserved(&mut self, key: Key, waits_at: LevelId, reserved: bool) {
        let entry = &self.entries[key];
        let mut id = entry.request.level;
        while id != waits_at {
            let level = &mut self.levels[id];
            if reserved {
                level.reserved += entry.slots_at(id);
                self.reservations.add(id, key, entry);
            } else {
                level.reserved -= entry.slots_at(id);
                self.reservations.remove(id, entry);
            }
            id = level.parent.expect("an entry waits at an ancestor");
        }
    }
}

/// Serving the wait queues.
impl<J> Tree<J> {
    /// Serves the deepest level that needs it. The last step of all is to settle the root.
    #[inline]
    pub(super) fn step(&mut self) -> Step {
        match self.dirty.peek() {
            Some(&(_, Reverse(id))) => self.step_at(id),
            None => self.step_at(ROOT),
        }
    }

    #[inline(always)]
    fn step_at(&mut self, id: LevelId) -> Step {
        match self.head(id) {
            Some(key) if self.levels[id].fits(self.entries[key].request.weight) => {
                let (weight, level) = (self.entries[key].request.weight, &mut self.levels[id]);
                let slots = level.slots_for(weight);
                level.codel.iter_mut().for_each(|codel| codel.granted(slots));
                self.leave(key);
                let parent = self.take_slots(key, id);
                let granted = self.climb(key, parent);
                return if granted { Step::Granted(key) } else { Step::Moved(key) };
            }
            Some(_) if self.levels[id].reserved > 0 => {
                if let Some(key) = self.undo_priority_inversion(id) {
                    return Step::Moved(key);
                }
            }
            _ => {}
        }
        self.dirty.pop();
        self.levels[id].dirty = false;
        Step::Settled(id)
    }

    /// The entry to serve next at `id`.
    #[inline]
    fn head(&mut self, id: LevelId) -> Option<Key> {
        let level = &self.levels[id];
        let rank = level.queue.highest_rank().filter(|_| !self.is_paused(id))?;
        if level.keeps_arrival_order() && rank != Rank::RETURNING {
            return level.queue.heads().min_by_key(|&key| self.entries[key].serial);
        }
        let first = level.queue.list(rank).front();
        if level.codel.is_some() { self.newest_if_overloaded(id, rank).or(first) } else { first }
    }

    /// Nobody at `id` may be kept waiting by a reservation of lower rank. If there is one, it is
    /// recalled or, where the order of arrival has to be kept, it inherits their rank.
    fn undo_priority_inversion(&mut self, id: LevelId) -> Option<Key> {
        let rank = self.levels[id].queue.highest_rank();
        let rank = rank.filter(|&rank| self.reservations.may_have_any_below(rank))?;
        let key = self.lowest_reservation(id).filter(|&key| self.entries[key].rank < rank)?;
        if self.levels[id].keeps_arrival_order() && rank != Rank::RETURNING {
            let waits_at = self.leave(key);
            self.entries[key].rank = rank;
            self.join(key, waits_at, false);
            self.mark_dirty(waits_at);
        } else {
            self.recall(key, id);
        }
        Some(key)
    }
}

/// Applying CoDel to the wait queues.
impl<J> Tree<J> {
    /// An entry has joined the wait queue of `id`.
    fn tell_codel(&mut self, key: Key, id: LevelId) -> Option<()> {
        let Request { level: home, weight, .. } = self.entries[key].request;
        let child = self.path(home).find(|(_, child)| child.parent == Some(id));
        let flow = child.map_or(0, |(id, child)| child.flow.unwrap_or(id.get().into()));
        let (entry, level) = (&mut self.entries[key], &mut self.levels[id]);
        let (fresh, now, slots) = (self.codel.as_ref()?, self.now?, level.slots_for(weight));
        if entry.is_waiter() {
            entry.moved = Some(now);
            level.codel.get_or_insert_with(|| Box::new(fresh.clone())).waiter_joined(now);
        }
        entry.spared = level.codel.as_mut()?.spares(flow, slots, now);
        Some(())
    }

    /// Under overload the turn of a waiter goes to the newest one. Accepted jobs, and waiters that are
    /// spared, keep their turns.
    fn newest_if_overloaded(&mut self, id: LevelId, rank: Rank) -> Option<Key> {
        let overloaded = self.levels[id].codel.as_mut()?.is_overloaded(self.now?);
        let list = self.levels[id].queue.list(rank);
        list.front().filter(|&first| overloaded && self.may_shed(first))?;
        list.iter_back(|key| &self.entries[key].in_wait_queue).find(|&key| self.may_shed(key))
    }

    /// When CoDel next has to look at a waiter, if ever. The error is that it sheds the waiter now.
    #[inline]
    pub(super) fn check_codel(
        &mut self,
        key: Key,
        in_trial_grace: bool,
    ) -> Result<Option<Instant>, SubmitError> {
        let Entry { position, moved, .. } = self.entries[key];
        let (Position::Waits(id), Some(joined), Some(now)) = (position, moved, self.now) else {
            return Ok(None);
        };
        let entry = &mut self.entries[key];
        let (State::Waiting, Some(codel)) = (&entry.state, &mut self.levels[id].codel) else {
            return Ok(None);
        };
        // No slot may ever come free, so nobody is spared for good.
        entry.spared &= now - joined < codel.window();
        if entry.spared {
            return Ok(joined.checked_add(codel.window()));
        }
        // Waiters that a trial of `adaptive` has caused are no sign of overload.
        if in_trial_grace {
            codel.restart(now);
        }
        if codel.sheds(joined, now) {
            return Err(SubmitError::Overload);
        }
        Ok(codel.next_review(joined))
    }

    /// Whether CoDel applies to an entry.
    fn may_shed(&self, key: Key) -> bool {
        matches!(self.entries[key], Entry { state: State::Waiting, spared: false, .. })
    }
}

#[inline]
fn mark_for_report(to_report: &mut Vec<LevelId>, id: LevelId, level: &mut Level) {
    if level.measured && !mem::replace(&mut level.needs_report, true) {
        to_report.push(id);
    }
}
