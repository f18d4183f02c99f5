//! Finds the levels at which no slot can come free, because every holder waits for another.
//!
//! A *holder* is running work, and a *request* is what it awaits: a waiter, a stream, or work inside
//! it that wants its slots back. The holder is *blocked* at each level that both of them pass through.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::entry::{EntryId, Position, State};
use super::lease;
use super::request::{LevelId, Request};
use super::tree::Tree;
use super::wait_queue::Rank;
use crate::util::Key;

#[derive(Default)]
pub(super) struct DeadlockDetector {
    /// A request and its holder, with a number that rises in the order in which waits begin.
    by_request: BTreeMap<(Key, Key), u64>,
    /// The same pairs, the other way round.
    by_holder: BTreeSet<(Key, Key)>,
    /// The request of each pair, under each level at which it blocks and its number.
    by_level: BTreeMap<(LevelId, u64), Key>,
    /// For a holder and a level: its waits there, and its slots that count in `Level::blocked`.
    blocked: BTreeMap<(Key, LevelId), (usize, usize)>,
    /// A request, and work that awaits it inside `without_slot`.
    without_slots: BTreeMap<Key, SmallVec<[EntryId; 1]>>,
    /// The work that waits to have its slots back.
    returning: BTreeSet<Key>,
    last_number: u64,
}

