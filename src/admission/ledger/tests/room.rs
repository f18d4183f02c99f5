//! Who gets room in the queue when a lot of it comes free at once.

use super::*;

/// A full pool whose queue has just emptied. Of its `waiters`, only the first has been woken.
fn after_one_round(size: usize, claim: Claim, waiters: usize) -> (Rig, Vec<Ticket>) {
    let (mut rig, slots) = Rig::full(size, size);
    rig.fill_queue(HIGH);
    rig.wait(claim, waiters);
    rig.free(slots);
    assert_eq!(rig.round(), (1, true));
    let slots = rig.started();
    (rig, slots)
}

impl Rig {
    /// Queues jobs until one is refused.
    fn fill_queue(&mut self, claim: Claim) -> usize {
        iter::from_fn(|| self.try_queue(claim)).count()
    }
}

#[test]
fn room_is_offered_in_rounds_that_grow_unless_newcomers_take_most_of_it() {
    for (passers, woken) in [(0, 2), (3, 2), (4, 1)] {
        let (mut rig, _) = after_one_round(8, Claim::PLAIN, 20);
        (0..passers).for_each(|_| _ = rig.try_queue(Claim::PLAIN).unwrap());
        assert_eq!(rig.round(), (woken, true));
    }
}

#[test]
fn a_newcomer_gets_wanted_room_only_if_it_outranks_the_waiters_or_all_are_ordinary() {
    let queued = |waiters, newcomer| after_one_round(8, waiters, 20).0.fill_queue(newcomer);
    assert_eq!([HIGH, Claim::PLAIN, HEAVY, LOW].map(|new| queued(Claim::PLAIN, new)), [7, 7, 0, 0]);
    assert_eq!([HIGH, Claim::PLAIN].map(|new| queued(HIGH, new)), [0, 0]);
}

#[test]
fn room_that_no_waiter_wants_goes_to_anyone() {
    assert_eq!(after_one_round(8, Claim::PLAIN, 3).0.fill_queue(LOW), 5);
}

#[test]
fn waiters_for_room_are_passed_1024_times() {
    let (mut rig, _) = after_one_round(1100, Claim::PLAIN, 1200);
    assert_eq!(rig.fill_queue(Claim::PLAIN), 1024);
}

#[test]
fn a_job_that_passed_for_room_gets_a_slot_first_too_unless_someone_wants_only_a_slot() {
    for (slot_waiter, started) in [(false, 1), (true, 0)] {
        let (mut rig, mut slots) = after_one_round(8, Claim::PLAIN, 20);
        if slot_waiter {
            rig.arrive(Claim::PLAIN, Want::Slot, true).unwrap();
        }
        rig.try_queue(Claim::PLAIN).unwrap();
        rig.free(slots.pop());
        rig.round();
        assert_eq!(rig.started().len(), started);
    }
}

#[test]
fn nobody_is_refused_room_that_a_freed_slot_is_about_to_make() {
    let (mut rig, slots) = Rig::full(1, 1);
    rig.fill_queue(Claim::PLAIN);
    rig.free(slots);
    assert_eq!(rig.fill_queue(Claim::PLAIN), 1);
}
