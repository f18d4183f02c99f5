//! What a worker is told to do next. Most wrong answers would cost only time, or only on threads.

use super::*;
use crate::engine::crew::solo::SAMPLE;
use crate::engine::errand::Errand;
use crate::job::Kind;

/// A crew whose quick jobs have earned trust, its one busy worker, and `jobs` that wait.
fn trusted(jobs: usize) -> (Rig, SeatId) {
    let mut rig = Rig::new(8);
    let seat = rig.busy();
    rig.roster.ended = 32;
    rig.push(jobs);
    (rig, seat)
}

fn leaving(errand: Errand) -> Visit {
    Visit { errand, ..Visit::default() }
}

fn owing_settle() -> Visit {
    leaving(Errand { settle: true, ..Errand::default() })
}

fn owing_wake() -> Visit {
    leaving(Errand { wake: Some(Waker::noop().clone()), ..Errand::default() })
}

#[test]
fn a_worker_follows_on_after_32_quick_jobs_and_then_times_one_in_32() {
    let (mut rig, seat) = trusted(100);
    rig.standby();
    let (mut followed, mut timed) = (Vec::new(), Vec::new());
    for job in 1..=90 {
        let mut visit = Visit { slow: job == 3, ..Visit::default() };
        followed.extend(rig.roster.follow_on(seat, &mut visit).map(|_| job));
        timed.extend(visit.timed.then_some(job));
    }
    assert_eq!(followed, Vec::from_iter((1..3).chain(35..=90)));
    assert_eq!(timed, [64]);
}

#[test]
fn a_worker_follows_on_only_if_it_leaves_nothing_uncovered_or_works_solo() {
    let cases: [(_, fn() -> Visit, _); 4] = [
        (1, Visit::default, false),
        (2, Visit::default, true),
        (1, owing_settle, true),
        (1, owing_wake, true),
    ];
    for (jobs, visit, leaves_work) in cases {
        // Whether it follows on and, if so, must see to the rest when its job suspends.
        let follow_on = |prepare: fn(&mut Rig)| {
            let ((mut rig, seat), mut visit) = (trusted(jobs), visit());
            prepare(&mut rig);
            rig.roster.follow_on(seat, &mut visit).map(|_| visit.left_work)
        };
        assert_eq!(follow_on(|_| {}), (!leaves_work).then_some(false));
        assert_eq!(follow_on(|rig| _ = rig.standby()), Some(false));
        assert_eq!(follow_on(|rig| rig.roster.is_solo = true), Some(leaves_work));
    }
}

#[test]
fn a_worker_that_must_yield_does_so_before_any_job() {
    let (mut rig, seat) = trusted(1);
    let mut visit = Visit { must_yield: true, ..Visit::default() };
    assert!(rig.roster.follow_on(seat, &mut visit).is_none());
    assert!(matches!(rig.visit(seat, &mut visit), Next::Yield));
}

#[test]
fn a_worker_with_someone_to_wake_yields_before_its_next_job() {
    let (mut rig, seat) = trusted(1);
    assert!(matches!(rig.visit(seat, &mut owing_wake()), Next::Yield));
    rig.roster.errands.wakes.push(Waker::noop().clone());
    assert!(matches!(rig.visit(seat, &mut Visit::default()), Next::Yield));
    assert!(matches!(rig.visit(seat, &mut Visit::default()), Next::Run(_)));
}

#[test]
fn a_worker_fresh_from_a_job_leaves_settling_to_a_standby_if_there_is_one() {
    let (mut rig, seat) = trusted(1);
    assert!(matches!(rig.visit(seat, &mut owing_settle()), Next::Settle));

    let (mut rig, seat) = trusted(1);
    let standbys = [rig.standby(), rig.standby()];
    assert!(matches!(rig.visit(seat, &mut owing_settle()), Next::Run(_)));
    assert!(matches!(rig.visit(standbys[0], &mut Visit::default()), Next::Settle));
}

#[test]
fn a_worker_that_owes_another_round_of_settling_yields_first() {
    for jobs in [0, 1] {
        let (mut rig, seat) = trusted(jobs);
        let mut visit = Visit { settled: Some(false), ..owing_settle() };
        assert!(matches!(rig.visit(seat, &mut visit), Next::Yield));
        assert!(matches!(rig.visit(seat, &mut Visit::default()), Next::Settle));
    }
}

#[test]
fn the_buffer_of_freed_slots_comes_back_after_settling() {
    let (mut rig, seat) = trusted(1);
    let mut visit = leaving(Errand { free: Some(rig.ticket()), ..Errand::default() });
    assert!(matches!(rig.visit(seat, &mut visit), Next::Settle));
    assert_eq!(visit.taken.frees.drain(..).count(), 1);
    visit.settled = Some(false);
    rig.visit(seat, &mut visit);
    assert!(rig.roster.errands.frees.capacity() > 0);
}

