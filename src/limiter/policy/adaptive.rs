//! Finds the capacity at which a backend is fully used but not yet slow.
//!
//! Below a backend's knee, hold times don't depend on the capacity. Past it, they grow at least in
//! proportion. So the search measures hold times, moves the capacity a step, and measures again: a
//! flat slope sends it up, a steep one down, and it ends up circling the knee. It trusts no
//! remembered latency that it can't test again, so lasting overload gives it nothing to drift on.
//!
//! Latencies and steps are natural logarithms: a step of 0.7 doubles or halves.

#[cfg(test)]
mod tests;
mod window;

use std::{mem::take, ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use window::{LONG_ENOUGH, Reading, Window};

/// A slope of log latency over log capacity from here up means that the knee is behind us.
const STEEP: f64 = 0.7;
/// A slope under this means that the load has nothing to do with the latency.
const FLAT: f64 = 0.3;
/// The least step down whose flat slope is believed at once.
const TELLING_STEP: f64 = 0.2;

const MIN_STEP: f64 = 0.07;
/// Large enough to show the slope through most noise.
const CLEAR_STEP: f64 = 0.4;
const FIRST_STEP: f64 = 1.0;
/// Overshooting makes every job slow, and the next reading with them, so up is the careful way.
const MAX_STEP_UP: f64 = 0.7;
const MAX_STEP_DOWN: f64 = 1.4;
/// Steps double from this many in one direction. Circling the knee takes two.
const RUN_TO_SPEED_UP: u32 = 3;
/// A window aims for a standard error this many times smaller than the step.
const STEP_PER_WANTED_ERROR: f64 = 6.0;
/// The step stays this many times larger than the standard error achieved.
const STEP_PER_ACTUAL_ERROR: f64 = 4.0;
/// Back from a small step the wrong way, the search stays this many times as long as it was away.
const STAY: u32 = 4;

/// How far latency may exceed the baseline: at the top of the range, before a step down; in a full
/// pool, before a cut; and in one with slots to spare, before callers are held back to find out why.
const TOLERANCE_AT_MAX: f64 = 0.15;
const TOLERANCE_WHEN_FULL: f64 = 0.35;
const TOLERANCE_WITH_ROOM: f64 = 0.7;
/// The share of the excess latency that a cut takes off the capacity: less than all, because latency
/// may grow faster than load.
const CUT_PER_EXCESS: f64 = 0.6;
const MIN_CUT: f64 = 0.25;

/// A full pool that starts with holds this long would take too long to measure where it is.
const SLOW_START: Duration = Duration::from_secs(1);
const SLOW_START_DIVISOR: usize = 8;
/// Fewer steady callers than this are not suspected of overloading a backend that shows no change.
const MIN_CROWD: usize = 4;

/// What work has learnt of the backend, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feedback {
    None,
    /// The backend answered with an error.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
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
}

/// A reading, and the capacity at which it was taken.
#[derive(Clone, Copy)]
struct Point {
    capacity: usize,
    reading: Reading,
}

