//! One level's line: by priority, then by rank. Any entry can leave it in constant time.

use super::entry::{Entries, Entry, State};
use crate::admission::Priority;
use crate::base::arena::Key;

#[derive(Default)]
pub(super) struct Line {
    /// By priority, lowest first.
    classes: [Class; 3],
    /// Priorities make no difference: everyone stands in one class.
    pub(super) by_arrival: bool,
    len: u32,
    /// Entries that no newcomer may take a slot from.
    unpassable: u32,
    /// Waiters that no newcomer may queue ahead of.
    slot_waiters: u32,
}

/// Jobs and waiters are listed apart, so that either end of either kind is at hand.
#[derive(Default)]
struct Class {
    queued: List,
    waiters: List,
}

#[derive(Default)]
struct List {
    front: Option<Key>,
    back: Option<Key>,
}

impl Line {
    pub(super) fn new(by_arrival: bool) -> Self {
        Self { by_arrival, ..Self::default() }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it holds nothing but ordinary waiters, in an order that may bend.
    #[inline]
    pub(super) fn is_passable(&self) -> bool {
        self.unpassable == 0 && !self.by_arrival
    }

    /// Whether anyone stands ahead of a newcomer of `priority`.
    #[inline]
    pub(super) fn precedes(&self, priority: Priority) -> bool {
        let occupied = |class: &Class| class.queued.front.or(class.waiters.front).is_some();
        !self.is_empty() && self.classes[self.class(priority)..].iter().any(occupied)
    }

    /// The next to be served. Queued jobs keep their turn even when waiters go `newest_first`.
    #[inline]
    pub(super) fn head<J>(&self, entries: &Entries<J>, newest_first: bool) -> Option<Key> {
        self.classes.iter().rev().find_map(|Class { queued, waiters }| {
            let waiter =
                if newest_first && !self.by_arrival { waiters.back } else { waiters.front };
            match (queued.front, waiter) {
                (Some(job), Some(waiter)) if entries[waiter].rank < entries[job].rank => {
                    Some(waiter)
                }
                (job, waiter) => job.or(waiter),
            }
        })
    }

    /// The rank that puts an ordinary job ahead of the waiters, if they all wait for queue room.
    pub(super) fn rank_ahead_of_waiters<J>(&self, entries: &Entries<J>) -> Option<u64> {
        let first = self.classes[Priority::Normal as usize].waiters.front?;
        (self.slot_waiters == 0 && !self.by_arrival).then(|| entries[first].rank)
    }

    pub(super) fn push_back<J>(&mut self, entries: &mut Entries<J>, key: Key) {
        let list = self.count(&entries[key], 1);
        list.insert_behind(list.back, entries, key);
    }

    pub(super) fn push_front<J>(&mut self, entries: &mut Entries<J>, key: Key) {
        self.count(&entries[key], 1).insert_behind(None, entries, key);
    }

    /// Inserts an entry that was ranked earlier, behind all of its kind that rank no later.
    pub(super) fn insert_by_rank<J>(&mut self, entries: &mut Entries<J>, key: Key) {
        let list = self.count(&entries[key], 1);
        let mut from_back = std::iter::successors(list.back, |&other| entries[other].ahead);
        let ahead = from_back.find(|&other| entries[other].rank <= entries[key].rank);
        list.insert_behind(ahead, entries, key);
    }

    pub(super) fn remove<J>(&mut self, entries: &mut Entries<J>, key: Key) {
        let list = self.count(&entries[key], -1);
        let Entry { ahead, behind, .. } = entries[key];
        *list.link_behind(ahead, entries) = behind;
        *list.link_ahead(behind, entries) = ahead;
    }

    /// Counts `entry` in or out, and finds the list it belongs to.
    #[inline]
    fn count<J>(&mut self, entry: &Entry<J>, step: i32) -> &mut List {
        let queued = entry.state.is_queued();
        let tally = |count: &mut u32| *count = count.wrapping_add_signed(step);
        tally(&mut self.len);
        if queued || !entry.claim.is_ordinary() {
            tally(&mut self.unpassable);
        }
        if entry.state == State::WantsSlot {
            tally(&mut self.slot_waiters);
        }
        let class = &mut self.classes[self.class(entry.claim.priority)];
        if queued { &mut class.queued } else { &mut class.waiters }
    }

    fn class(&self, priority: Priority) -> usize {
        (if self.by_arrival { Priority::Normal } else { priority }) as usize
    }
}

impl List {
    #[inline]
    fn insert_behind<J>(&mut self, ahead: Option<Key>, entries: &mut Entries<J>, key: Key) {
        let behind = self.link_behind(ahead, entries).replace(key);
        *self.link_ahead(behind, entries) = Some(key);
        (entries[key].ahead, entries[key].behind) = (ahead, behind);
    }

    /// The link to what stands behind `key`, where `None` is the place before the front.
    fn link_behind<'a, J>(
        &'a mut self,
        key: Option<Key>,
        entries: &'a mut Entries<J>,
    ) -> &'a mut Option<Key> {
        key.map_or(&mut self.front, |key| &mut entries[key].behind)
    }

    /// The link to what stands ahead of `key`, where `None` is the place after the back.
    fn link_ahead<'a, J>(
        &'a mut self,
        key: Option<Key>,
        entries: &'a mut Entries<J>,
    ) -> &'a mut Option<Key> {
        key.map_or(&mut self.back, |key| &mut entries[key].ahead)
    }
}
