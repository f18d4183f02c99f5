//! Takes and frees one slot of the root, or refuses for want of one, without the pool's lock.
//!
//! While nobody waits, the limiter can lend its free slots to one atomic word. Whoever locks to
//! make a change first takes them back, so the limiter always decides on exact counts.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::request::Ticket;
use crate::shim::AtomicU64;

#[cfg(all(test, not(formic_loom)))]
mod tests;

/// The word holds the free slots in its lowest bits, then two flags, then the slots taken so far.
/// It is 0 while the fast path is closed.
const FREE: u64 = (1 << 24) - 1;
const OPEN: u64 = FREE + 1;
/// The limiter has no free slot besides these.
const ALL_LENT: u64 = OPEN << 1;
const ONE_TAKEN: u64 = ALL_LENT << 1;
/// Leaves room in `FREE` for slots that were taken under the lock and are freed here.
const MAX_LENT: u64 = FREE / 2;

#[derive(Default)]
pub(crate) struct FastPath {
    word: AtomicU64,
    refused: AtomicU64,
}

/// The slots that the fast path was opened with.
pub(super) struct Loan(u64);

impl FastPath {
    /// `None` means that the limiter has to be asked.
    #[inline]
    pub(crate) fn acquire(&self) -> Option<Ticket> {
        let take = |word: u64| (word & FREE > 0).then(|| word - 1)?.checked_add(ONE_TAKEN);
        self.word.fetch_update(AcqRel, Acquire, take).ok().map(|_| Ticket(None))
    }

    /// Frees the slot of work that has completed. False means that the limiter has to.
    #[inline]
    pub(crate) fn release(&self, ticket: Ticket) -> bool {
        let free = |word: u64| (word & OPEN != 0 && word & FREE < FREE).then_some(word + 1);
        ticket.0.is_none() && self.word.fetch_update(AcqRel, Acquire, free).is_ok()
    }

    /// Counts a refusal if the pool is known to be open and full.
    #[inline]
    pub(crate) fn refuse_if_full(&self) -> bool {
        let full = self.word.load(Acquire) & (ALL_LENT | FREE) == ALL_LENT;
        if full {
            self.refused.fetch_add(1, Relaxed);
        }
        full
    }

    /// All the refusals so far, of which the limiter is never told.
    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    pub(super) fn open(&self, free: usize) -> Loan {
        let lent = MAX_LENT.min(free as u64);
        let all_lent = if lent == free as u64 { ALL_LENT } else { 0 };
        self.word.store(OPEN | all_lent | lent, Release);
        Loan(lent)
    }

    /// Returns how many slots were taken, and how many were freed.
    pub(super) fn close(&self, Loan(lent): Loan) -> (u64, u64) {
        let word = self.word.swap(0, AcqRel);
        let taken = word / ONE_TAKEN;
        (taken, taken + (word & FREE) - lent)
    }
}
