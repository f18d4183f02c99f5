//! The lock-free way to take and free one slot of the root.
//!
//! Two counters only ever rise: slots taken and slots freed. A slot may be taken while
//! `taken < freed + lead`. Takers and freers write to different cache lines, and the counters
//! double as the totals of accepted and completed work.
//!
//! Whoever locks the ledger first shuts the gate to takers, and may open it again with a new
//! [`Allowance`]. Freeing is never shut out; the ledger asks to be told of it instead.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::Ticket;
use crate::base::shim::AtomicU64;

#[cfg(all(test, not(formic_loom)))]
mod tests;

/// Both counters count in twos, leaving the low bit for a flag.
const ONE: u64 = 2;
/// On `taken`: ask the ledger.
const SHUT: u64 = 1;
/// On `freed`: someone awaits a slot, so whoever frees one must have the ledger settled.
const REPORT: u64 = 1;
/// More slots than can ever be taken, and small enough for signed arithmetic.
const PLENTY: u64 = 1 << 60;

pub(crate) struct Gate {
    inward: CachePadded<Inward>,
    freed: CachePadded<AtomicU64>,
}

#[derive(Default)]
struct Inward {
    taken: AtomicU64,
    /// How far `taken` may run ahead of `freed`, in two's complement.
    lead: AtomicU64,
    /// The value of `taken` at which waiters have been passed often enough.
    last_pass: AtomicU64,
    /// An earlier value of `freed`, which saves reading the freers' cache line.
    freed_before: AtomicU64,
    refused: AtomicU64,
}

/// What the ledger lets the gate hand out.
pub(super) struct Allowance {
    pub(super) capacity: usize,
    /// More than the capacity just after that has shrunk.
    pub(super) in_use: usize,
    /// How many newcomers may pass the waiters, if there are any.
    pub(super) passes: Option<u32>,
}

/// The gate's counters as the ledger last saw them.
#[derive(Default)]
pub(super) struct Tally {
    taken: u64,
    freed: u64,
    refused: u64,
    reporting: bool,
}

/// What went through the gate since the ledger last looked.
#[derive(Default)]
pub(super) struct Traffic {
    pub(super) taken: u64,
    pub(super) freed: u64,
    pub(super) refused: u64,
}

impl Gate {
    pub(super) fn new() -> Self {
        let inward = Inward { taken: AtomicU64::new(SHUT), ..Inward::default() };
        Self { inward: CachePadded::new(inward), freed: CachePadded::default() }
    }

    /// Takes a slot. `None` means that the ledger has to be asked.
    #[inline]
    pub(crate) fn take(&self) -> Option<Ticket> {
        let mut taken = self.inward.taken.load(Acquire);
        while taken & SHUT == 0
            && taken < self.inward.last_pass.load(Relaxed)
            && self.has_room(taken)
        {
            match self.inward.taken.compare_exchange(taken, taken + ONE, AcqRel, Acquire) {
                Ok(_) => return Some(Ticket::counted(taken)),
                Err(current) => taken = current,
            }
        }
        None
    }

    /// Counts a refusal if the pool is known to be open and full.
    #[inline]
    pub(crate) fn refuse_if_full(&self) -> bool {
        let taken = self.inward.taken.load(Acquire);
        let full = taken & SHUT == 0 && !self.has_room(taken);
        if full {
            self.inward.refused.fetch_add(1, Relaxed);
        }
        full
    }

    /// Frees a slot as completed. Returns whether the caller must have the ledger settled.
    #[inline]
    #[must_use]
    pub(crate) fn free(&self) -> bool {
        self.freed.fetch_add(ONE, AcqRel) & REPORT != 0
    }

    #[inline]
    fn has_room(&self, taken: u64) -> bool {
        let lead = self.inward.lead.load(Acquire);
        let fits = |freed: u64| (taken as i64) < freed.wrapping_add(lead) as i64;
        let freed_before = self.inward.freed_before.load(Acquire);
        if fits(freed_before) {
            return true;
        }
        let freed = self.freed.load(Acquire) & !REPORT;
        if freed != freed_before {
            self.inward.freed_before.store(freed, Release);
        }
        fits(freed)
    }

    /// Stops takers, so that the ledger sees every slot in use.
    #[inline]
    pub(super) fn shut(&self, tally: &mut Tally) -> Traffic {
        let mut traffic = Traffic::default();
        if self.inward.taken.load(Relaxed) & SHUT == 0 {
            let taken = self.inward.taken.fetch_or(SHUT, AcqRel);
            traffic.taken = advance(&mut tally.taken, taken) / ONE;
        }
        traffic.freed = advance(&mut tally.freed, self.freed.load(Acquire) & !REPORT) / ONE;
        traffic.refused = advance(&mut tally.refused, self.inward.refused.load(Relaxed));
        traffic
    }

    /// Turns reports of freed slots on or off. Returns any that were freed too early to report.
    #[inline]
    pub(super) fn report_frees(&self, wanted: bool, tally: &mut Tally) -> Option<Traffic> {
        if wanted == tally.reporting {
            return None;
        }
        tally.reporting = wanted;
        let freed = self.freed.fetch_xor(REPORT, AcqRel);
        (wanted && freed != tally.freed).then(|| Traffic {
            freed: advance(&mut tally.freed, freed) / ONE,
            ..Traffic::default()
        })
    }

    #[inline]
    pub(super) fn open(&self, allowance: Allowance, tally: &mut Tally) {
        // Skipping a value fails the exchange of any taker that read the old allowance.
        tally.taken += ONE;
        let excess = |more: usize, less| (more.saturating_sub(less) as u64).min(PLENTY);
        let Allowance { capacity, in_use, passes } = allowance;
        let free = excess(capacity, in_use).wrapping_sub(excess(in_use, capacity));
        let lead = tally.taken.wrapping_sub(tally.freed).wrapping_add(free.wrapping_mul(ONE));
        let last_pass = passes.map_or(u64::MAX, |n| tally.taken + u64::from(n) * ONE);
        self.inward.lead.store(lead, Release);
        self.inward.last_pass.store(last_pass, Relaxed);
        self.inward.taken.store(tally.taken, Release);
    }
}

fn advance(seen: &mut u64, current: u64) -> u64 {
    current - std::mem::replace(seen, current)
}
