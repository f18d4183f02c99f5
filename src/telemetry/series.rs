//! The series of one name in one recorder, which all the pools of that name share.
//!
//! A gauge is always set to its whole value, never moved by a difference. So it is true even if the
//! recorder has just come, or has dropped the series and been given it anew.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Label, Level, Metadata, Recorder, Unit};
use tokio::time::Instant;

use super::report::{Figures, Report};

/// An exporter may drop a series that it finds idle, without a word to whoever holds its handle.
const REGISTER_EVERY: Duration = Duration::from_secs(1);

const METADATA: Metadata<'static> = Metadata::new("formic", Level::INFO, Some(module_path!()));

type Value<T> = fn(&Figures) -> T;

/// A name, a description and a value. The last three are the root's alone.
const GAUGES: [(&str, &str, Value<usize>); 7] = [
    ("capacity", "Slots", |it| it.stats.capacity),
    ("running", "Slots in use", |it| it.stats.running),
    ("queued", "Jobs accepted that have no slot yet", |it| it.stats.queued),
    ("waiting", "Callers waiting to be admitted", |it| it.stats.waiting),
    ("workers", "Workers, busy or idle", |it| it.stats.workers),
    ("idle_workers", "Workers with nothing to do", |it| it.stats.idle_workers),
    ("overdue", "Holders that have had their slots too long", |it| it.overdue),
];
const GAUGES_OF_A_SUBPOOL: usize = 4;

type Tag = Option<(&'static str, &'static str)>;

/// A name, a description, a further label and a value.
const COUNTERS: [(&str, &str, Tag, Value<u64>); 9] = [
    ("accepted_total", "Work let in", None, |it| it.stats.accepted),
    ("finished_total", "Work ended", Some(("outcome", "completed")), |it| it.stats.completed),
    ("finished_total", "Work ended", Some(("outcome", "panicked")), |it| it.stats.panicked),
    ("finished_total", "Work ended", Some(("outcome", "cancelled")), |it| it.stats.cancelled),
    ("rejected_total", "Work refused", Some(("reason", "overload")), |it| it.refusals[0]),
    ("rejected_total", "Work refused", Some(("reason", "closed")), |it| it.refusals[1]),
    ("rejected_total", "Work refused", Some(("reason", "timeout")), |it| it.refusals[2]),
    ("rejected_total", "Work refused", Some(("reason", "would_deadlock")), |it| it.refusals[3]),
    ("rejected_total", "Work refused", Some(("reason", "no_runtime")), |it| it.refusals[4]),
];

const HISTOGRAMS: [(&str, &str); 2] =
    [("wait_seconds", "Time from arrival to a slot"), ("held_seconds", "Time a slot was held")];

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
    registered: Option<Instant>,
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
        [before, after]: [&Figures; 2],
        times: &Report,
        current: Option<(&dyn Recorder, Instant)>,
    ) {
        let mut handles = lock(&self.handles);
        if let Some((recorder, now)) = current {
            // Runtimes whose clocks are paused disagree about the time, in either direction.
            let is_recent = |then: Instant| now.max(then) - now.min(then) < REGISTER_EVERY;
            if !handles.registered.is_some_and(is_recent) {
                handles.register(recorder, now);
            }
        }
        for ((_, gauge, sum), (.., value)) in handles.gauges.iter_mut().zip(&GAUGES) {
            if value(after) != value(before) {
                *sum = *sum + value(after) as u128 - value(before) as u128;
                gauge.set(*sum as f64);
            }
        }
        for ((_, counter), (.., value)) in handles.counters.iter().zip(&COUNTERS) {
            if value(after) > value(before) {
                counter.increment(value(after) - value(before));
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
            registered: None,
            gauges: gauges.iter().map(|(name, ..)| (key(name, None), Gauge::noop(), 0)).collect(),
            counters: COUNTERS.map(|(name, _, tag, _)| (key(name, tag), Counter::noop())),
            histograms: HISTOGRAMS.map(|(name, _)| (key(name, None), Histogram::noop())),
        }
    }

    fn register(&mut self, recorder: &dyn Recorder, now: Instant) {
        self.registered = Some(now);
        for ((key, gauge, sum), (_, about, _)) in self.gauges.iter_mut().zip(GAUGES) {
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
