//! When the ledger leaves slots to the gate, and when it wants to hear of them.

use super::*;

impl Rig {
    /// Takes and frees slots through the gate for as long as it gives any, up to 2,000.
    fn churn(&self) -> usize {
        let gate = &self.admission.gate;
        iter::from_fn(|| gate.take().map(|_| gate.free())).take(2000).count()
    }
}

#[test]
fn the_gate_is_open_while_the_last_claim_was_one_for_it() {
    let mut rig = Rig::new(100, 0);
    assert_eq!(rig.churn(), 2000);
    for other in [HIGH, HEAVY, rig.subpool(1)] {
        rig.try_slot(other);
        assert_eq!(rig.churn(), 0);
        assert!(rig.try_slot(Claim::PLAIN).unwrap().is_plain());
        assert_eq!(rig.churn(), 2000);
    }
}

#[test]
fn newcomers_pass_a_waiter_1024_times_through_the_gate_and_the_ledger_together() {
    let (mut rig, slots) = Rig::full(1, 0);
    rig.wait(Claim::PLAIN, 1);
    rig.free(slots);
    let passer = rig.try_slot(Claim::PLAIN);
    rig.free(passer);
    assert_eq!(rig.churn(), 1023);
    assert!(rig.try_slot(Claim::PLAIN).is_none());
}

#[test]
fn the_gate_is_shut_while_waiters_have_no_slot_or_may_not_be_passed() {
    let (mut rig, _) = Rig::full(1, 0);
    assert!(rig.admission.gate.refuse_if_full());
    let waiter = rig.wait(Claim::PLAIN, 1);
    assert!(!rig.admission.gate.refuse_if_full());
    rig.update(|ledger| ledger.leave(waiter[0]));
    assert!(rig.admission.gate.refuse_if_full());

    let (mut rig, slots) = Rig::full(2, 0);
    rig.wait(HEAVY, 1);
    rig.wait(Claim::PLAIN, 1);
    rig.free(slots);
    assert_eq!(rig.churn(), 0);
}

#[test]
fn a_freed_slot_needs_settling_only_while_someone_awaits_it() {
    let (mut rig, mut slots) = Rig::full(4, 0);
    assert!(!rig.free(slots.pop()));
    assert!(!rig.admission.gate.free());
    rig.update(|ledger| ledger.on_idle(ROOT));
    assert!(rig.free(slots.pop()));
    assert!(rig.admission.gate.free());
}

#[test]
fn a_slot_freed_while_a_waiter_joins_the_line_goes_to_that_waiter() {
    let (rig, _) = Rig::full(1, 0);
    let mut locked = rig.admission.lock();
    let patience = Some(Patience { waker: Waker::noop(), max_wait: None });
    locked.ledger().arrive(1, Claim::PLAIN, &mut None, Want::Slot, patience).unwrap();
    assert!(!rig.admission.gate.free());
    assert!(matches!(locked.publish().chores[..], [Chore::Wake(_)]));
}

#[test]
fn frees_are_awaited_after_shrinking_until_the_pool_is_within_its_capacity() {
    let (mut rig, _) = Rig::full(4, 0);
    let awaited = [4, 2, 2, 2].map(|capacity| {
        rig.update(|ledger| ledger.tune(ROOT, capacity));
        assert!(matches!(rig.chores[..], [Chore::ReviewWorkers]));
        let reported = rig.admission.gate.free();
        rig.round();
        (reported, matches!(rig.chores[..], [Chore::ReviewWorkers]))
    });
    assert_eq!(awaited, [(false, false), (true, true), (false, false), (false, false)]);
}

#[test]
fn only_work_that_has_waited_on_its_pool_is_kept_from_the_gate() {
    let (mut rig, slots) = Rig::full(2, 0);
    let mut ticket = slots[0];
    holder::holding(1, &mut ticket, || {});
    assert!(ticket.is_plain() && !ticket.is_nested());
    holder::holding(1, &mut ticket, || _ = rig.wait(Claim::PLAIN, 1));
    assert!(!ticket.is_plain() && ticket.is_nested());
}
