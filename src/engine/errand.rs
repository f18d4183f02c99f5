//! What is left to do for jobs that have ended.
//!
//! Errands wake tasks, after which a worker has to yield. Putting them off lets it go on to the next
//! job, and lets one lock and one wake serve many jobs.

use std::task::Waker;

use crate::admission::Ticket;

/// What one job leaves.
#[derive(Default)]
#[must_use]
pub(super) struct Errand {
    /// The ledger has to be settled.
    pub(super) settle: bool,
    /// The job's slot, if it is still to be freed.
    pub(super) free: Option<Ticket>,
    /// The receiver of its result.
    pub(super) wake: Option<Waker>,
}

/// What many jobs have left.
#[derive(Default)]
#[repr(C)]
pub(super) struct Errands {
    pub(super) settle: bool,
    pub(super) wakes: Vec<Waker>,
    /// Freed as part of settling.
    pub(super) frees: Vec<Ticket>,
}

impl Errands {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.settle && self.wakes.is_empty()
    }

    /// Takes over all of `errand` but its wake, which its worker may rather do itself.
    #[inline]
    pub(super) fn adopt(&mut self, errand: &mut Errand) {
        self.settle |= std::mem::take(&mut errand.settle);
        if let Some(ticket) = errand.free.take() {
            self.frees.push(ticket);
            self.settle = true;
        }
    }
}
