//! What the ledger wants done once its lock is released.

use std::task::Waker;

use tokio_util::sync::CancellationToken;

use super::{Anchor, Ticket};
use crate::telemetry::Reading;

pub(crate) struct Effects<J> {
    /// Queued jobs that now have a slot, in order.
    pub(crate) granted: Vec<(J, Ticket)>,
    pub(crate) chores: Vec<Chore>,
    pub(crate) readings: Vec<Reading>,
}

pub(crate) enum Chore {
    Wake(Waker),
    Signal(CancellationToken),
    DropWaker(Waker),
    DropAnchor(Anchor),
    /// Fewer idle workers may be wanted than there are.
    ReviewWorkers,
}

impl<J> Effects<J> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.granted.is_empty() && self.chores.is_empty() && self.readings.is_empty()
    }
}

impl<J> Default for Effects<J> {
    fn default() -> Self {
        Self { granted: Vec::new(), chores: Vec::new(), readings: Vec::new() }
    }
}
