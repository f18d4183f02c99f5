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
    assert_eq!(visited, [16, 11, 7, 5, 3, 2, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 63, 64]);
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
fn each_refusal_takes_a_job_off_and_thirty_served_jobs_put_one_back() {
    let mut pool = FullPool::new(20, 1..=100);
    let capacities = [(); 3].map(|()| {
        pool.capacity = pool.adaptive.push_back(pool.now, 1, pool.capacity, pool.capacity);
        pool.capacity
    });
    assert_eq!(capacities, [19, 18, 17]);
    // These started before the refusals, so they don't end the pushback.
    (0..60).for_each(|_| pool.give_back(Duration::ZERO, Duration::from_millis(10), true));
    assert_eq!(pool.capacity, 19);
}

#[test]
fn pushback_on_the_largest_capacity_and_weight_does_not_overflow() {
    let mut adaptive = Adaptive::new(2..=usize::MAX);
    assert_eq!(adaptive.push_back(Instant::now(), usize::MAX, usize::MAX, usize::MAX), 2);
}
