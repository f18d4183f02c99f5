//! What is measured under the pool's lock, to be recorded after it.
#![cfg_attr(not(feature = "metrics"), allow(dead_code))]

use std::time::Duration;

use smallvec::SmallVec;

use crate::Stats;

/// The state of the root or of a named subpool.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Figures {
    pub(crate) stats: Stats,
    /// In the order of `SubmitError`'s variants.
    pub(crate) refusals: [u64; 5],
    /// Holders that have had their slots for longer than `warn_if_held`.
    pub(crate) overdue: usize,
}

#[derive(Default)]
pub(crate) struct Report {
    /// Rises with each report, because threads may record reports out of order.
    pub(crate) version: u64,
    pub(crate) figures: Figures,
    /// The waits and the holds that have ended since the last report.
    pub(crate) waited: SmallVec<[Duration; 1]>,
    pub(crate) held: SmallVec<[Duration; 1]>,
}
