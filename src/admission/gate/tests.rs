//! The gate's arithmetic, on one thread. A gate that wrongly says no would only make a pool slow.

use std::iter;

use super::*;

fn opened(capacity: usize, in_use: usize, passes: Option<u32>) -> (Gate, Tally) {
    let (gate, mut tally) = (Gate::new(), Tally::default());
    gate.open(Allowance { capacity, in_use, passes }, &mut tally);
    (gate, tally)
}

/// Takes slots until the gate says no, or has given 100.
fn take_all(gate: &Gate) -> usize {
    iter::from_fn(|| gate.take()).take(100).count()
}

#[test]
fn it_hands_out_what_is_free_as_far_as_waiters_may_be_passed() {
    assert_eq!(take_all(&opened(7, 2, None).0), 5);
    assert_eq!(take_all(&opened(usize::MAX, 2, None).0), 100);
    assert_eq!(take_all(&opened(7, 2, Some(3)).0), 3);
}

#[test]
fn a_freed_slot_is_taken_again_once_the_excess_has_gone() {
    let (gate, _) = opened(2, 4, None);
    let taken = [(); 4].map(|()| {
        assert!(!gate.free());
        take_all(&gate)
    });
    assert_eq!(taken, [0, 0, 1, 1]);
}

#[test]
fn it_refuses_only_while_open_and_full_and_tells_the_ledger_once() {
    let (gate, mut tally) = opened(3, 0, None);
    assert!(!gate.refuse_if_full());
    take_all(&gate);
    assert!(gate.refuse_if_full() && gate.refuse_if_full());
    _ = gate.free();
    take_all(&gate);
    for expected in [(4, 1, 2), (0, 0, 0)] {
        let Traffic { taken, freed, refused } = gate.shut(&mut tally);
        assert_eq!((taken, freed, refused), expected);
        assert!(!gate.refuse_if_full());
    }
}

#[test]
fn a_shut_gate_gives_nothing_and_a_reopened_one_repeats_no_serial() {
    let (gate, mut tally) = opened(3, 0, None);
    let first = gate.take().unwrap().serial();
    gate.shut(&mut tally);
    assert_eq!(take_all(&gate), 0);
    gate.open(Allowance { capacity: 3, in_use: 1, passes: None }, &mut tally);
    assert_eq!([first, gate.take().unwrap().serial()], [2, 6]);
}

#[test]
fn frees_are_reported_while_wanted_and_those_just_before_are_returned() {
    let (gate, mut tally) = opened(4, 4, None);
    let mut report = |wanted| gate.report_frees(wanted, &mut tally).map(|early| early.freed);
    assert_eq!([report(true), report(false)], [None, None]);
    assert_eq!([gate.free(), gate.free(), gate.free()], [false; 3]);
    assert_eq!([report(true), report(true)], [Some(3), None]);
    assert!(gate.free());
    assert_eq!(report(false), None);
    assert_eq!(take_all(&gate), 4);
}

#[test]
fn takers_remember_the_freed_count_without_its_flag() {
    let (gate, mut tally) = opened(2, 2, None);
    gate.report_frees(true, &mut tally);
    _ = gate.free();
    assert_eq!(take_all(&gate), 1);
    assert_eq!(gate.inward.freed_before.load(Relaxed), ONE);
}