impl DeadlockDetector {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_holder.is_empty()
    }

    /// `holder` begins to wait for `request`.
    pub(super) fn block<J>(&mut self, tree: &mut Tree<J>, holder: Key, request: Key) {
        if !self.by_holder.insert((holder, request)) {
            return;
        }
        self.last_number += 1;
        self.by_request.insert((request, holder), self.last_number);
        for level in shared_levels(tree, holder, request) {
            self.by_level.insert((level, self.last_number), request);
            self.blocked.entry((holder, level)).or_default().0 += 1;
        }
        self.recount(tree, holder);
    }

    /// `work` begins to wait for `request` without its slots. A holder may be waiting for `work`.
    pub(super) fn block_without_slots<J>(
        &mut self,
        tree: &mut Tree<J>,
        work: EntryId,
        request: Key,
    ) {
        let all = self.without_slots.entry(request).or_default();
        if !all.contains(&work) {
            all.push(work);
            tree.mark_path_dirty(tree.entries[request].request.level);
        }
    }

    /// `work` begins to wait for its slots, until `unblock`.
    pub(super) fn note_return(&mut self, work: Key) {
        self.returning.insert(work);
    }

    /// Nobody waits for `request` any more.
    #[inline]
    pub(super) fn unblock<J>(&mut self, tree: &mut Tree<J>, request: Key) {
        if !self.without_slots.is_empty() {
            self.without_slots.remove(&request);
        }
        if !self.returning.is_empty() {
            self.returning.remove(&request);
        }
        while !self.is_empty() {
            let mut pairs = self.by_request.range((request, Key::MIN)..=(request, Key::MAX));
            let Some((&(_, holder), _)) = pairs.next() else { break };
            self.end_wait(tree, holder, request);
        }
    }

    /// `holder` has ended, though a request that it made may live on.
    #[inline]
    pub(super) fn forget_holder<J>(&mut self, tree: &mut Tree<J>, holder: Key) {
        while !self.is_empty() {
            let mut pairs = self.by_holder.range((holder, Key::MIN)..=(holder, Key::MAX));
            let Some(&(_, request)) = pairs.next() else { break };
            self.end_wait(tree, holder, request);
        }
    }

    /// Whether any request that blocks a holder at `id` is of a kind that can be refused.
    pub(super) fn can_refuse<J>(&self, tree: &Tree<J>, id: LevelId) -> bool {
        let mut requests = self.by_level.range((id, 0)..=(id, u64::MAX));
        requests.any(|(_, &key)| !tree.entries[key].is_returning())
    }

    fn end_wait<J>(&mut self, tree: &mut Tree<J>, holder: Key, request: Key) {
        self.by_holder.remove(&(holder, request));
        let number = self.by_request.remove(&(request, holder)).expect("the indexes agree");
        for level in shared_levels(tree, holder, request) {
            self.by_level.remove(&(level, number));
            self.blocked.entry((holder, level)).and_modify(|(waits, _)| *waits -= 1);
        }
        self.recount(tree, holder);
    }

    /// Brings `Level::blocked` up to date with the waits and the slots of `holder`.
    pub(super) fn recount<J>(&mut self, tree: &mut Tree<J>, holder: Key) {
        let mut next = Some(tree.entries[holder].request.level);
        while let Some(id) = next {
            next = tree.levels[id].parent;
            let Some((waits, counted)) = self.blocked.get_mut(&(holder, id)) else { continue };
            let entry = &tree.entries[holder];
            let holds = *waits > 0 && entry.position == Position::Holds;
            let slots = if holds { entry.slots_at(id) } else { 0 };
            let level = &mut tree.levels[id];
            level.blocked = level.blocked - std::mem::replace(counted, slots) + slots;
            if *waits == 0 {
                self.blocked.remove(&(holder, id));
            }
            tree.mark_dirty(id);
        }
    }

    /// The request to refuse or force, if `id` is deadlocked. The wait queues must have settled.
    pub(super) fn victim<J>(&self, tree: &Tree<J>, id: LevelId) -> Option<Key> {
        let level = &tree.levels[id];
        // Work that has given up its slots can take free ones back, end, and so unblock a holder.
        let may_return = || {
            level.without_slots > 0
                && level.queue.is_empty()
                && !self.all_without_slots_wait(tree, id)
        };
        if level.blocked == 0 || level.blocked != level.stats.running || may_return() {
            return None;
        }
        let newest_first = self.by_level.range((id, 0)..=(id, u64::MAX)).rev();
        let is_withheld = |(_, &request)| lease::withholds_slots(tree, request, id);
        if tree.leased_levels > 0 && newest_first.clone().any(is_withheld) {
            return None;
        }
        let requests = newest_first.map(|(_, &request)| request);
        let is_paused = |request: Key| tree.is_paused(tree.entries[request].request.level);
        if tree.paused_levels > 0 && requests.clone().any(is_paused) {
            return None;
        }
        let returning = |key: &Key| tree.entries[*key].is_returning();
        let mut refusable = requests.clone().filter(|key| !returning(key));
        let waits = |request: &Key| matches!(tree.entries[*request].position, Position::Waits(_));
        let best_return = requests
            .filter(returning)
            .min_by_key(|&key| limits_exceeded(tree, key))
            .filter(|&key| !waits_for_a_lease(tree, key, id));
        // In order of preference, starting with the newest request that stands in a wait queue.
        (refusable.clone().find(waits))
            // It fits, and is only held up by those ahead of it.
            .or_else(|| best_return.filter(|&key| limits_exceeded(tree, key) == 0))
            // If none has anything queued, they are streams, whose jobs have given up their slots.
            .or_else(|| {
                let wants_slots_back = level.queue.heads().any(|key| returning(&key));
                refusable
                    .next()
                    .filter(|_| wants_slots_back || self.all_without_slots_wait(tree, id))
            })
            // The capacity has fallen, so this goes over the limit.
            .or(best_return)
    }

    /// Whether there is work within `id` that has given up its slots, and all of it waits for slots
    /// within `id`: for those of a request, or for its own.
    fn all_without_slots_wait<J>(&self, tree: &Tree<J>, id: LevelId) -> bool {
        let level_of = |key: Key| tree.entries[key].request.level;
        // A wait that a resume or a larger lease can end does not count.
        let needs_id = |&key: &Key| {
            tree.is_within(level_of(key), id)
                && !tree.is_paused(level_of(key))
                && !lease::withholds_slots(tree, key, id)
        };
        let is_without_slots = |&key: &Key| matches!(tree.entries[key].state, State::WithoutSlots);
        let waiting: BTreeSet<_> = (self.without_slots.iter())
            .filter(|(request, _)| needs_id(request))
            .flat_map(|(_, all)| all.iter().filter_map(|&work| tree.find(work)))
            .filter(|key| is_without_slots(key) && tree.is_within(level_of(*key), id))
            .chain(self.returning.iter().copied().filter(needs_id))
            .collect();
        !waiting.is_empty() && waiting.len() == tree.levels[id].without_slots
    }
}

/// The number of levels at which an entry would not fit, even with no reservations.
fn limits_exceeded<J>(tree: &Tree<J>, key: Key) -> usize {
    let Request { level, weight, .. } = tree.entries[key].request;
    tree.path(level).filter(|(_, level)| !level.fits_ignoring_reserved(weight)).count()
}

/// Whether forcing returning work up to `top` is of no use: it would stop at a lease that it, or
/// other returning work, already waits for.
fn waits_for_a_lease<J>(tree: &Tree<J>, key: Key, top: LevelId) -> bool {
    let entry = &tree.entries[key];
    let Position::Waits(id) = entry.position else { return false };
    let mut on_the_way = tree.path(id).filter(|&(at, _)| at == id || tree.is_within(at, top));
    on_the_way
        .find(|(_, level)| level.lacks_lease_for(entry.request.weight))
        .is_some_and(|(_, level)| level.queue.is_ahead_of(Rank::RETURNING))
}

/// The levels that both entries pass through.
fn shared_levels<J>(tree: &Tree<J>, one: Key, other: Key) -> impl Iterator<Item = LevelId> {
    let [one, other] = [one, other].map(|key| tree.entries[key].request.level);
    tree.path(one).map(|(id, _)| id).skip_while(move |&id| !tree.is_within(other, id))
}
