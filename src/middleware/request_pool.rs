//! Which pool a request takes its slot from.

use std::sync::Arc;

use crate::Pool;
use crate::pool::PoolRef;

/// The pool that `select` chose, or else the layer's own. That one is reached through the settings,
/// because cloning their `Arc` takes half the atomic operations of cloning a `Pool`.
pub(super) struct RequestPool<Settings> {
    pub(super) settings: Arc<Settings>,
    pub(super) selected: Option<Pool>,
}

impl<Settings> RequestPool<Settings> {
    /// `None`, without calling `select`, if the request bypasses the limit.
    #[inline]
    pub(super) fn choose(
        settings: &Arc<Settings>,
        bypass: bool,
        select: impl FnOnce() -> Option<Pool>,
    ) -> Option<Self> {
        (!bypass).then(|| Self { selected: select(), settings: settings.clone() })
    }
}

impl<Settings: AsRef<Pool>> PoolRef for RequestPool<Settings> {
    #[inline]
    fn pool(&self) -> &Pool {
        self.selected.as_ref().unwrap_or_else(|| (*self.settings).as_ref())
    }
}
