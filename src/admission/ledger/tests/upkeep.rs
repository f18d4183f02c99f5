//! Work that the ledger spares itself and the workers.

use super::*;

#[test]
fn a_level_is_unsettled_only_by_a_freed_slot_and_listed_once() {
    let (mut rig, slots) = Rig::full(2, 0);
    rig.wait(Claim::PLAIN, 1);
    assert_eq!(rig.update(|ledger| ledger.unsettled.len()), 0);
    rig.free(slots);
    assert_eq!(rig.update(|ledger| ledger.unsettled.len()), 1);
}

#[test]
fn a_removed_level_is_no_longer_a_child() {
    let mut rig = Rig::new(1, 0);
    let [gone, _] = [rig.subpool(1), rig.subpool(1)];
    rig.update(|ledger| {
        ledger.remove_level(gone.level);
        assert_eq!((ledger.levels[ROOT].children, ledger.levels.subtree(ROOT).len()), (1, 2));
    });
}

#[test]
fn memory_is_kept_for_twice_a_queue_unless_that_is_very_long() {
    assert_eq!([100, 4096, 4097].map(|limit| Queue::new(limit).usual_len()), [200, 8192, 0]);
}

#[test]
fn a_queue_of_no_length_takes_no_applicants() {
    assert_eq!([0, 1].map(|limit| Queue::new(limit).exists()), [false, true]);
}

#[test]
fn workers_are_reviewed_when_the_last_job_leaves_a_closed_pools_queue() {
    for closed in [false, true] {
        let (mut rig, _) = Rig::full(1, 2);
        let jobs = [(); 2].map(|()| rig.try_queue(Claim::PLAIN).unwrap());
        if closed {
            rig.update(|ledger| ledger.close(ROOT));
        }
        let reviewed = jobs.map(|job| {
            rig.update(|ledger| ledger.withdraw(job));
            matches!(rig.chores[..], [Chore::ReviewWorkers])
        });
        assert_eq!(reviewed, [false, closed]);
    }
}

#[test]
fn an_abort_does_not_cover_a_job_stamped_after_it() {
    let (_, aborted) = Rig::new(1, 0).update(|ledger| ledger.abort(ROOT));
    assert_eq!([0, 1].map(|stamp| aborted.covers(2, stamp)), [true, false]);
}
