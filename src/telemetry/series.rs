//! The series of one name in one recorder, which all the pools of that name share.
//!
//! A gauge is always set, never incremented, so it is right even in a recorder that was installed
//! late, or that has dropped the series as idle.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Label, Level, Metadata, Recorder, Unit};
use tokio::time::Instant;

use super::report::{Figures, Report};
use crate::Stats;

/// An exporter may drop a series that it finds idle, and its handle then silently does nothing.
const REGISTER_EVERY: Duration = Duration::from_secs(1);

const METADATA: Metadata<'static> = Metadata::new("formic", Level::INFO, Some(module_path!()));

/// A name and a description. A subpool has only the first `SUBPOOL_GAUGES`.
const GAUGES: [(&str, &str); 7] = [
    ("capacity", "Slots"),
    ("running", "Slots in use"),
    ("queued", "Jobs accepted that have no slot yet"),
    ("waiting", "Callers waiting to be admitted"),
    ("workers", "Workers, busy or idle"),
    ("idle_workers", "Workers with nothing to do"),
    ("overdue", "Holders that have had their slots too long"),
];
const SUBPOOL_GAUGES: usize = 4;

const LEASE_GAUGES: [(&str, &str); 2] =
    [("granted", "Slots leased to this process"), ("lease_held", "1 while the lease holds")];

type ExtraLabel = Option<(&'static str, &'static str)>;

/// A name, a description and a label.
const COUNTERS: [(&str, &str, ExtraLabel); 9] = [
    ("accepted_total", "Work let in", None),
    ("finished_total", "Work ended", Some(("outcome", "completed"))),
    ("finished_total", "Work ended", Some(("outcome", "panicked"))),
    ("finished_total", "Work ended", Some(("outcome", "cancelled"))),
    ("rejected_total", "Work refused", Some(("reason", "overload"))),
    ("rejected_total", "Work refused", Some(("reason", "closed"))),
    ("rejected_total", "Work refused", Some(("reason", "timeout"))),
    ("rejected_total", "Work refused", Some(("reason", "would_deadlock"))),
    ("rejected_total", "Work refused", Some(("reason", "no_runtime"))),
];

const HISTOGRAMS: [(&str, &str); 2] =
    [("wait_seconds", "Time from arrival to a slot"), ("held_seconds", "Time a slot was held")];

/// What one pool adds to each gauge and counter, in the order of their tables.
#[derive(Clone, Copy, Default)]
pub(super) struct Values {
    gauges: [usize; GAUGES.len()],
    counters: [u64; COUNTERS.len()],
}

impl Values {
    #[inline]
    pub(super) fn of(figures: &Figures) -> Self {
        let Stats { capacity, running, queued, waiting, workers, idle_workers, .. } = figures.stats;
        let Stats { accepted, completed, panicked, cancelled, .. } = figures.stats;
        let [overload, closed, timeout, deadlock, no_runtime] = figures.refusals;
        Self {
            gauges: [capacity, running, queued, waiting, workers, idle_workers, figures.overdue],
            counters: [
                accepted, completed, panicked, cancelled, overload, closed, timeout, deadlock,
                no_runtime,
            ],
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn of_lease(slots: Option<usize>) -> Self {
        let mut values = Self::default();
        (values.gauges[0], values.gauges[1]) = (slots.unwrap_or(0), slots.is_some().into());
        values
    }
}

/// Where pools of one name find the series that they share.
static REGISTRY: Mutex<BTreeMap<Id, Weak<Series>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) pool: String,
    pub(super) subpool: Option<String>,
    /// It names the gauges of the subpool's lease, in place of its other series.
    pub(super) is_lease: bool,
}

/// The address of a recorder, and a name.
type Id = (usize, Name);

/// The facade gives a recorder no other identity.
pub(super) fn address_of(recorder: &dyn Recorder) -> usize {
    std::ptr::from_ref(recorder).addr()
}

/// Ignores poison, since a recorder may panic under the lock.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Series {
    id: Id,
    handles: Mutex<Handles>,
}

struct Handles {
    /// While the time is in this range, there is no need to register again. It reaches into the past
    /// too, because runtimes whose clocks are paused disagree about the time.
    fresh: Option<Range<Instant>>,
    /// Each with its sum over the pools.
    gauges: Vec<(Key, Gauge, u128)>,
    gauge_table: &'static [(&'static str, &'static str)],
    counters: Vec<(Key, Counter)>,
    histograms: Vec<(Key, Histogram)>,
}

