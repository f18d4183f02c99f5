//! A slot that can outlast its request.

use std::fmt;
use std::sync::{Arc, OnceLock};

use http::Extensions;
use smallvec::SmallVec;

use crate::Pool;
use crate::limiter::Ticket;
use crate::stats::Outcome;

/// Keeps a request's slot in use. [`expose_slot`](super::HttpLimitLayer::expose_slot) puts one in
/// the request's extensions.
///
/// The slot is free once the request is done and every clone is dropped, and
/// [`Pool::release_timeout`] and [`Pool::wait_idle`] wait for that. It is then counted with the
/// request's outcome: completed, cancelled or panicked. Behind several layers that expose their
/// slots, one `Slot` keeps them all.
///
/// Like a [`Permit`](crate::Permit), it does not make the task that keeps it a job of the pool:
/// [`without_slot`](crate::without_slot) and [`report_overload`](crate::report_overload) don't
/// find it there.
#[derive(Clone)]
#[must_use = "dropping the last clone frees the slot"]
pub struct Slot(SmallVec<[Arc<Shared>; 1]>);

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut slot = f.debug_tuple("Slot");
        self.0.iter().for_each(|shared| _ = slot.field(&shared.pool));
        slot.finish()
    }
}

/// Shared by a request and the clones of its [`Slot`]. The last of them frees the slot.
pub(super) struct Shared {
    pool: Pool,
    /// Set when a request that got a slot ends.
    ended: OnceLock<(Ticket, Outcome)>,
}

impl Shared {
    /// Adds a new one to the `Slot` in `extensions`, which an outer layer may have put there.
    pub(super) fn expose(pool: &Pool, extensions: &mut Extensions) -> Arc<Self> {
        let shared = Arc::new(Self { pool: pool.clone(), ended: OnceLock::new() });
        extensions.get_or_insert_with(|| Slot(SmallVec::new())).0.push(shared.clone());
        shared
    }

    #[inline]
    pub(super) fn release_on_drop(&self, ticket: Ticket, outcome: Outcome) {
        self.ended.set((ticket, outcome)).expect("a request ends once");
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some((ticket, outcome)) = self.ended.take() {
            self.pool.scheduler().release(ticket, outcome);
        }
    }
}