#[test]
fn a_worker_relays_rather_than_leave_a_job_uncovered_behind_its_own() {
    let relays = |capacity, from_job, jobs, prepare: fn(&mut Rig)| {
        let mut rig = Rig::new(capacity);
        let seat = if from_job { rig.busy() } else { rig.standby() };
        rig.push(jobs);
        prepare(&mut rig);
        matches!(rig.visit(seat, &mut Visit::default()), Next::Relay)
    };
    assert!(relays(8, false, 2, |_| {}));
    assert!(relays(1, true, 2, |_| {}));
    assert!(!relays(1, false, 2, |_| {}));
    assert!(!relays(8, true, 1, |_| {}));
    assert!(!relays(8, true, 2, |rig| _ = rig.standby()));
    assert!(!relays(8, true, 2, |rig| rig.roster.is_solo = true));
}

#[test]
fn a_worker_comes_back_once_for_the_jobs_of_a_task_that_it_woke() {
    let comebacks = |woke, prepare: fn(&mut Roster)| {
        let mut rig = Rig::new(8);
        let seat = rig.standby();
        rig.roster.fed_by_task = true;
        prepare(&mut rig.roster);
        let mut visit = Visit { settled: Some(woke), ..Visit::default() };
        (0..5).take_while(|_| matches!(rig.visit(seat, &mut visit), Next::Yield)).count()
    };
    assert_eq!(comebacks(true, |_| {}), 1);
    assert_eq!(comebacks(true, |roster| roster.expects_jobs = true), 1);
    assert_eq!(comebacks(false, |_| {}), 0);
    assert_eq!(comebacks(true, |roster| roster.fed_by_task = false), 0);
    assert_eq!(comebacks(true, |roster| roster.is_solo = true), 0);
    assert_eq!(
        comebacks(true, |roster| (roster.is_solo, roster.single_threaded) = (true, true)),
        1
    );
}

#[test]
fn a_worker_fresh_from_a_job_comes_back_while_jobs_are_expected() {
    for expects_jobs in [false, true] {
        let (mut rig, seat) = trusted(0);
        rig.roster.expects_jobs = expects_jobs;
        assert_eq!(matches!(rig.visit(seat, &mut Visit::default()), Next::Yield), expects_jobs);
    }
}

#[test]
fn a_solo_worker_hands_its_thread_to_a_task_it_woke_unless_its_job_had_suspended() {
    let woke_waiter = |visit| Visit { settled: Some(true), ..visit };
    for (mut visit, comes_back, hands_over) in [
        (Visit::default(), false, false),
        (owing_wake(), false, true),
        (woke_waiter(Visit::default()), false, true),
        (woke_waiter(owing_settle()), false, true),
        (Visit { settled: Some(false), ..owing_settle() }, true, false),
        (Visit { resumed: true, ..woke_waiter(owing_settle()) }, true, false),
    ] {
        let (mut rig, seat) = trusted(0);
        rig.roster.is_solo = true;
        let next = rig.visit(seat, &mut visit);
        assert_eq!((matches!(next, Next::Yield), visit.hands_over), (comes_back, hands_over));
    }

    let ((mut rig, seat), mut visit) = (trusted(0), owing_wake());
    rig.visit(seat, &mut visit);
    assert!(!visit.hands_over);
}

#[test]
fn a_worker_never_follows_on_to_a_blocking_job() {
    let (mut rig, seat) = trusted(1);
    rig.roster.jobs[0].label_mut().kind = Kind::Blocking;
    assert!(rig.roster.follow_on(seat, &mut Visit::default()).is_none());
}

#[test]
fn a_slot_left_to_be_freed_while_a_worker_settles_is_kept() {
    let (mut rig, seat) = trusted(0);
    rig.roster.errands.frees = vec![rig.ticket()];
    rig.visit(seat, &mut Visit { settled: Some(false), ..Visit::default() });
    assert_eq!(rig.roster.errands.frees.len(), 1);
}

#[test]
fn at_each_sample_a_solo_worker_yields_if_errands_wait_for_a_worker_that_may_be_shut_in() {
    let yields = |ended, called, settle, single_threaded| {
        let (mut rig, seat) = trusted(1);
        let roster = &mut rig.roster;
        (roster.is_solo, roster.single_threaded) = (true, single_threaded);
        (roster.ended, roster.called, roster.errands.settle) = (ended, called, settle);
        roster.follow_on(seat, &mut Visit::default()).is_none()
    };
    assert!(yields(SAMPLE - 1, 1, true, false));
    assert!(!yields(SAMPLE, 1, true, false));
    assert!(!yields(SAMPLE - 1, 0, true, false));
    assert!(!yields(SAMPLE - 1, 1, false, false));
    assert!(!yields(SAMPLE - 1, 1, true, true));
}

#[test]
fn samples_that_come_back_to_back_ask_for_a_lookout() {
    let (mut rig, seat) = trusted(0);
    let mut visit = Visit::default();
    for _ in 0..1000 {
        rig.roster.ended += SAMPLE - 1 - rig.roster.ended % SAMPLE;
        rig.roster.follow_on(seat, &mut visit);
    }
    assert!(visit.post_lookout);
}
