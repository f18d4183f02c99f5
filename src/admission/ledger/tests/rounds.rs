//! Waking waiters a few at a time, and letting newcomers take slots meanwhile.

use super::*;

#[test]
fn each_round_wakes_twice_as_many_waiters_and_the_next_burst_starts_with_one() {
    let (mut rig, mut slots) = Rig::full(16, 0);
    rig.wait(Claim::PLAIN, 20);
    for _burst in 0..2 {
        rig.free(slots.drain(..8));
        assert_eq!([(); 4].map(|()| rig.round()), [(1, true), (2, true), (4, true), (1, false)]);
    }
}

#[test]
fn rounds_stay_small_while_newcomers_take_more_slots_than_they_leave() {
    for (passers, woken) in [(4, 2), (5, 1)] {
        let (mut rig, mut slots) = Rig::full(12, 0);
        rig.wait(Claim::PLAIN, 20);
        rig.free(slots.drain(..9));
        rig.round();
        (0..passers).for_each(|_| _ = rig.try_slot(Claim::PLAIN).unwrap());
        assert_eq!(rig.round(), (woken, true));
    }
}

#[test]
fn waiters_that_nobody_may_pass_are_all_woken_at_once() {
    let (mut rig, slots) = Rig::full(8, 0);
    rig.wait(HIGH, 8);
    rig.free(slots);
    assert_eq!(rig.round(), (8, false));
}

#[test]
fn each_level_has_its_own_rounds() {
    let mut rig = Rig::new(100, 0);
    let mut slots = Vec::new();
    for subpool in [rig.subpool(3), rig.subpool(3)] {
        slots.extend(iter::from_fn(|| rig.try_slot(subpool)));
        rig.wait(subpool, 3);
    }
    rig.free(slots);
    assert_eq!([rig.round(), rig.round()], [(2, true), (4, false)]);
}

#[test]
fn a_waiter_that_finds_its_slot_taken_gets_the_next() {
    let (mut rig, slots) = Rig::full(1, 0);
    rig.wait(Claim::PLAIN, 1);
    rig.free(slots);
    let passer = rig.try_slot(Claim::PLAIN).unwrap();
    assert_eq!(rig.round(), (0, false));
    rig.free([passer]);
    assert!(rig.try_slot(Claim::PLAIN).is_none());
}
