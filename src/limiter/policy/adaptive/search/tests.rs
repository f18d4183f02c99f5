//! Single decisions of the search.

use super::*;

fn point(capacity: usize, latency: f64, error: f64) -> Point {
    let (load, in_use, length) = (capacity, capacity, Duration::from_secs(1));
    let (useful, futile, saturated, steady) = (1.0, false, true, false);
    let reading =
        Reading { latency, error, useful, futile, saturated, load, steady, in_use, length };
    Point { capacity, reading }
}

fn with_step(step: f64) -> Search {
    Search { step, ..Search::new(1..=1000) }
}

/// What a pool of 100 with slots to spare does at the second of two such slow readings.
fn watch_twice(load: usize, steady: bool, useful: f64) -> (Option<usize>, bool) {
    let (mut search, now) = (Search::new(10..=1000), Instant::now());
    let reading = Reading { steady, useful, ..point(load, 1.0, 0.0).reading };
    let here = Point { capacity: 100, reading };
    (search.benign_latency, search.last) = (0.0, Some(here));
    (search.look_for_overload(here, now), search.in_trial_grace(now))
}

#[test]
fn the_least_step_grows_with_the_error_within_bounds() {
    let least = [0.0, 0.05, 1.0].map(|error| point(10, 0.0, error).min_step());
    assert_eq!(least, [MIN_STEP, 0.2, CLEAR_STEP]);
}

#[test]
fn steps_double_on_a_long_run_and_halve_on_a_turn_or_a_cut() {
    let mut search = with_step(0.25);
    let steps = [(); 4].map(|()| {
        search.speed_up();
        search.step
    });
    assert_eq!(steps, [0.25, 0.25, 0.5, 1.0]);
    search.turn_back(point(100, 0.0, 0.0));
    assert_eq!((search.step, search.dwell), (0.5, Duration::ZERO));
    search.baseline = 0.0;
    assert_eq!((search.cut_if_slow(point(100, 1.0, 0.0)), search.step), (Some(55), 0.3));
}

#[test]
fn the_search_stays_after_turning_back_from_a_small_step() {
    let mut search = with_step(0.1);
    search.turn_back(point(100, 0.0, 0.0));
    assert_eq!(search.dwell, Duration::from_secs(4));
}

#[test]
fn a_trial_is_undone_unless_it_lowers_the_latency() {
    let undone = [0.0, -0.7].map(|latency| {
        let last = Some(point(100, 0.0, 0.0));
        let mut search = Search { last, before_trial: Some(500), ..with_step(0.1) };
        search.end_trial(point(50, latency, 0.0))
    });
    assert_eq!(undone, [Some(500), None]);
}

#[test]
fn a_slow_pool_with_room_tries_a_closed_loop_or_a_failing_load_and_only_the_first_has_grace() {
    assert_eq!(watch_twice(20, true, 1.0), (Some(13), true));
    assert_eq!(watch_twice(20, false, 0.5), (Some(13), false));
    assert_eq!(watch_twice(20, false, 1.0), (None, false));
    assert_eq!(watch_twice(10, true, 1.0), (None, false), "at the bottom of the range");
}

#[test]
fn a_sweep_turns_down_at_the_top_of_the_range() {
    let mut top = point(1000, f64::INFINITY, 0.0);
    top.reading.futile = true;
    assert!(Search { last: Some(top), ..with_step(0.1) }.sweep(top) < 1000);
}
