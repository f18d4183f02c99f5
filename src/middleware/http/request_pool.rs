//! Which pool an HTTP request takes its slot from, and who frees that slot.

use std::sync::Arc;

use http::request::Parts;

use super::Settings;
use super::slot::Shared;
use crate::Pool;
use crate::limiter::Ticket;
use crate::middleware::request_pool::RequestPool;
use crate::pool::PoolRef;
use crate::stats::Outcome;

pub(super) struct HttpRequestPool {
    inner: RequestPool<Settings>,
    /// With `expose_slot`, this frees the slot in place of the request.
    shared: Option<Arc<Shared>>,
}

impl HttpRequestPool {
    /// The layer's own pool, with a slot that is not shared.
    #[inline]
    pub(super) fn without_hooks(settings: &Arc<Settings>) -> Self {
        Self { inner: RequestPool { settings: settings.clone(), selected: None }, shared: None }
    }

    /// Asks the layer's hooks about a request, and gives it its `Slot` if that is exposed. `None` if
    /// it bypasses the limit.
    pub(super) fn choose(settings: &Arc<Settings>, request: &mut Parts) -> Option<Self> {
        let bypass = settings.bypass.as_ref().is_some_and(|bypass| bypass(request));
        let inner = RequestPool::choose(settings, bypass, || settings.select.as_ref()?(request))?;
        let shared =
            settings.expose_slot.then(|| Shared::expose(inner.pool(), &mut request.extensions));
        Some(Self { inner, shared })
    }

    #[inline]
    pub(super) fn settings(&self) -> &Arc<Settings> {
        &self.inner.settings
    }
}

impl PoolRef for HttpRequestPool {
    #[inline]
    fn pool(&self) -> &Pool {
        self.inner.pool()
    }

    #[inline]
    fn release(&self, ticket: Ticket, outcome: Outcome) {
        match &self.shared {
            Some(shared) => shared.release_on_drop(ticket, outcome),
            None => self.inner.release(ticket, outcome),
        }
    }
}
