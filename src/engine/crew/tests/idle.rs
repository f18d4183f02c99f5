//! Workers that go idle or end, and the memory that goes with them.

use std::time::Duration;

use super::*;
use crate::admission::ROOT;
use crate::base::shim;

#[test]
fn a_worker_that_goes_idle_frees_the_hand_off_queue_only_if_that_is_very_long() {
    for (room, kept) in [(4096, 4096), (4097, 0)] {
        let mut rig = Rig::new(1);
        rig.roster.jobs.reserve_exact(room);
        rig.idle(1);
        assert_eq!(rig.roster.jobs.capacity(), kept);
    }
}

#[test]
fn the_idle_stack_shrinks_once_it_is_a_quarter_full() {
    let mut rig = Rig::new(64);
    rig.roster.idle.reserve_exact(64);
    rig.idle(64);
    let room = [17, 16].map(|capacity| {
        rig.engine.update(|ledger| ledger.tune(ROOT, capacity));
        rig.roster.review_workers(&rig.engine);
        rig.roster.idle.capacity()
    });
    assert_eq!(room, [64, 16]);
}

#[test]
fn a_surplus_worker_that_wakes_takes_only_itself_off_the_idle_stack() {
    let mut rig = Rig::new(2);
    rig.idle(2);
    let [leaves, stays] = [0, 1].map(|place| rig.roster.idle[place]);
    rig.engine.update(|ledger| ledger.tune(ROOT, 1));
    assert!(matches!(rig.visit(leaves.0, &mut Visit::default()), Next::Leave));
    assert_eq!(rig.roster.idle, [stays]);
}

#[tokio::test(start_paused = true)]
async fn the_reaper_comes_back_when_the_oldest_worker_is_due() {
    let (mut rig, idle_since) = (Rig::new(1), shim::now());
    rig.idle(1);
    tokio::time::advance(Duration::from_millis(300)).await;
    let next = rig.roster.reap(Waker::noop(), &rig.engine).next;
    assert_eq!(next, Some(idle_since + Duration::from_secs(1)));
}

#[test]
fn a_crew_is_gone_when_it_has_neither_seat_nor_reaper() {
    let mut rig = Rig::new(1);
    let seat = rig.standby();
    assert!(!rig.roster.is_gone());
    assert!(matches!(rig.visit(seat, &mut Visit::default()), Next::IdleAndStartReaper));
    rig.roster.vacate(seat);
    assert!(!rig.roster.is_gone());
    rig.roster.lose_reaper();
    assert!(rig.roster.is_gone());
}
