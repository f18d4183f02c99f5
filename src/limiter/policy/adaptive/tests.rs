//! What is too long, too fine or too extreme to show through a pool.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;

/// A pool that is always full, in front of a backend whose jobs finish evenly spaced.
struct FullPool {
    adaptive: Adaptive,
    capacity: usize,
    weight: usize,
    now: Instant,
}

impl FullPool {
    fn new(capacity: usize, range: RangeInclusive<usize>) -> Self {
        Self { adaptive: Adaptive::new(range), capacity, weight: 1, now: Instant::now() }
    }

    fn jobs(&self) -> usize {
        (self.capacity / self.weight).max(1)
    }

    fn give_back(&mut self, after: Duration, hold: Duration, completed: bool) {
        self.now += after;
        let sample = Sample {
            granted: self.now - hold,
            now: self.now,
            in_use: self.jobs() * self.weight,
            weight: self.weight,
            completed,
            feedback: Feedback::None,
            saturated: true,
        };
        self.capacity = self.adaptive.record(sample, self.capacity);
    }

    /// Returns the mean number of jobs at once that the jobs saw.
    fn serve(&mut self, seconds: u64, knee: f64, rng: &mut StdRng) -> f64 {
        let end = self.now + Duration::from_secs(seconds);
        let (mut total, mut served) = (0.0, 0.0);
        while self.now < end {
            let jobs = self.jobs() as f64;
            let hold = Duration::from_millis(50).mul_f64((jobs / knee).max(1.0));
            let noisy = hold.mul_f64(rng.random_range(0.5..1.5));
            self.give_back(hold.div_f64(jobs), noisy, true);
            total += jobs;
            served += 1.0;
        }
        total / served
    }
}

#[track_caller]
fn assert_near(jobs: f64, knee: f64) {
    assert!((0.85..1.5).contains(&(jobs / knee)), "{jobs} for {knee}");
}

#[test]
fn an_hour_of_overload_brings_no_drift() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut pool = FullPool::new(1, 1..=usize::MAX);
    pool.serve(30, 10.0, &mut rng);
    for _minute in 0..60 {
        assert_near(pool.serve(60, 10.0, &mut rng), 10.0);
    }
}

#[test]
fn heavy_jobs_do_not_strand_the_search_between_two_of_them() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut pool = FullPool::new(2000, 1..=usize::MAX);
    pool.weight = 50;
    pool.serve(30, 4.0, &mut rng);
    assert_near(pool.serve(30, 4.0, &mut rng), 4.0);
}

#[test]
fn holds_of_no_length_count_as_a_backend_with_no_knee() {
    let mut pool = FullPool::new(2, 1..=64);
    for _ in 0..5_000 {
        pool.give_back(Duration::from_millis(1), Duration::ZERO, true);
    }
    assert_eq!(pool.capacity, 64);
}

#[test]
fn a_clock_that_stands_still_changes_nothing() {
    let mut pool = FullPool::new(8, 1..=64);
    for _ in 0..5_000 {
        pool.give_back(Duration::ZERO, Duration::ZERO, true);
    }
    assert_eq!(pool.capacity, 8);
}

#[test]
fn the_largest_capacity_and_weight_do_not_overflow() {
    let mut pool = FullPool::new(usize::MAX, 1..=usize::MAX);
    let hold = Duration::from_millis(10);
    for _ in 0..1_000 {
        pool.weight = pool.capacity;
        pool.give_back(hold, hold, true);
    }
    assert_eq!(pool.capacity, usize::MAX);
}

#[test]
fn when_nothing_completes_the_search_sweeps_down_and_then_up() {
    let mut pool = FullPool::new(16, 1..=64);
    let mut visited = vec![pool.capacity];
    let patience = Duration::from_millis(250);
    while pool.capacity < 64 {
        pool.give_back(patience / pool.capacity as u32, patience, false);
        visited.push(pool.capacity);
        assert!(visited.len() < 5_000, "stuck at {}", pool.capacity);
    }
    visited.dedup();
    assert_eq!(visited, [16, 6, 1, 2, 4, 8, 16, 32, 64]);
}

