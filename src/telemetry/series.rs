//! The series of one name in one recorder, which all the pools of that name share.
//!
//! A gauge is always set to its whole value, never moved by a difference. So it is true even if the
//! recorder has just come, or has dropped the series and been given it anew.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Label, Level, Metadata, Recorder, Unit};
use tokio::time::Instant;

use super::report::{Figures, Report};
use crate::Stats;

/// An exporter may drop a series that it finds idle, without a word to whoever holds its handle.
const REGISTER_EVERY: Duration = Duration::from_secs(1);

const METADATA: Metadata<'static> = Metadata::new("formic", Level::INFO, Some(module_path!()));

/// A name and a description. The last three are the root's alone.
const GAUGES: [(&str, &str); 7] = [
    ("capacity", "Slots"),
    ("running", "Slots in use"),
    ("queued", "Jobs accepted that have no slot yet"),
    ("waiting", "Callers waiting to be admitted"),
    ("workers", "Workers, busy or idle"),
    ("idle_workers", "Workers with nothing to do"),
    ("overdue", "Holders that have had their slots too long"),
];
const GAUGES_OF_A_SUBPOOL: usize = 4;

type Tag = Option<(&'static str, &'static str)>;

/// A name, a description and a further label.
const COUNTERS: [(&str, &str, Tag); 9] = [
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
#[derive(Default)]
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
}

static ALL: Mutex<BTreeMap<Id, Weak<Series>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) pool: String,
    pub(super) subpool: Option<String>,
}

/// The address of a recorder, and a name.
type Id = (usize, Name);

pub(super) fn address_of(recorder: &dyn Recorder) -> usize {
    std::ptr::from_ref(recorder).addr()
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Series {
    id: Id,
    handles: Mutex<Handles>,
}

struct Handles {
    /// The times at which the last registration is recent. Runtimes whose clocks are paused
    /// disagree about the time, in either direction.
    recent: Option<Range<Instant>>,
    /// Each with its sum over the pools.
    gauges: Vec<(Key, Gauge, u128)>,
    counters: [(Key, Counter); COUNTERS.len()],
    histograms: [(Key, Histogram); HISTOGRAMS.len()],
}

impl Series {
    pub(super) fn of(recorder: usize, name: &Name) -> Arc<Self> {
        let (id, mut all) = ((recorder, name.clone()), lock(&ALL));
        all.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let series = Arc::new(Self { id: id.clone(), handles: Mutex::new(Handles::new(name)) });
            all.insert(id, Arc::downgrade(&series));
            series
        })
    }

    pub(super) fn recorder(&self) -> usize {
        self.id.0
    }

    /// One pool has gone from `before` to `after`. If this is the series of the current recorder,
    /// that is given with the time.
    pub(super) fn record(
        &self,
        [before, after]: [&Values; 2],
        times: &Report,
        current: Option<(&dyn Recorder, Instant)>,
    ) {
        let mut handles = lock(&self.handles);
        if let Some((recorder, now)) = current {
            if !handles.recent.as_ref().is_some_and(|recent| recent.contains(&now)) {
                handles.register(recorder, now);
            }
        }
        let gauges = before.gauges.iter().zip(&after.gauges);
        for ((_, gauge, sum), (&before, &after)) in handles.gauges.iter_mut().zip(gauges) {
            if after != before {
                *sum = *sum + after as u128 - before as u128;
                gauge.set(*sum as f64);
            }
        }
        let counters = before.counters.iter().zip(&after.counters);
        for ((_, counter), (before, after)) in handles.counters.iter().zip(counters) {
            if after > before {
                counter.increment(after - before);
            }
        }
        for ((_, histogram), times) in handles.histograms.iter().zip([&times.waited, &times.held]) {
            times.iter().for_each(|&time| histogram.record(time));
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut all = lock(&ALL);
        // The name may have been given a new series in the meantime.
        if all.get(&self.id).is_some_and(|series| series.strong_count() == 0) {
            all.remove(&self.id);
        }
    }
}

impl Handles {
    fn new(Name { pool, subpool }: &Name) -> Self {
        let (prefix, gauges) = match subpool {
            Some(_) => ("formic_subpool", &GAUGES[..GAUGES_OF_A_SUBPOOL]),
            None => ("formic", &GAUGES[..]),
        };
        let key = |name: &str, tag: Tag| {
            let mut labels = vec![Label::new("pool", pool.clone())];
            labels.extend(subpool.clone().map(|subpool| Label::new("subpool", subpool)));
            labels.extend(tag.map(|(label, value)| Label::new(label, value)));
            Key::from_parts(KeyName::from(Arc::<str>::from(format!("{prefix}_{name}"))), labels)
        };
        Self {
            recent: None,
            gauges: gauges.iter().map(|(name, ..)| (key(name, None), Gauge::noop(), 0)).collect(),
            counters: COUNTERS.map(|(name, _, tag)| (key(name, tag), Counter::noop())),
            histograms: HISTOGRAMS.map(|(name, _)| (key(name, None), Histogram::noop())),
        }
    }

    fn register(&mut self, recorder: &dyn Recorder, now: Instant) {
        self.recent = Some(now.checked_sub(REGISTER_EVERY).unwrap_or(now)..now + REGISTER_EVERY);
        for ((key, gauge, sum), (_, about)) in self.gauges.iter_mut().zip(GAUGES) {
            recorder.describe_gauge(key.name_shared(), None, about.into());
            *gauge = recorder.register_gauge(key, &METADATA);
            gauge.set(*sum as f64);
        }
        for ((key, counter), (_, about, ..)) in self.counters.iter_mut().zip(COUNTERS) {
            recorder.describe_counter(key.name_shared(), None, about.into());
            *counter = recorder.register_counter(key, &METADATA);
            // So that it is not dropped as idle between two registrations, and a count lost.
            counter.increment(0);
        }
        for ((key, histogram), (_, about)) in self.histograms.iter_mut().zip(HISTOGRAMS) {
            recorder.describe_histogram(key.name_shared(), Some(Unit::Seconds), about.into());
            *histogram = recorder.register_histogram(key, &METADATA);
        }
    }
}
