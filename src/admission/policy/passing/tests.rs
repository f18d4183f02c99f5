//! How often waiters are passed, and how many are served in a round.

use super::*;

/// How many waiters one round serves.
fn round(passing: &mut Passing, free: usize) -> usize {
    let mut left = None;
    (0..100).take_while(|_| passing.admits_one(&mut left, free)).count()
}

#[test]
fn passes_run_out_until_a_waiter_is_served() {
    let mut passing = Passing::default();
    passing.passed(1000);
    passing.passed(20);
    assert_eq!(passing.passes_left(), 4);
    passing.served();
    assert_eq!(passing.passes_left(), 1024);
}

#[test]
fn a_miss_ends_the_passing_only_if_a_newcomer_was_the_cause() {
    let mut passing = Passing::default();
    passing.missed();
    assert_eq!(passing.passes_left(), 1024);
    passing.passed(1);
    passing.missed();
    assert_eq!(passing.passes_left(), 0);
}

#[test]
fn rounds_double_until_newcomers_keep_up_or_no_waiter_is_left() {
    let mut passing = Passing::default();
    assert_eq!([50; 3].map(|free| round(&mut passing, free)), [1, 2, 4]);
    passing.passed(10);
    assert_eq!([10, 9, 50].map(|free| round(&mut passing, free)), [8, 1, 2]);
    passing.caught_up();
    assert_eq!(round(&mut passing, 50), 1);
}
