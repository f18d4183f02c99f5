//! The figures of a reading, against sums small enough to check by hand.

use super::super::Feedback;
use super::*;

/// Of jobs of weight 2 in a pool with 50 slots in use, given as seconds held and whether completed.
fn sums(jobs: impl IntoIterator<Item = (u64, bool)>) -> Sums {
    let (mut sums, granted) = (Sums::default(), Instant::now());
    for (seconds, completed) in jobs {
        let now = granted + Duration::from_secs(seconds);
        sums.add(&Sample {
            granted,
            now,
            in_use: 50,
            weight: 2,
            completed,
            feedback: Feedback::None,
            saturated: false,
        });
    }
    sums
}

#[test]
fn a_reading_averages_the_roots_of_holds_and_charges_them_to_served_jobs() {
    let jobs = [(1, true), (9, true), (1, false), (9, false)];
    let reading = sums(jobs).reading(Duration::from_secs(5));
    assert!((reading.latency.exp() - 8.0).abs() < 1e-9);
    assert!((reading.error.powi(2) - 0.75).abs() < 1e-9);
    assert_eq!((reading.load, reading.in_use, reading.steady), (8, 50, true));
}

#[test]
fn work_is_futile_when_less_than_a_tenth_completes() {
    let is_futile = |completed| sums((0..20).map(|job| (1, job < completed))).futile();
    assert_eq!([1, 2].map(is_futile), [true, false]);
}

#[test]
fn a_window_is_ready_after_a_turnover_with_ten_samples_that_agree_or_took_long() {
    let samples_needed = |gap_millis, in_use, odd_hold| {
        let (mut window, start) = (Window::new(Duration::ZERO), Instant::now());
        (1..1000).find(|&count| {
            let now = start + Duration::from_millis(gap_millis) * count;
            let granted = now - Duration::from_millis(if count % 2 == 1 { odd_hold } else { 1 });
            let sample = Sample {
                granted,
                now,
                in_use,
                weight: 1,
                completed: true,
                feedback: Feedback::None,
                saturated: true,
            };
            window.add(&sample).is_some()
        })
    };
    // The first sample starts the turnover, and one more for each slot in use ends it.
    assert_eq!(samples_needed(50, 1, 1), Some(2 + 10));
    assert_eq!(samples_needed(50, 30, 1), Some(31 + 10));
    assert_eq!(samples_needed(5, 1, 1), Some(2 + 21));
    assert_eq!(samples_needed(50, 1, 40), Some(2 + 41));
}
