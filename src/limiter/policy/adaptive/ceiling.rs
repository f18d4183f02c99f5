//! The most slots that a backend which pushes back will stand.
//!
//! Each refusal takes one job off, and many served jobs put one back. That fixes the share of
//! refusals, however long either takes.

use tokio::time::Instant;

use super::Sample;

/// So many served jobs make room for one more.
const SERVED_PER_PROBE: f64 = 30.0;

pub(super) struct Ceiling {
    slots: f64,
    pushback: Option<Pushback>,
    /// Since when `served_slot_seconds` has been summed: the end of the last pushback.
    since: Option<Instant>,
    served_slot_seconds: f64,
}

/// A run of refusals, which lasts until a job that started after them all is served.
struct Pushback {
    slots_before: f64,
    latest: Instant,
}

impl Ceiling {
    pub(super) fn new() -> Self {
        Self { slots: f64::INFINITY, pushback: None, since: None, served_slot_seconds: 0.0 }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots as usize
    }

    pub(super) fn lower(
        &mut self,
        now: Instant,
        weight: usize,
        in_use: usize,
        capacity: usize,
        lowest: usize,
    ) {
        // The fraction lets the next served job undo a stray report.
        let mut slots = self.slots.min(capacity as f64 + 0.99);
        // Taking away idle slots one by one would change nothing for a long time.
        if capacity > in_use.saturating_add(weight) {
            slots = (slots + in_use as f64) / 2.0;
        }
        self.pushback.get_or_insert(Pushback { slots_before: slots, latest: now }).latest = now;
        self.slots = (slots - weight as f64).max(lowest as f64);
    }

    /// Notes a job that was served.
    pub(super) fn raise(&mut self, sample: &Sample) {
        let since = *self.since.get_or_insert(sample.granted);
        self.served_slot_seconds += sample.weight as f64 * sample.hold().as_secs_f64();
        self.slots += sample.weight as f64 / SERVED_PER_PROBE;
        // A spent quota refuses everything until it is renewed, which cuts far too deep. So go back
        // to the load that the backend did serve.
        if let Some(pushback) = self.pushback.take_if(|it| sample.granted >= it.latest) {
            let load = self.served_slot_seconds / (sample.now - since).as_secs_f64();
            self.slots = self.slots.max(load.min(pushback.slots_before));
            (self.since, self.served_slot_seconds) = (Some(sample.now), 0.0);
        }
    }
}
