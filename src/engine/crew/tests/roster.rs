//! Who is called for waiting work, and who is relied on.

use std::time::Duration;

use super::*;
use crate::admission::ROOT;
use crate::base::shim::TaskId;
use crate::engine::crew::Post;
use crate::engine::errand::Errand;
use crate::engine::lookout;

fn task_ids() -> [TaskId; 2] {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    [(); 2].map(|()| runtime.spawn(async {}).id())
}

impl Rig {
    /// How many standbys one round of reinforcing calls.
    fn round(&mut self) -> usize {
        let mut left = None;
        iter::from_fn(|| {
            (left != Some(0)).then(|| self.roster.reinforce(&mut left, &self.engine))?
        })
        .count()
    }

    /// The workers that are called, and the standbys, after a call from `task`.
    fn call_from(&mut self, task: TaskId) -> (u32, u32) {
        self.roster.call_from(Some(task), &self.engine).unwrap();
        (self.roster.called, self.roster.standbys)
    }
}

#[test]
fn a_called_worker_becomes_a_standby_when_the_same_task_calls_another() {
    let (mut rig, [one, other]) = (Rig::new(8), task_ids());
    assert_eq!([one, other, other].map(|task| rig.call_from(task)), [(1, 0), (2, 0), (2, 1)]);
}

#[test]
fn a_call_that_schedules_no_task_makes_no_standby() {
    let (mut rig, [task, _]) = (Rig::new(8), task_ids());
    rig.idle(2);
    rig.call_from(task);
    rig.roster.seats[rig.roster.idle[0].0].waker = None;
    assert_eq!(rig.call_from(task), (2, 0));
}

#[test]
fn a_called_worker_that_has_come_makes_no_standby_and_an_earlier_one_changes_nothing() {
    for (comes, expected) in [(0, (1, 1)), (1, (2, 0))] {
        let (mut rig, [one, other]) = (Rig::new(8), task_ids());
        let seats = [one, other].map(|task| {
            rig.call_from(task);
            rig.roster.last_call.unwrap().0
        });
        rig.visit(seats[comes], &mut Visit::default());
        assert_eq!(rig.call_from(other), expected);
    }
}

#[test]
fn a_called_worker_covers_the_work_only_in_a_solo_crew() {
    let (mut rig, [task, _]) = (Rig::new(8), task_ids());
    rig.roster.is_solo = true;
    assert!(!rig.roster.is_covered());
    rig.call_from(task);
    assert!(rig.roster.is_covered());
    rig.roster.is_solo = false;
    assert!(!rig.roster.is_covered());
    rig.standby();
    assert!(rig.roster.is_covered());
}

#[test]
fn rounds_of_standbys_double_up_to_a_bound_until_each_job_has_one() {
    let mut rig = Rig::new(1000);
    rig.push(400);
    assert_eq!([(); 11].map(|()| rig.round()), [1, 2, 4, 8, 16, 32, 64, 128, 128, 17, 0]);
}

#[test]
fn errands_get_one_standby_and_a_dead_runtime_none() {
    for (is_dead, expected) in [(false, [1, 0]), (true, [0, 0])] {
        let mut rig = Rig::new(8);
        assert_eq!(rig.round(), 0);
        (rig.roster.errands.settle, rig.roster.runtime_is_dead) = (true, is_dead);
        assert_eq!([rig.round(), rig.round()], expected);
    }
}

#[test]
fn errands_are_given_up_only_if_nobody_will_come_for_them() {
    let mut rig = Rig::new(8);
    let given_up = |rig: &mut Rig| {
        rig.roster.errands.settle = true;
        rig.roster.take_uncovered_errands().is_some_and(|errands| errands.settle)
    };
    assert!(given_up(&mut rig));
    assert!(rig.roster.take_uncovered_errands().is_none());
    rig.standby();
    assert!(!given_up(&mut rig));
    rig.roster.abandon();
    assert!(given_up(&mut rig));
}

#[test]
fn a_preallocated_roster_keeps_its_room() {
    let mut rig = Rig { roster: Roster::preallocated(5000).unwrap(), ..Rig::new(5000) };
    rig.idle(1);
    rig.roster.review_workers(&rig.engine);
    assert!(rig.roster.jobs.capacity() >= 5000 && rig.roster.idle.capacity() >= 5000);
}

#[test]
fn no_more_workers_are_hired_than_there_are_slots() {
    let mut rig = Rig::new(3);
    rig.push(9);
    assert_eq!([(); 3].map(|()| rig.round()), [1, 2, 0]);
}

#[test]
fn one_first_worker_is_hired_and_staffs_the_crew_while_its_runtime_lives() {
    let mut roster = Roster::default();
    assert!(!roster.is_staffed());
    assert!(roster.hire_first().is_some() && roster.hire_first().is_none());
    assert!(roster.is_staffed());
    roster.abandon();
    assert!(!roster.is_staffed());
}

#[test]
fn an_abort_takes_out_its_unstarted_jobs_and_wakes_only_busy_workers() {
    let mut rig = Rig::new(8);
    rig.busy();
    rig.idle(1);
    rig.push(3);
    rig.roster.jobs[1].label_mut().stamp = 1;
    let (unstarted, workers) = rig.roster.abort(&rig.engine.abort(ROOT), None);
    assert_eq!((unstarted.len(), rig.roster.jobs.len(), workers.len()), (2, 1, 1));
}

#[test]
fn a_round_ends_with_the_last_standby_that_is_wanted() {
    let (mut rig, mut left) = (Rig::new(8), Some(5));
    rig.push(1);
    rig.roster.reinforce(&mut left, &rig.engine);
    assert_eq!(left, Some(0));
}

#[tokio::test]
async fn the_end_of_an_abort_frees_the_slots_that_were_left_as_errands() {
    let engine = engine(1);
    let crew = engine.crew_for_caller(|| false).unwrap();
    engine.crews.get(&crew).lock().errands.frees.extend(engine.admission.gate.take());
    assert_eq!(engine.stats(ROOT).running, 1);
    engine.jobs_gone(&engine.abort(ROOT)).await;
    assert_eq!(engine.stats(ROOT).running, 0);
}

#[tokio::test]
async fn the_lookout_does_the_errands_of_a_crew_that_ends_no_job() {
    let engine = engine(1);
    let crew = engine.crews.get(&engine.crew_for_caller(|| false).unwrap()).clone();
    // The first worker goes idle before there is anything to do.
    tokio::task::yield_now().await;
    let mut errand = Errand { free: engine.admission.gate.take(), ..Errand::default() };
    crew.lock().errands.adopt(&mut errand);
    let idle = engine.update(|ledger| ledger.on_idle(ROOT)).unwrap();
    lookout::post(&Post { engine, crew });
    tokio::time::timeout(Duration::from_secs(10), idle.cancelled()).await.unwrap();
}
