//! The entries that hold slots of a level while they wait at an ancestor, in the order in which they
//! give those back: lowest rank first, and newest first within that.
//!
//! Only a pause, a lease or a mix of priorities ever takes a reservation back, and the index costs a
//! busy subpool a tenth of its speed. So it is not kept until it is first needed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::entry::{Entry, Position};
use super::level::Level;
use super::request::LevelId;
use super::wait_queue::Rank;
use crate::util::{Arena, Key};

/// By the level whose slots they hold, their rank and their serial.
type Index = BTreeMap<(LevelId, Rank, Reverse<u64>), Key>;

pub(super) struct Reservations {
    index: Option<Index>,
    /// Of all that there have been.
    lowest_rank: Rank,
}

impl Reservations {
    pub(super) fn new() -> Self {
        Self { index: None, lowest_rank: Rank::RETURNING }
    }

    #[inline]
    pub(super) fn add<J>(&mut self, id: LevelId, key: Key, entry: &Entry<J>) {
        if entry.rank < self.lowest_rank {
            self.lowest_rank = entry.rank;
        }
        if let Some(index) = &mut self.index {
            index.insert((id, entry.rank, Reverse(entry.serial)), key);
        }
    }

    #[inline]
    pub(super) fn remove<J>(&mut self, id: LevelId, entry: &Entry<J>) {
        if let Some(index) = &mut self.index {
            index.remove(&(id, entry.rank, Reverse(entry.serial)));
        }
    }

    #[inline]
    pub(super) fn may_have_any_below(&self, rank: Rank) -> bool {
        self.lowest_rank < rank
    }

    /// The entry that is the first to give back its slots of `id`.
    pub(super) fn first<J>(
        &mut self,
        id: LevelId,
        levels: &Arena<Level>,
        entries: &Arena<Entry<J>>,
    ) -> Option<Key> {
        if self.index.is_none() {
            self.build_index(levels, entries);
        }
        let mut from_first = self.index.as_ref()?.range((id, Rank::LOWEST, Reverse(u64::MAX))..);
        from_first.next().filter(|((level, ..), _)| *level == id).map(|(_, &key)| key)
    }

    #[cold]
    fn build_index<J>(&mut self, levels: &Arena<Level>, entries: &Arena<Entry<J>>) {
        self.index = Some(BTreeMap::new());
        for (key, entry) in entries.keys().map(|key| (key, &entries[key])) {
            let Position::Waits(waits_at) = entry.position else { continue };
            let path = std::iter::successors(Some(entry.request.level), |&id| levels[id].parent);
            path.take_while(|&id| id != waits_at).for_each(|id| self.add(id, key, entry));
        }
    }
}