impl Series {
    pub(super) fn get_or_create(recorder: usize, name: &Name) -> Arc<Self> {
        let (id, mut registry) = ((recorder, name.clone()), lock(&REGISTRY));
        registry.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let series = Arc::new(Self { id: id.clone(), handles: Mutex::new(Handles::new(name)) });
            registry.insert(id, Arc::downgrade(&series));
            series
        })
    }

    pub(super) fn recorder_address(&self) -> usize {
        self.id.0
    }

    /// Records that one pool has gone from `before` to `after`, and the durations in its `report`.
    /// `current` is given if this series' recorder is the current one: only then can it register.
    pub(super) fn record(
        &self,
        before: &Values,
        after: &Values,
        report: &Report,
        current: Option<(&dyn Recorder, Instant)>,
    ) {
        let mut handles = lock(&self.handles);
        let gauges = before.gauges.iter().zip(&after.gauges);
        // All the sums come first, in case the recorder panics.
        for ((.., sum), (&before, &after)) in handles.gauges.iter_mut().zip(gauges.clone()) {
            *sum = *sum + after as u128 - before as u128;
        }
        if let Some((recorder, now)) = current {
            if !handles.fresh.as_ref().is_some_and(|fresh| fresh.contains(&now)) {
                handles.register(recorder, now);
            }
        }
        for ((_, gauge, sum), (before, after)) in handles.gauges.iter().zip(gauges) {
            if after != before {
                gauge.set(*sum as f64);
            }
        }
        let counters = before.counters.iter().zip(&after.counters);
        for ((_, counter), (before, after)) in handles.counters.iter().zip(counters) {
            if after > before {
                counter.increment(after - before);
            }
        }
        for ((_, histogram), times) in handles.histograms.iter().zip([&report.waited, &report.held])
        {
            times.iter().for_each(|&time| histogram.record(time));
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        // The name may have been given a new series in the meantime.
        if registry.get(&self.id).is_some_and(|series| series.strong_count() == 0) {
            registry.remove(&self.id);
        }
    }
}

impl Handles {
    fn new(Name { pool, subpool, is_lease }: &Name) -> Self {
        let (prefix, gauges, counters, histograms): (_, &[_], &[_], &[_]) = match subpool {
            Some(_) if *is_lease => ("formic_fleet", &LEASE_GAUGES, &[], &[]),
            Some(_) => ("formic_subpool", &GAUGES[..SUBPOOL_GAUGES], &COUNTERS, &HISTOGRAMS),
            None => ("formic", &GAUGES, &COUNTERS, &HISTOGRAMS),
        };
        let key = |name: &str, extra: ExtraLabel| {
            let mut labels = vec![Label::new("pool", pool.clone())];
            labels.extend(subpool.clone().map(|subpool| Label::new("subpool", subpool)));
            labels.extend(extra.map(|(label, value)| Label::new(label, value)));
            Key::from_parts(KeyName::from(Arc::<str>::from(format!("{prefix}_{name}"))), labels)
        };
        Self {
            fresh: None,
            gauges: gauges.iter().map(|(name, ..)| (key(name, None), Gauge::noop(), 0)).collect(),
            gauge_table: gauges,
            counters: counters
                .iter()
                .map(|&(name, _, extra)| (key(name, extra), Counter::noop()))
                .collect(),
            histograms: histograms
                .iter()
                .map(|(name, _)| (key(name, None), Histogram::noop()))
                .collect(),
        }
    }

    fn register(&mut self, recorder: &dyn Recorder, now: Instant) {
        self.fresh = Some(now.checked_sub(REGISTER_EVERY).unwrap_or(now)..now + REGISTER_EVERY);
        for ((key, gauge, sum), &(_, description)) in self.gauges.iter_mut().zip(self.gauge_table) {
            recorder.describe_gauge(key.name_shared(), None, description.into());
            *gauge = recorder.register_gauge(key, &METADATA);
            gauge.set(*sum as f64);
        }
        for ((key, counter), (_, description, ..)) in self.counters.iter_mut().zip(COUNTERS) {
            recorder.describe_counter(key.name_shared(), None, description.into());
            *counter = recorder.register_counter(key, &METADATA);
            // So that it is not dropped as idle between two registrations, and a count lost.
            counter.increment(0);
        }
        for ((key, histogram), (_, description)) in self.histograms.iter_mut().zip(HISTOGRAMS) {
            recorder.describe_histogram(key.name_shared(), Some(Unit::Seconds), description.into());
            *histogram = recorder.register_histogram(key, &METADATA);
        }
    }
}
