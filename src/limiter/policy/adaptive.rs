//! Sets the capacity from what jobs show of the backend: the lower of what the search for its knee
//! wants and what its pushback allows.

mod ceiling;
mod search;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod window;

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use ceiling::Ceiling;
use search::Search;

/// What work has learnt of the backend, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feedback {
    None,
    /// The backend answered with an error.
    #[cfg_attr(not(any(feature = "tower", test)), expect(dead_code))]
    Failed,
    /// The backend pushed back.
    Overloaded,
}

/// A slot that was given back.
pub(crate) struct Sample {
    pub granted: Instant,
    pub now: Instant,
    /// Slots in use, this job's included.
    pub in_use: usize,
    pub weight: usize,
    /// False if the job was cancelled or panicked.
    pub completed: bool,
    /// The worst that the job reported.
    pub feedback: Feedback,
    /// Someone waited, was queued or was refused for want of a slot since the previous sample.
    pub saturated: bool,
}

impl Sample {
    fn hold(&self) -> Duration {
        self.now - self.granted
    }

    fn is_served(&self) -> bool {
        self.completed && self.feedback == Feedback::None
    }
}

pub(crate) struct Adaptive {
    range: RangeInclusive<usize>,
    search: Search,
    ceiling: Ceiling,
    /// What the search wants, once it has been asked.
    wanted: Option<usize>,
}

impl Adaptive {
    pub(crate) fn new(range: RangeInclusive<usize>) -> Self {
        Self { search: Search::new(range.clone()), ceiling: Ceiling::new(), wanted: None, range }
    }

    pub(crate) fn highest(&self) -> usize {
        *self.range.end()
    }

    /// Starts again from `capacity`, and returns it clamped to the range.
    pub(crate) fn tune(&mut self, capacity: usize) -> usize {
        self.search.restart();
        (self.ceiling, self.wanted) = (Ceiling::new(), None);
        self.allowed(capacity)
    }

    /// Whether callers may be waiting only because the search is testing a guess.
    pub(crate) fn in_trial_grace(&self, now: Instant) -> bool {
        self.search.in_trial_grace(now)
    }

    /// Notes that the backend pushed back on a job of `weight`, and returns the capacity to use from
    /// now on.
    pub(crate) fn push_back(
        &mut self,
        now: Instant,
        weight: usize,
        in_use: usize,
        capacity: usize,
    ) -> usize {
        let wanted = *self.wanted.get_or_insert(capacity);
        self.ceiling.lower(now, weight, in_use, capacity, *self.range.start());
        self.allowed(wanted)
    }

    /// Notes a slot that was given back, and returns the capacity to use from now on.
    pub(crate) fn record(&mut self, sample: Sample, capacity: usize) -> usize {
        // `push_back` has counted it, and how long a refusal takes says nothing about the knee.
        if sample.feedback == Feedback::Overloaded {
            return capacity;
        }
        if sample.is_served() {
            self.ceiling.raise(&sample);
        }
        let wanted = self.wanted.unwrap_or(capacity);
        let is_capped = self.ceiling.slots() < wanted;
        let wanted = self.search.record(&sample, capacity, is_capped).unwrap_or(wanted);
        self.wanted = Some(wanted);
        self.allowed(wanted)
    }

    fn allowed(&self, wanted: usize) -> usize {
        wanted.min(self.ceiling.slots()).clamp(*self.range.start(), *self.range.end())
    }
}
