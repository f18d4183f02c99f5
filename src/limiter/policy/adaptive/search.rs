//! Finds the capacity at which a backend is fully used but not yet slow.
//!
//! Below a backend's knee, hold times don't depend on the capacity. Past it, they grow at least in
//! proportion. So the search measures hold times, moves the capacity a step, and measures again: a
//! flat slope sends it up, a steep one down, and it ends up circling the knee. It trusts no
//! remembered latency that it can't test again, so lasting overload gives it nothing to drift on.
//!
//! A pool with slots to spare shows no slope. If its backend looks overloaded all the same, a *trial*
//! cuts the capacity below the load, and is undone unless the latency falls.
//!
//! Latencies and steps are natural logarithms: a step of 0.7 doubles or halves.

#[cfg(test)]
mod tests;

use std::{mem::take, ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use super::Sample;
use super::window::{LONG_ENOUGH, Reading, Window};

/// A slope of log latency over log capacity from here up means that the knee is behind us.
const STEEP: f64 = 0.7;
/// A slope under this means that the load has nothing to do with the latency.
const FLAT: f64 = 0.3;

const MIN_STEP: f64 = 0.07;
/// Large enough to show the slope through most noise.
const CLEAR_STEP: f64 = 0.4;
const MAX_STEP: f64 = 0.7;
/// Steps double from this many in one direction. Circling the knee takes two.
const RUN_TO_SPEED_UP: u32 = 3;
/// The step stays this many times larger than the standard error.
const STEP_PER_ERROR: f64 = 4.0;
/// Back from a small step the wrong way, the search stays this many times as long as it was away.
const DWELL_FACTOR: u32 = 4;

/// How far latency may rise: in a full pool, before a cut; and in one with slots to spare, before
/// callers are held back to find out why.
const TOLERANCE_WHEN_FULL: f64 = 0.35;
const TOLERANCE_WITH_ROOM: f64 = 0.7;
/// The share of the excess latency that a cut takes off the capacity: less than all, because latency
/// may grow faster than load.
const CUT_PER_EXCESS: f64 = 0.6;
/// With less than this share of slot time spent on served jobs, a backend is not keeping up.
const KEEPING_UP: f64 = 0.7;
/// The longest that a trial keeps CoDel from shedding the waiters that it causes.
const TRIAL_GRACE: Duration = Duration::from_secs(8);

/// A full pool that starts with holds this long would take too long to measure where it is.
const SLOW_START: Duration = Duration::from_secs(1);
const SLOW_START_DIVISOR: usize = 8;

/// A reading, and the capacity at which it was taken.
#[derive(Clone, Copy)]
struct Point {
    capacity: usize,
    reading: Reading,
}

impl Point {
    fn min_step(self) -> f64 {
        (self.reading.error * STEP_PER_ERROR).clamp(MIN_STEP, CLEAR_STEP)
    }

    fn slope_from(self, last: Self) -> f64 {
        let moved = (self.capacity as f64 / last.capacity as f64).ln();
        (self.reading.latency - last.reading.latency) / moved
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

pub(super) struct Search {
    range: RangeInclusive<usize>,
    window: Window,
    last: Option<Point>,
    step: f64,
    /// Steps in a row in the same direction, after the first.
    run: u32,
    /// The lowest latency since a step down last failed to lower it.
    baseline: f64,
    /// A latency that is known not to be the load's doing. At first none is, because a fixed set of
    /// callers can overload a backend from the start, with no rise to show for it.
    benign_latency: f64,
    /// The capacity to return to if the trial under way shows that load was not the trouble.
    before_trial: Option<usize>,
    /// Until when waiters may be the trial's doing.
    grace_ends: Option<Instant>,
    /// How long the next window lasts at least.
    dwell: Duration,
    /// No reading has been taken, and nobody has tuned the capacity.
    at_first_capacity: bool,
}

impl Search {
    pub(super) fn new(range: RangeInclusive<usize>) -> Self {
        Self {
            range,
            window: Window::new(Duration::ZERO),
            last: None,
            step: CLEAR_STEP,
            run: 0,
            baseline: f64::INFINITY,
            benign_latency: f64::NEG_INFINITY,
            before_trial: None,
            grace_ends: None,
            dwell: Duration::ZERO,
            at_first_capacity: true,
        }
    }

    pub(super) fn restart(&mut self) {
        *self = Self { at_first_capacity: false, ..Self::new(self.range.clone()) };
    }

    pub(super) fn in_trial_grace(&self, now: Instant) -> bool {
        self.grace_ends.is_some_and(|end| now < end)
    }

    /// Returns the capacity to try next, if it is time for another. `is_capped` means that pushback
    /// keeps `capacity` below what the search last asked for.
    pub(super) fn record(
        &mut self,
        sample: &Sample,
        capacity: usize,
        is_capped: bool,
    ) -> Option<usize> {
        let next = if self.at_first_capacity && sample.saturated && sample.hold() > SLOW_START {
            self.restart();
            Some(capacity / SLOW_START_DIVISOR)
        } else {
            let reading = self.window.add(sample)?;
            // A ceiling moves during a window.
            let capacity = if is_capped && reading.saturated { reading.in_use } else { capacity };
            self.decide(Point { capacity, reading }, sample.now)
        };
        next.map(|next| next.clamp(*self.range.start(), *self.range.end()))
    }

    fn decide(&mut self, here: Point, now: Instant) -> Option<usize> {
        let next = self.end_trial(here).or_else(|| {
            if here.reading.saturated {
                Some(self.follow_slope(here))
            } else {
                self.look_for_overload(here, now)
            }
        });
        self.at_first_capacity = false;
        self.baseline = self.baseline.min(here.reading.at_most());
        self.benign_latency = self.benign_latency.min(here.reading.at_most());
        self.window = Window::new(take(&mut self.dwell));
        next
    }

    /// With slots to spare the capacity is not what limits the load, so it stays, unless the backend
    /// looks overloaded. Then this starts a trial.
    fn look_for_overload(&mut self, here: Point, now: Instant) -> Option<usize> {
        let Point { capacity, reading } = here;
        let last = self.last.map(|last| last.reading);
        // Open-loop callers would pile up at an overloaded backend, and fill the pool or give up.
        // Only a closed loop, a fixed set of callers, can keep it overloaded with slots to spare.
        let is_closed_loop = reading.steady && last.is_some_and(|last| last.steady);
        let is_failing = reading.useful < KEEPING_UP;
        let is_slow = reading.at_least() > self.benign_latency + TOLERANCE_WITH_ROOM;
        let is_suspect = reading.futile || (is_slow && (is_closed_loop || is_failing));
        self.step = CLEAR_STEP;
        self.grace_ends = None;
        if is_suspect && reading.load > *self.range.start() {
            self.before_trial = Some(capacity);
            self.grace_ends = now.checked_add(TRIAL_GRACE).filter(|_| !is_failing);
            let at_load = Point { capacity: reading.load, reading };
            return Some(self.step_from(at_load, Direction::Down));
        }
        if !reading.steady && last.is_some_and(|last| reading.latency <= last.latency) {
            self.benign_latency = reading.at_most();
        }
        self.last = Some(here);
        None
    }

    /// Returns the capacity from before a trial, if one was under way and didn't help.
    fn end_trial(&mut self, here: Point) -> Option<usize> {
        let (capacity, last) = self.before_trial.take().zip(self.last)?;
        if here.reading.futile || here.slope_from(last) >= (FLAT + STEEP) / 2.0 {
            self.grace_ends = None;
            return None;
        }
        self.benign_latency = here.reading.at_most().max(last.reading.at_most());
        self.last = Some(Point { capacity, ..here });
        Some(capacity)
    }

    /// With the pool full, compares this reading with the one before and takes the next step.
    fn follow_slope(&mut self, here: Point) -> usize {
        if here.reading.futile {
            return self.sweep(here);
        }
        // There is no slope if the pool has just filled up, or stands at the top of its range.
        let Some(last) = self.last.filter(|last| last.capacity != here.capacity) else {
            return self.cut_if_slow(here).unwrap_or_else(|| self.step_from(here, Direction::Up));
        };
        let (slope, went_up) = (here.slope_from(last), here.capacity > last.capacity);
        if !went_up && slope.abs() < FLAT {
            self.baseline = here.reading.at_most();
        }
        let goes_up = slope < STEEP && self.excess(here) <= TOLERANCE_WHEN_FULL;
        if goes_up == went_up {
            self.speed_up();
        } else {
            self.turn_back(here);
        }
        let direction = if goes_up { Direction::Up } else { Direction::Down };
        self.cut_if_slow(here).unwrap_or_else(|| self.step_from(here, direction))
    }

    /// With next to nothing served there is no slope to follow. Most likely the backend is too slow
    /// for its callers, but they may also be spending their patience as waiters: so down, then up.
    fn sweep(&mut self, here: Point) -> usize {
        let rising = self.last.is_some_and(|it| it.reading.futile && it.capacity < here.capacity);
        self.step_from(here, if rising { Direction::Up } else { Direction::Down })
    }

    /// Steps down by an amount that the excess latency suggests, and goes on gently from there.
    fn cut_if_slow(&mut self, here: Point) -> Option<usize> {
        let excess = Some(self.excess(here)).filter(|&excess| excess > TOLERANCE_WHEN_FULL)?;
        self.step = CUT_PER_EXCESS * excess;
        self.run = 0;
        let next = self.step_from(here, Direction::Down);
        self.step /= 2.0;
        Some(next)
    }

    fn speed_up(&mut self) {
        self.run += 1;
        if self.run >= RUN_TO_SPEED_UP {
            self.step *= 2.0;
        }
    }

    fn turn_back(&mut self, here: Point) {
        self.run = 0;
        self.step /= 2.0;
        if self.step <= here.min_step() {
            self.dwell = here.reading.length.min(LONG_ENOUGH) * DWELL_FACTOR;
        }
    }

    /// Moves by at least one slot, and away from the bottom of the range.
    fn step_from(&mut self, here: Point, direction: Direction) -> usize {
        let capacity = here.capacity;
        let scaled = |step: f64| (capacity as f64 * step.exp()).round() as usize;
        self.last = Some(here);
        self.step = self.step.clamp(here.min_step(), MAX_STEP);
        if direction == Direction::Up || capacity <= *self.range.start() {
            scaled(self.step).max(capacity.saturating_add(1))
        } else {
            scaled(-self.step).min(capacity - 1)
        }
    }

    /// How far the latency is above the baseline, beyond doubt.
    fn excess(&self, here: Point) -> f64 {
        here.reading.at_least() - self.baseline
    }
}
