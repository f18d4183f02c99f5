//! Measures how long slots are held at one capacity.

use std::time::Duration;

use tokio::time::Instant;

use super::Sample;

#[cfg(test)]
mod tests;

/// Fewer samples than this say too little about their own spread.
const MIN_SAMPLES: f64 = 10.0;
/// A shorter window would take every scheduling hiccup for a trend.
const SHORTEST: Duration = Duration::from_millis(100);
/// The standard error that is good enough.
const PRECISION: f64 = 0.04;
/// After this long, a rough answer is worth more than a precise one.
pub(super) const LONG_ENOUGH: Duration = Duration::from_secs(2);
/// With less than this share of slot time spent on served jobs, hold times say nothing of the load.
const MIN_USEFUL: f64 = 0.1;
/// The mean of the slots in use, as a share of their peak, that random arrivals seldom reach.
const STEADY: f64 = 0.95;
/// Keeps the logarithm finite on a paused or coarse clock.
const MIN_HOLD: Duration = Duration::from_micros(1);

/// What one window found.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The natural logarithm of the seconds a slot is held for each served job.
    pub latency: f64,
    /// The standard error of `latency`.
    pub error: f64,
    /// The share of slot time that went to jobs that were served, not cancelled or failed.
    pub useful: f64,
    /// `useful` is under `MIN_USEFUL`.
    pub futile: bool,
    /// Someone went without a slot.
    pub saturated: bool,
    /// The mean number of slots that these jobs kept in use.
    pub load: usize,
    /// The slots in use hardly varied, as with a fixed set of callers.
    pub steady: bool,
    /// The mean of the slots in use as each job ended.
    pub in_use: usize,
    pub length: Duration,
}

impl Reading {
    /// The latency is very likely no lower than this.
    pub(super) fn at_least(&self) -> f64 {
        self.latency - 2.0 * self.error
    }

    /// The latency is very likely no higher than this.
    pub(super) fn at_most(&self) -> f64 {
        self.latency + 2.0 * self.error
    }
}

/// Lets a change of capacity take effect, and then collects samples until they give a [`Reading`].
pub(super) struct Window {
    shortest: Duration,
    settling: Option<Settling>,
    opened: Option<Instant>,
    sums: Sums,
}

impl Window {
    pub(super) fn new(shortest: Duration) -> Self {
        let (shortest, settling) = (shortest.max(SHORTEST), Some(Settling::default()));
        Self { shortest, settling, opened: None, sums: Sums::default() }
    }

    pub(super) fn add(&mut self, sample: &Sample) -> Option<Reading> {
        if let Some(settling) = &mut self.settling {
            if settling.ends_with(sample) {
                self.settling = None;
            }
            return None;
        }
        let length = sample.now - *self.opened.get_or_insert(sample.now);
        let sums = &mut self.sums;
        sums.add(sample);
        let ready = length >= self.shortest
            && sums.samples >= MIN_SAMPLES
            && (length >= LONG_ENOUGH || sums.error() <= PRECISION);
        ready.then(|| sums.reading(length))
    }
}

/// Skips samples until every slot has, on average, been granted and given back anew. Before that,
/// they come from the old capacity, or from the quickest jobs of the new one.
#[derive(Default)]
struct Settling {
    since: Option<Instant>,
    renewed_slots: usize,
}

impl Settling {
    fn ends_with(&mut self, sample: &Sample) -> bool {
        if sample.granted >= *self.since.get_or_insert(sample.now) {
            self.renewed_slots = self.renewed_slots.saturating_add(sample.weight);
        }
        self.renewed_slots >= sample.in_use
    }
}

/// Averages the square roots of hold times: a plain mean is at the mercy of a few slow jobs, and a
/// mean of logarithms at that of a few instant ones.
#[derive(Default)]
struct Sums {
    samples: f64,
    seconds: f64,
    served: f64,
    served_seconds: f64,
    served_root_seconds: f64,
    slot_seconds: f64,
    in_use: f64,
    peak_in_use: usize,
    saturated: bool,
}

impl Sums {
    fn add(&mut self, sample: &Sample) {
        let seconds = sample.hold().max(MIN_HOLD).as_secs_f64();
        self.samples += 1.0;
        self.seconds += seconds;
        if sample.is_served() {
            self.served += 1.0;
            self.served_seconds += seconds;
            self.served_root_seconds += seconds.sqrt();
        }
        self.slot_seconds += seconds * sample.weight as f64;
        self.in_use += sample.in_use as f64;
        self.peak_in_use = self.peak_in_use.max(sample.in_use);
        self.saturated |= sample.saturated;
    }

    fn useful(&self) -> f64 {
        self.served_seconds / self.seconds
    }

    fn futile(&self) -> bool {
        self.useful() < MIN_USEFUL
    }

    /// Squaring the mean root doubles its relative error; the useful share adds a binomial one.
    fn error(&self) -> f64 {
        if self.futile() {
            return 0.0;
        }
        let of_roots = self.served_seconds / self.served_root_seconds.powi(2) - 1.0 / self.served;
        let of_share = (1.0 - self.useful()) / self.served;
        (4.0 * of_roots.max(0.0) + of_share).sqrt()
    }

    fn reading(&self, length: Duration) -> Reading {
        let (useful, futile) = (self.useful(), self.futile());
        let typical_hold = (self.served_root_seconds / self.served).powi(2);
        let load = self.slot_seconds / length.as_secs_f64();
        let in_use = self.in_use / self.samples;
        Reading {
            latency: if futile { f64::INFINITY } else { (typical_hold / useful).ln() },
            error: self.error(),
            useful,
            futile,
            saturated: self.saturated,
            load: (load.round() as usize).min(self.peak_in_use).max(1),
            steady: in_use >= STEADY * self.peak_in_use as f64,
            in_use: (in_use.round() as usize).max(1),
            length,
        }
    }
}
