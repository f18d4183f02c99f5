//! Tells which of the flows that meet in one wait queue ask for no more than an equal share of it.
//!
//! A *flow* is the work of one child of a level, or the level's own. It is named by a hash and not
//! by its level, since a key is forgotten whenever it has no work for a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

#[cfg(test)]
mod tests;

/// Slots in the window before this one, and in this one.
type Counts = [usize; 2];

#[derive(Clone, Default)]
pub(crate) struct Shares {
    window_start: Option<Instant>,
    asked: BTreeMap<u64, Counts>,
    granted: Counts,
}

impl Shares {
    /// `flow` asks for `slots`. Returns whether it has lately asked for no more than its share of
    /// what was granted. Such flows can't overload the queue, even all together.
    pub(crate) fn ask(&mut self, flow: u64, slots: usize, now: Instant, window: Duration) -> bool {
        let age = now - *self.window_start.get_or_insert(now);
        // Windows roll only when someone asks, so after a silence both are out of date.
        if age >= window.saturating_mul(2) {
            *self = Self { window_start: Some(now), ..Self::default() };
        } else if age >= window {
            let roll = |counts: &mut Counts| *counts = [counts[1], 0];
            self.window_start = Some(now);
            roll(&mut self.granted);
            self.asked.retain(|_, counts| {
                roll(counts);
                counts[0] > 0
            });
        }
        let asked = self.asked.entry(flow).or_default();
        add(asked, slots);
        let (asked, flows) = (total(*asked), self.asked.len());
        flows > 1 && asked <= total(self.granted) / flows
    }

    pub(crate) fn grant(&mut self, slots: usize) {
        add(&mut self.granted, slots);
    }
}

fn add([_, current]: &mut Counts, slots: usize) {
    *current = current.saturating_add(slots);
}

fn total([before, current]: Counts) -> usize {
    before.saturating_add(current)
}
