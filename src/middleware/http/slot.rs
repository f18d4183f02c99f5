//! A slot that can outlast its request.

use std::fmt;
use std::sync::{Arc, OnceLock};

use http::Extensions;
use http::request::Parts;
use smallvec::SmallVec;

use super::Settings;
use crate::Pool;
use crate::limiter::Ticket;
use crate::middleware::call::Lane;
use crate::pool::PoolRef;
use crate::stats::Outcome;

/// Keeps a request's slot in use. [`expose_slot`](super::HttpLimitLayer::expose_slot) puts one in
/// the request's extensions.
///
/// The slot is free once the request is done and every clone is dropped, and drains wait for that.
/// It then counts as the request ended: completed, cancelled or panicked. Behind several layers that
/// expose their slots, one `Slot` keeps them all.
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
struct Shared {
    pool: Pool,
    /// Set when a request that got a slot ends.
    ended: OnceLock<(Ticket, Outcome)>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some((ticket, outcome)) = self.ended.take() {
            self.pool.scheduler().release(ticket, outcome);
        }
    }
}

/// The pool of an HTTP request, and whoever shares its slot.
pub(super) struct HttpLane {
    lane: Lane<Settings>,
    shared: Option<Arc<Shared>>,
}

impl HttpLane {
    /// The layer's own pool, with a slot that is not shared.
    #[inline]
    pub(super) fn plain(settings: &Arc<Settings>) -> Self {
        Self { lane: Lane { settings: settings.clone(), selected: None }, shared: None }
    }

    /// Asks the layer's hooks about a request, and gives it its `Slot` if that is exposed. `None` if
    /// it bypasses the limit.
    pub(super) fn choose(settings: &Arc<Settings>, request: &mut Parts) -> Option<Self> {
        let bypass = settings.bypass.as_ref().is_some_and(|bypass| bypass(request));
        let lane = Lane::choose(settings, bypass, || settings.select.as_ref()?(request))?;
        let shared = settings.expose_slot.then(|| expose(lane.pool(), &mut request.extensions));
        Some(Self { lane, shared })
    }

    #[inline]
    pub(super) fn settings(&self) -> &Arc<Settings> {
        &self.lane.settings
    }
}

impl PoolRef for HttpLane {
    #[inline]
    fn pool(&self) -> &Pool {
        self.lane.pool()
    }

    #[inline]
    fn release(&self, ticket: Ticket, outcome: Outcome) {
        match &self.shared {
            Some(shared) => shared.ended.set((ticket, outcome)).expect("a request ends once"),
            None => self.lane.release(ticket, outcome),
        }
    }
}

fn expose(pool: &Pool, extensions: &mut Extensions) -> Arc<Shared> {
    let shared = Arc::new(Shared { pool: pool.clone(), ended: OnceLock::new() });
    extensions.get_or_insert_with(|| Slot(SmallVec::new())).0.push(shared.clone());
    shared
}
