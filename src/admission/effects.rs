//! What the ledger wants done once its lock is released.

use std::task::Waker;

use tokio_util::sync::CancellationToken;

use super::{Anchor, Ticket};
use crate::telemetry::Reading;

pub(crate) enum Chore<J> {
    /// A queued job now has this slot.
    Start(J, Ticket),
    Wake(Waker),
    Signal(CancellationToken),
    DropWaker(Waker),
    DropAnchor(Anchor),
    /// Other idle workers may be wanted than there are.
    ReviewWorkers,
}

pub(crate) struct Effects<J> {
    /// In order.
    pub(crate) chores: Vec<Chore<J>>,
    pub(crate) readings: Vec<Reading>,
}

impl<J> Default for Effects<J> {
    fn default() -> Self {
        Self { chores: Vec::new(), readings: Vec::new() }
    }
}
