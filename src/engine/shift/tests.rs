//! When a worker reads the clock and gives up its thread. Time passes by backdating the stopwatch.

use super::*;

/// Runs a job that takes no time, and returns what the shift makes of it.
fn run_job(shift: &mut Shift, timed: bool) -> Visit {
    let mut visit = Visit { timed, ..Visit::default() };
    shift.start_job(&visit);
    shift.end_job(&mut visit);
    visit
}

/// A shift that has been timed for `elapsed`, and reads the clock when the last of `jobs` ends.
fn about_to_look(jobs: u32, elapsed: Duration) -> Shift {
    let (before, began) = (100_000, Stopwatch::now() - elapsed);
    Shift { ended: before + jobs - 1, timed_from: Some((began, before)), next_look: before + jobs }
}

#[test]
fn the_clock_is_read_ever_more_rarely_and_early_only_for_a_timed_job() {
    let looks = |timed| {
        let mut shift = Shift::begin();
        let looks_after = |_: &u32| {
            shift.start_job(&Visit { timed, ..Visit::default() });
            let due = shift.next_look;
            shift.end_job(&mut Visit::default());
            shift.ended == due
        };
        Vec::from_iter((1..=80).filter(looks_after))
    };
    assert_eq!(looks(true), [1, 5, 25, 57]);
    assert_eq!(looks(false), [10, 42, 74]);
}

#[test]
fn a_shift_ends_after_128_jobs_however_quick() {
    let never = Stopwatch::now() + Duration::from_secs(3600);
    let mut shift = Shift { timed_from: Some((never, 0)), next_look: 1, ..Shift::begin() };
    assert_eq!((1..200).find(|_| run_job(&mut shift, false).must_yield), Some(128));
}

#[test]
fn a_shift_ends_with_its_time_slice() {
    let mut shift =
        Shift { ended: 0, timed_from: Some((Stopwatch::now() - TIME_SLICE, 0)), next_look: 1 };
    assert!(run_job(&mut shift, false).must_yield);
}

#[test]
fn jobs_are_slow_if_they_take_a_time_slice_each() {
    let is_slow = |jobs, slices| run_job(&mut about_to_look(jobs, TIME_SLICE * slices), false).slow;
    assert!(is_slow(4, 4));
    assert!(!is_slow(100_000_000, 4));
}

#[tokio::test]
async fn handing_over_the_thread_spends_the_whole_budget() {
    hand_over_thread(&mut Context::from_waker(std::task::Waker::noop()));
    assert!(!coop::has_budget_remaining());
}
