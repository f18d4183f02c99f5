//! Queue space: the right to have a job accepted before it has a slot.
//!
//! A queued job stands in the wait queues like anyone else. The space is shared by the whole tree,
//! and a key may take more only while it has less than is left, or than its own bound if it has one.
//! Space that comes free goes to the key that has least.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::level::Level;
use super::request::{LevelId, Priority, ROOT};
use super::tree::Tree;
use crate::util::Key;

/// The space that a level uses, and the priority and serial of its first waiter. Least goes first.
type Order = (usize, Reverse<Priority>, u64);

pub(super) struct QueueSpace {
    limit: usize,
    /// The keys that have waiters, without those that are at their own bound.
    keys: BTreeSet<(Order, LevelId)>,
    /// Where each of them is in `keys`.
    orders: BTreeMap<LevelId, Order>,
}

impl QueueSpace {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, keys: BTreeSet::new(), orders: BTreeMap::new() }
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(super) fn exists(&self) -> bool {
        self.limit > 0
    }

    #[inline]
    fn left<J>(&self, tree: &Tree<J>) -> usize {
        self.limit - tree.levels[ROOT].space_used
    }

    /// Whether one more job can be queued at `level`.
    #[inline]
    pub(super) fn admits<J>(&self, tree: &Tree<J>, level: LevelId) -> bool {
        self.exists() && self.left(tree) > 0 && self.key_in_the_way(tree, level).is_none()
    }

    /// The first key, from `level` upwards, that has had its share.
    #[inline]
    fn key_in_the_way<J>(&self, tree: &Tree<J>, level: LevelId) -> Option<LevelId> {
        let left = self.left(tree);
        let is_full = |key: &Level| key.space_used >= key.max_queued.unwrap_or(left);
        tree.path(level).find(|(_, level)| level.is_key() && is_full(level)).map(|(id, _)| id)
    }

    #[inline]
    pub(super) fn take<J>(&mut self, tree: &mut Tree<J>, level: LevelId) {
        self.count(tree, level, 1);
    }

    #[inline]
    pub(super) fn give_back<J>(&mut self, tree: &mut Tree<J>, level: LevelId) {
        self.count(tree, level, -1);
        tree.mark_dirty(ROOT);
    }

    #[inline]
    fn count<J>(&mut self, tree: &mut Tree<J>, from: LevelId, change: isize) {
        let mut next = Some(from);
        while let Some(id) = next {
            let level = &mut tree.levels[id];
            level.space_used = level.space_used.wrapping_add_signed(change);
            next = level.parent;
            if !level.space_queue.is_empty() {
                self.reorder(tree, id);
            }
        }
    }

    /// A waiter wants space. It waits with the others of its nearest key, or else at the root.
    pub(super) fn add_waiter<J>(&mut self, tree: &mut Tree<J>, key: Key) {
        let nearest = tree.path(tree.entries[key].request.level).find(|(_, level)| level.is_key());
        self.wait_at(tree, key, nearest.map_or(ROOT, |(id, _)| id));
    }

    fn wait_at<J>(&mut self, tree: &mut Tree<J>, key: Key, id: LevelId) {
        tree.entries[key].wants_space_at = Some(id);
        let rank = tree.entries[key].request.priority.into();
        tree.levels[id].space_queue.push_back(rank, key, |key| &tree.entries[key].in_space_queue);
        self.reorder(tree, id);
    }

    #[inline]
    pub(super) fn remove_waiter<J>(&mut self, tree: &mut Tree<J>, key: Key) {
        let Some(id) = tree.entries[key].wants_space_at.take() else { return };
        let rank = tree.entries[key].request.priority.into();
        tree.levels[id].space_queue.remove(rank, key, |key| &tree.entries[key].in_space_queue);
        self.reorder(tree, id);
    }

    /// Sets space aside for the next waiter that may have some, and returns that waiter.
    #[inline]
    pub(super) fn offer<J>(&mut self, tree: &mut Tree<J>) -> Option<Key> {
        while self.exists() && self.left(tree) > 0 {
            let of_root = order_of(tree, ROOT).map(|order| (order, ROOT));
            let ((used, ..), id) = of_root.into_iter().chain(self.keys.first().copied()).min()?;
            if used >= self.left(tree) {
                break;
            }
            let key = tree.levels[id].space_queue.head()?;
            let level = tree.entries[key].request.level;
            self.remove_waiter(tree, key);
            // Keys can be nested, and then any of them may be the one that has had its share.
            match self.key_in_the_way(tree, level) {
                Some(full) => self.wait_at(tree, key, full),
                None => {
                    self.take(tree, level);
                    return Some(key);
                }
            }
        }
        None
    }

    /// Brings the place of `id` in `keys` up to date.
    pub(super) fn reorder<J>(&mut self, tree: &Tree<J>, id: LevelId) {
        if id == ROOT {
            return;
        }
        if let Some(old) = self.orders.remove(&id) {
            self.keys.remove(&(old, id));
        }
        if let Some(order) = order_of(tree, id) {
            self.orders.insert(id, order);
            self.keys.insert((order, id));
        }
    }
}

/// `None` if the level has no waiter, or is at its own bound.
#[inline]
fn order_of<J>(tree: &Tree<J>, id: LevelId) -> Option<Order> {
    let level = &tree.levels[id];
    let first = &tree.entries[level.space_queue.head()?];
    // The root, and a key that has a bound of its own, may take the last of the space.
    let used = match level.max_queued {
        Some(bound) if level.space_used >= bound => return None,
        None if level.is_key() => level.space_used,
        _ => 0,
    };
    Some((used, Reverse(first.request.priority), first.serial))
}
