//! The root's wait queue, for as long as it can do without entries.
//!
//! A request is *plain* if it asks for one slot of the root at normal priority, in a pool that times
//! nothing. While all requests are plain they only take turns, and a ring buffer does that with far
//! less memory passing from thread to thread than the tree. Before anything else is asked of them
//! they are all given entries, so the two never hold requests at the same time.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::util::Key;

/// A buffer is never shrunk below this many places.
const MIN_KEPT_CAPACITY: usize = 1024;

pub(super) enum Place<J> {
    Job(J),
    /// With its `Notify`, from `keep_waiting` until it is notified.
    Waiter(Option<Arc<Notify>>),
}

/// What has become of a waiter that joined the queue.
pub(super) enum WaiterStatus {
    /// It has this many places ahead of it.
    Waiting(usize),
    /// It has been given a slot.
    Granted,
    /// It was given a slot, but the pool closed before it learnt of that.
    Revoked,
    /// It is in the tree.
    Entry(Key),
}

pub(super) struct PlainQueue<J> {
    places: VecDeque<Place<J>>,
    /// The number of the first place. The others follow on from it.
    first: u64,
    /// The waiters that have been given a slot, and have yet to take it or leave.
    granted: usize,
    /// Waiters with lower numbers have had their slots taken back.
    revoked_before: u64,
}

impl<J> PlainQueue<J> {
    pub(super) fn new() -> Self {
        Self { places: VecDeque::new(), first: 0, granted: 0, revoked_before: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Returns the place's number.
    #[inline]
    pub(super) fn push(&mut self, place: Place<J>) -> u64 {
        let number = self.first + self.places.len() as u64;
        self.places.push_back(place);
        number
    }

    /// Takes the first place, which has been given a slot.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Place<J>> {
        let place = self.places.pop_front()?;
        self.first += 1;
        self.granted += usize::from(matches!(place, Place::Waiter(_)));
        let worth_keeping = MIN_KEPT_CAPACITY.max(self.places.len() * 2);
        if self.places.capacity() > worth_keeping * 2 {
            self.places.shrink_to(worth_keeping);
        }
        Some(place)
    }

    #[inline]
    pub(super) fn at(&mut self, index: usize) -> &mut Place<J> {
        &mut self.places[index]
    }

    #[inline]
    pub(super) fn find(&self, number: u64) -> WaiterStatus {
        match number.checked_sub(self.first) {
            // The queue has been drained. Nothing joins it until the entries are all gone, this
            // waiter's too, so `first` has not moved.
            Some(index) if self.is_empty() => WaiterStatus::Entry(key_for(index as usize)),
            Some(index) => WaiterStatus::Waiting(index as usize),
            None if number < self.revoked_before => WaiterStatus::Revoked,
            None => WaiterStatus::Granted,
        }
    }

    /// A waiter that was `Granted` has taken its slot, or given it up.
    #[inline]
    pub(super) fn forget_grant(&mut self) {
        self.granted -= 1;
    }

    /// Takes back the slots of the waiters that are `Granted`, and returns how many they were.
    pub(super) fn revoke_grants(&mut self) -> usize {
        self.revoked_before = self.first;
        mem::take(&mut self.granted)
    }

    /// Takes all the places, each with the key that its entry has to get.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Key, Place<J>)> + use<J> {
        (0..).map(key_for).zip(mem::take(&mut self.places))
    }
}

/// An empty arena gives out its keys in order, so a waiter finds its entry without a table.
#[inline]
fn key_for(index: usize) -> Key {
    Key::MIN.saturating_add(index as u32)
}
