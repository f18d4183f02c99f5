//! A pool's handles in the `metrics` facade.

use std::cell::Cell;

use metrics::{Counter, Gauge, Histogram, IntoF64, Unit};

use super::Reading;
use crate::{Stats, SubmitError};

type Field<T> = fn(&Stats) -> T;

const GAUGES: [(&str, &str, Field<usize>); 5] = [
    ("formic_running", "Slots in use", |stats| stats.running),
    ("formic_queued", "Jobs accepted that have no slot yet", |stats| stats.queued),
    ("formic_waiting", "Callers waiting to be admitted", |stats| stats.waiting),
    ("formic_workers", "Workers, busy or idle", |stats| stats.workers),
    ("formic_idle_workers", "Workers with nothing to do", |stats| stats.idle_workers),
];

const OUTCOMES: [(&str, Field<u64>); 3] = [
    ("completed", |stats| stats.completed),
    ("panicked", |stats| stats.panicked),
    ("cancelled", |stats| stats.cancelled),
];

/// In the order of [`SubmitError`]'s variants.
const REASONS: [&str; 5] = ["overload", "closed", "timeout", "would_deadlock", "no_runtime"];

pub(super) struct Meters {
    capacity: Gauge,
    gauges: [Gauge; GAUGES.len()],
    accepted: Counter,
    finished: [Counter; OUTCOMES.len()],
    rejected: [Counter; REASONS.len()],
    waited: Histogram,
    held: Histogram,
}

impl Meters {
    /// `None` if no recorder is installed, so that the pool measures nothing in vain.
    pub(super) fn register(pool: &str) -> Option<Self> {
        let gauge = |name, about| {
            metrics::describe_gauge!(name, about);
            metrics::gauge!(name, "pool" => pool.to_owned())
        };
        let counter = |name, about, label: Option<(&'static str, &'static str)>| {
            metrics::describe_counter!(name, about);
            let labels = [("pool", pool)].into_iter().chain(label);
            let labels: Vec<_> = labels.map(|(key, value)| (key, value.to_owned())).collect();
            metrics::counter!(name, &labels)
        };
        let histogram = |name, about| {
            metrics::describe_histogram!(name, Unit::Seconds, about);
            metrics::histogram!(name, "pool" => pool.to_owned())
        };
        let meters = Self {
            capacity: gauge("formic_capacity", "Slots"),
            gauges: GAUGES.map(|(name, about, _)| gauge(name, about)),
            accepted: counter("formic_accepted_total", "Work let in", None),
            finished: OUTCOMES.map(|(outcome, _)| {
                counter("formic_finished_total", "Work ended", Some(("outcome", outcome)))
            }),
            rejected: REASONS.map(|reason| {
                counter("formic_rejected_total", "Work refused", Some(("reason", reason)))
            }),
            waited: histogram("formic_wait_seconds", "Time from arrival to a slot"),
            held: histogram("formic_held_seconds", "Time a slot was held"),
        };
        let heard = Cell::new(false);
        for gauge in meters.gauges.iter().chain([&meters.capacity]) {
            gauge.increment(Echo(&heard));
        }
        heard.get().then_some(meters)
    }

    pub(super) fn record(&self, reading: &Reading) {
        match reading {
            Reading::Waited(time) => self.waited.record(*time),
            Reading::Held(time) => self.held.record(*time),
            Reading::Changed(stats) => self.record_change(&stats[0], &stats[1]),
        }
    }

    /// Reports differences, which add up to the same whichever thread gets here first.
    fn record_change(&self, before: &Stats, after: &Stats) {
        if after.capacity != before.capacity {
            self.capacity.set(after.capacity as f64);
        }
        for (gauge, (_, _, field)) in self.gauges.iter().zip(GAUGES) {
            if field(after) != field(before) {
                gauge.increment(field(after) as f64 - field(before) as f64);
            }
        }
        let finished = self.finished.iter().zip(OUTCOMES.map(|(_, field)| field));
        let accepted: Field<u64> = |stats| stats.accepted;
        for (counter, field) in finished.chain([(&self.accepted, accepted)]) {
            if field(after) != field(before) {
                counter.increment(field(after) - field(before));
            }
        }
    }

    pub(super) fn count_refusal(&self, reason: SubmitError) {
        self.rejected[reason as usize].increment(1);
    }
}

/// A zero that notes being read. Only a gauge with a recorder behind it reads its argument.
struct Echo<'a>(&'a Cell<bool>);

impl IntoF64 for Echo<'_> {
    fn into_f64(self) -> f64 {
        self.0.set(true);
        0.0
    }
}
