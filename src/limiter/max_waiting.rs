//! Counts the waiters, and says which of them has to go when a level has all that it may have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::request::{LevelId, Priority, Request};
use super::tree::Tree;
use crate::util::Key;

/// For each level, waiters in the order in which they are displaced: the newest of the lowest
/// priority first.
type ByLevel = BTreeMap<(LevelId, Priority, Reverse<u64>), Key>;

/// It only indexes the waiters that some bound applies to.
#[derive(Default)]
pub(super) struct MaxWaiting {
    /// Each waiter, under every level whose bound applies to it.
    bounded_by: ByLevel,
    /// Each waiter, under the level at which it asked.
    asked_at: ByLevel,
    /// The number of waiters at each level and below, if it has any.
    counts: BTreeMap<LevelId, usize>,
    /// A parent, the number of waiters of one of its children, and that child.
    children: BTreeSet<(LevelId, usize, LevelId)>,
}

impl MaxWaiting {
    /// Counts an entry as a waiter, or no longer as one.
    #[inline]
    pub(super) fn count<J>(&mut self, tree: &mut Tree<J>, key: Key, waits: bool) {
        let (home, change) = (tree.entries[key].request.level, if waits { 1 } else { -1 });
        let own = &mut tree.levels[home].own_waiters;
        *own = own.wrapping_add_signed(change);
        let mut bounded = false;
        tree.update_path(home, |level| {
            level.stats.waiting = level.stats.waiting.wrapping_add_signed(change);
            bounded |= level.max_waiting.is_some();
        });
        if bounded {
            self.index(tree, key, change);
        }
    }

    fn index<J>(&mut self, tree: &Tree<J>, key: Key, change: isize) {
        let entry = &tree.entries[key];
        let update = |index: &mut ByLevel, level| {
            let order = (level, entry.request.priority, Reverse(entry.serial));
            if change > 0 {
                index.insert(order, key).is_none()
            } else {
                index.remove(&order).is_some()
            }
        };
        // It may have begun to wait before its key had a bound.
        if !update(&mut self.asked_at, entry.request.level) {
            return;
        }
        for (id, level) in tree.path(entry.request.level) {
            if level.max_waiting.is_some() {
                update(&mut self.bounded_by, id);
            }
            if let Some(parent) = level.parent {
                let before = self.counts.remove(&id).unwrap_or(0);
                self.children.remove(&(parent, before, id));
                if let waiting @ 1.. = before.wrapping_add_signed(change) {
                    self.counts.insert(id, waiting);
                    self.children.insert((parent, waiting, id));
                }
            }
        }
    }

    /// The nearest level, from `level` upwards, that can take no more waiters.
    #[inline]
    pub(super) fn full_level<J>(tree: &Tree<J>, level: LevelId) -> Option<LevelId> {
        let mut path = tree.path(level);
        path.find(|(_, level)| level.max_waiting.is_some_and(|most| level.stats.waiting >= most))
            .map(|(id, _)| id)
    }

    /// The waiter within the level `full` that gives its place to `request`, if there is one.
    pub(super) fn victim<J>(&self, tree: &Tree<J>, full: LevelId, request: Request) -> Option<Key> {
        let request_of = |key: Key| tree.entries[key].request;
        let of_a_flood = self.floods_beside(tree, full, request.level);
        let mut of_a_flood = of_a_flood.filter_map(|level| first(&self.asked_at, level));
        of_a_flood.find(|&key| request_of(key).priority <= request.priority).or_else(|| {
            let is_lower = |key: &Key| request_of(*key).priority < request.priority;
            let lowest = first(&self.bounded_by, full).filter(is_lower)?;
            // A level that floods makes way for its own urgent callers, if it can.
            let own_waiters = |level| tree.levels[level].own_waiters;
            let floods =
                is_far_more(own_waiters(request.level), own_waiters(request_of(lowest).level));
            first(&self.asked_at, request.level)
                .filter(|own| floods && is_lower(own))
                .or(Some(lowest))
        })
    }

    /// At each fork on the way from `home` up to `top`, takes the branch with most waiters if it
    /// has far more than that of `home`, and gives the level in it at which most of them asked.
    fn floods_beside<J>(
        &self,
        tree: &Tree<J>,
        top: LevelId,
        home: LevelId,
    ) -> impl Iterator<Item = LevelId> {
        let forks = usize::from(tree.levels[home].depth - tree.levels[top].depth) + 1;
        let mut ours = tree.levels[home].own_waiters;
        tree.path(home).take(forks).filter_map(move |(id, level)| {
            let (theirs, mut branch) = self.largest_branch(tree, id);
            let far_more = is_far_more(theirs, std::mem::replace(&mut ours, level.stats.waiting));
            let mut flood = id;
            while branch != flood {
                (flood, branch) = (branch, self.largest_branch(tree, branch).1);
            }
            far_more.then_some(flood)
        })
    }

    /// The child of `id` that has most waiters, or `id` itself if more than that asked there.
    fn largest_branch<J>(&self, tree: &Tree<J>, id: LevelId) -> (usize, LevelId) {
        let children = (id, 0, LevelId::MIN)..=(id, usize::MAX, LevelId::MAX);
        let child = self.children.range(children).next_back();
        let child = child.map(|&(_, waiting, child)| (waiting, child));
        child.into_iter().fold((tree.levels[id].own_waiters, id), Ord::max)
    }
}

/// Whether `theirs` is at least twice what `ours` would be with one more.
fn is_far_more(theirs: usize, ours: usize) -> bool {
    theirs / 2 > ours
}

fn first(index: &ByLevel, level: LevelId) -> Option<Key> {
    let mut from_first = index.range((level, Priority::Low, Reverse(u64::MAX))..);
    from_first.next().filter(|((at, ..), _)| *at == level).map(|(_, &key)| key)
}