impl Point {
    fn min_step(self) -> f64 {
        (self.reading.error * STEP_PER_ACTUAL_ERROR).clamp(MIN_STEP, CLEAR_STEP)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

/// The search for a backend's knee.
pub(crate) struct Adaptive {
    range: RangeInclusive<usize>,
    window: Window,
    last: Option<Point>,
    step: f64,
    /// Steps in a row in the same direction, after the first.
    run: u32,
    /// The lowest latency since a step down last failed to lower it.
    baseline: f64,
    /// The capacity to return to if the trial under way shows that load was not the trouble.
    before_trial: Option<usize>,
    /// How long the next window lasts at least.
    stay: Duration,
    /// The capacity is still the builder's guess.
    untouched: bool,
    /// Taken since the start or the last `tune`.
    readings: u64,
}

impl Adaptive {
    pub(crate) fn new(range: RangeInclusive<usize>) -> Self {
        Self {
            range,
            window: Window::new(CLEAR_STEP / STEP_PER_WANTED_ERROR, Duration::ZERO)
                .after_turnover(),
            last: None,
            step: FIRST_STEP,
            run: 0,
            baseline: f64::INFINITY,
            before_trial: None,
            stay: Duration::ZERO,
            untouched: true,
            readings: 0,
        }
    }

    pub(crate) fn highest(&self) -> usize {
        *self.range.end()
    }

    /// Starts the search again from `capacity`, and returns it clamped to the range.
    pub(crate) fn tune(&mut self, capacity: usize) -> usize {
        *self = Self { untouched: false, ..Self::new(self.range.clone()) };
        self.clamp(capacity)
    }

    /// Notes feedback from a job that got its slot at `granted`, and returns the capacity to use
    /// from now on.
    pub(crate) fn report(
        &mut self,
        _feedback: Feedback,
        _granted: Instant,
        _now: Instant,
        _in_use: usize,
        capacity: usize,
    ) -> usize {
        capacity
    }

    /// Notes a slot that was given back, and returns the capacity to use from now on.
    pub(crate) fn record(&mut self, sample: Sample, capacity: usize) -> usize {
        if self.untouched && sample.saturated && sample.hold() > SLOW_START {
            return self.tune(capacity / SLOW_START_DIVISOR);
        }
        let Some(reading) = self.window.add(&sample) else {
            return capacity;
        };
        let here = Point { capacity, reading };
        let wanted = if reading.saturated { self.search(here) } else { self.watch(here) };
        let next = self.clamp(wanted);

        self.untouched = false;
        self.readings += 1;
        if !reading.futile {
            self.baseline = self.baseline.min(reading.at_most());
        }
        let window = Window::new(self.step / STEP_PER_WANTED_ERROR, take(&mut self.stay));
        self.window = if next == capacity { window } else { window.after_turnover() };
        next
    }

    /// With slots to spare the capacity is not what limits the load, so it stays, unless the backend
    /// looks overloaded all the same. Then a trial below the present load finds out.
    fn watch(&mut self, here: Point) -> usize {
        let Point { capacity, reading } = here;
        self.step = CLEAR_STEP;
        self.run = RUN_TO_SPEED_UP - 1;
        // A fixed set of callers can overload a backend from the start, with no rise to show for it.
        // The first reading is too early to tell: the slowest jobs are missing from it.
        let never_seen_unloaded = self.readings == 1 && reading.steady && reading.load >= MIN_CROWD;
        let slow = self.excess(here) > TOLERANCE_WITH_ROOM;
        let can_shed_load = reading.load > *self.range.start();
        if can_shed_load && (reading.futile || slow || never_seen_unloaded) {
            if reading.futile {
                self.step = MAX_STEP_DOWN;
            }
            self.before_trial.get_or_insert(capacity);
            let capacity = reading.load;
            return self.step_from(Point { capacity, reading }, Direction::Down);
        }
        if slow {
            self.baseline = reading.at_most();
        }
        self.last = Some(here);
        self.before_trial.take().unwrap_or(capacity)
    }

    /// With the pool full, compares this reading with the one before and takes the next step.
    fn search(&mut self, here: Point) -> usize {
        let Some(last) = self.last else {
            return self.step_from(here, Direction::Down);
        };
        if here.reading.futile {
            return self.sweep(last, here);
        }
        if here.capacity == last.capacity {
            return self.set_out(here);
        }

        let moved = (here.capacity as f64 / last.capacity as f64).ln();
        let slope = (here.reading.latency - last.reading.latency) / moved;
        let load_is_innocent = moved < -TELLING_STEP && slope.abs() < FLAT;
        if load_is_innocent || here.capacity == *self.range.start() {
            self.baseline = here.reading.at_most();
        }
        if let Some(capacity) = self.before_trial.take_if(|_| load_is_innocent) {
            self.last = Some(Point { capacity, ..here });
            return capacity;
        }
        if slope >= STEEP {
            self.before_trial = None;
        }

        let too_slow = self.excess(here) > TOLERANCE_WHEN_FULL;
        let direction = if slope < STEEP && !too_slow { Direction::Up } else { Direction::Down };
        if (direction == Direction::Up) == (moved > 0.0) {
            self.speed_up();
        } else {
            self.turn_back(here);
        }
        if too_slow {
            return self.cut(here);
        }
        self.step_from(here, direction)
    }

    /// No slope is known: the pool has just filled up, or stands at the top of its range.
    fn set_out(&mut self, here: Point) -> usize {
        match self.excess(here) {
            ..TOLERANCE_AT_MAX => self.step_from(here, Direction::Up),
            _ => self.cut(here),
        }
    }

    /// With next to nothing completing there is no slope to follow. Most likely the backend is too
    /// slow for its callers, but they may also be spending their patience in line: so down, then up.
    fn sweep(&mut self, last: Point, here: Point) -> usize {
        let rising = last.reading.futile && last.capacity < here.capacity;
        self.step = MAX_STEP_DOWN;
        self.run = 0;
        self.before_trial = None;
        self.step_from(here, if rising { Direction::Up } else { Direction::Down })
    }

    /// Steps down by an amount that the excess latency suggests, and goes on gently from there.
    fn cut(&mut self, here: Point) -> usize {
        self.step = (CUT_PER_EXCESS * self.excess(here)).max(MIN_CUT);
        self.run = 0;
        let next = self.step_from(here, Direction::Down);
        self.step /= 2.0;
        next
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
        let one_job = here.reading.heaviest as f64 / here.capacity as f64;
        if self.step <= here.min_step().max(one_job) {
            self.stay = here.reading.length.min(LONG_ENOUGH) * STAY;
        }
    }

    /// Moves by at least one whole job, and away from the bottom of the range.
    fn step_from(&mut self, here: Point, direction: Direction) -> usize {
        let Point { capacity, reading } = here;
        let scaled = |step: f64| (capacity as f64 * step.exp()).round() as usize;
        self.last = Some(here);
        self.step = self.step.max(here.min_step());
        if direction == Direction::Up || capacity <= *self.range.start() {
            self.step = self.step.min(MAX_STEP_UP);
            scaled(self.step).max(capacity.saturating_add(reading.heaviest))
        } else {
            self.step = self.step.min(MAX_STEP_DOWN);
            scaled(-self.step).min(capacity.saturating_sub(reading.heaviest))
        }
    }

    /// How far the latency is above the baseline, beyond doubt.
    fn excess(&self, here: Point) -> f64 {
        here.reading.at_least() - self.baseline
    }

    fn clamp(&self, capacity: usize) -> usize {
        capacity.clamp(*self.range.start(), *self.range.end())
    }
}