fn point(capacity: usize, latency: f64, error: f64) -> Point {
    let (load, length) = (capacity, Duration::from_secs(1));
    let (futile, saturated, steady, heaviest) = (false, true, false, 1);
    let reading = Reading { latency, error, futile, saturated, load, steady, heaviest, length };
    Point { capacity, reading }
}

fn with_step(step: f64) -> Adaptive {
    Adaptive { step, ..Adaptive::new(1..=1000) }
}

#[test]
fn the_least_step_grows_with_the_error_within_bounds() {
    let least = [0.0, 0.05, 1.0].map(|error| point(10, 0.0, error).min_step());
    assert_eq!(least, [MIN_STEP, 0.2, CLEAR_STEP]);
}

#[test]
fn steps_double_on_a_long_run_and_halve_on_a_turn_or_a_cut() {
    let mut adaptive = with_step(0.25);
    let steps = [(); 4].map(|()| {
        adaptive.speed_up();
        adaptive.step
    });
    assert_eq!(steps, [0.25, 0.25, 0.5, 1.0]);
    adaptive.turn_back(point(100, 0.0, 0.0));
    assert_eq!((adaptive.step, adaptive.stay), (0.5, Duration::ZERO));
    adaptive.baseline = 0.0;
    assert_eq!((adaptive.cut(point(100, 1.0, 0.0)), adaptive.step), (55, 0.3));
}

#[test]
fn the_search_stays_after_turning_back_by_no_more_than_one_job() {
    let stays = [4, 5].map(|capacity| {
        let mut adaptive = with_step(0.5);
        adaptive.turn_back(point(capacity, 0.0, 0.0));
        adaptive.stay.as_secs()
    });
    assert_eq!(stays, [4, 0]);
}

#[test]
fn a_full_pool_that_starts_with_long_holds_is_cut_once() {
    let mut pool = FullPool::new(640, 1..=1000);
    let capacities = [1, 2, 2].map(|seconds| {
        pool.give_back(Duration::ZERO, Duration::from_secs(seconds), true);
        pool.capacity
    });
    assert_eq!(capacities, [640, 80, 80]);
}

#[test]
fn a_trial_is_undone_if_a_clear_step_down_leaves_the_latency_as_it_was() {
    let undone = [50, 95].map(|capacity| {
        let last = Some(point(100, 0.0, 0.0));
        let mut adaptive = Adaptive { last, before_trial: Some(500), ..with_step(0.1) };
        let next = adaptive.search(point(capacity, 0.0, 0.0));
        (next == 500, adaptive.last.unwrap().capacity)
    });
    assert_eq!(undone, [(true, 500), (false, 95)]);
}

#[test]
fn a_slow_pool_with_room_starts_a_trial_unless_its_load_is_at_the_bottom_of_the_range() {
    let watched = [10, 20].map(|load| {
        let mut adaptive = Adaptive { baseline: 0.0, ..Adaptive::new(10..=1000) };
        let next = adaptive.watch(Point { capacity: 100, ..point(load, 1.0, 0.0) });
        assert_eq!(adaptive.run + 1, RUN_TO_SPEED_UP);
        next
    });
    assert_eq!(watched, [100, 13]);
}

#[test]
fn a_sweep_turns_down_at_the_top_of_the_range() {
    let mut top = point(1000, 0.0, 0.0);
    top.reading.futile = true;
    assert!(with_step(0.1).sweep(top, top) < 1000);
}

#[test]
fn only_readings_in_which_jobs_complete_set_the_baseline() {
    for completed in [false, true] {
        let (mut pool, hold) = (FullPool::new(4, 2..=4), Duration::from_millis(50));
        while pool.adaptive.readings == 0 {
            pool.give_back(hold, hold, completed);
        }
        assert_eq!(pool.adaptive.baseline.is_finite(), completed);
    }
}
