//! Entries in order of priority, and then of arrival.

use super::request::Priority;
use crate::util::{Key, Links, List};

/// A [`Priority`], or the one above them all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u8);

impl Rank {
    pub(super) const LOWEST: Self = Self(Priority::Low as u8);
    /// For work that takes back the slots that it gave up.
    pub(super) const RETURNING: Self = Self(Priority::High as u8 + 1);
}

impl From<Priority> for Rank {
    #[inline]
    fn from(priority: Priority) -> Self {
        Self(priority as u8)
    }
}

#[derive(Default)]
pub(super) struct WaitQueue {
    lists: [List; Rank::RETURNING.0 as usize + 1],
    /// A bit for each list that is not empty.
    occupied: u8,
}

impl WaitQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// Whether anyone is ahead of a newcomer of `rank`.
    #[inline]
    pub(super) fn is_ahead_of(&self, rank: Rank) -> bool {
        self.occupied >> rank.0 != 0
    }

    #[inline]
    pub(super) fn highest_rank(&self) -> Option<Rank> {
        self.occupied.checked_ilog2().map(|bit| Rank(bit as u8))
    }

    #[inline]
    pub(super) fn list(&self, rank: Rank) -> &List {
        &self.lists[usize::from(rank.0)]
    }

    #[inline]
    pub(super) fn head(&self) -> Option<Key> {
        self.list(self.highest_rank()?).front()
    }

    /// The entries, from the head on.
    pub(super) fn iter<'a>(
        &self,
        links: impl Fn(Key) -> &'a Links + Copy,
    ) -> impl Iterator<Item = Key> {
        self.lists.iter().rev().flat_map(move |list| list.iter(links))
    }

    /// The first entry of each rank.
    pub(super) fn heads(&self) -> impl Iterator<Item = Key> {
        self.lists.iter().filter_map(List::front)
    }

    #[inline]
    pub(super) fn push_back<'a>(&mut self, rank: Rank, key: Key, links: impl Fn(Key) -> &'a Links) {
        self.occupied |= 1 << rank.0;
        self.list(rank).push_back(key, |key| links(key));
    }

    pub(super) fn push_front<'a>(
        &mut self,
        rank: Rank,
        key: Key,
        links: impl Fn(Key) -> &'a Links,
    ) {
        self.occupied |= 1 << rank.0;
        self.list(rank).push_front(key, |key| links(key));
    }

    #[inline]
    pub(super) fn remove<'a>(&mut self, rank: Rank, key: Key, links: impl Fn(Key) -> &'a Links) {
        self.list(rank).remove(key, |key| links(key));
        if self.list(rank).is_empty() {
            self.occupied &= !(1 << rank.0);
        }
    }
}
