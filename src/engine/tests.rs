//! Steps of the engine that a pool only takes in a race, or that only save time.

use tokio_test::{assert_pending, assert_ready, task};

use super::*;
use crate::admission::{Answer, Claim, ROOT, Want};
use crate::job::{Detached, Job, Origin};

pub(super) fn engine(capacity: usize) -> Arc<Engine> {
    Engine::new(
        Rules {
            capacity,
            queue: 1,
            max_waiting: None,
            codel: None,
            adaptive: None,
            measured: false,
        },
        Staffing { expiry: Some(Duration::from_secs(1)), min_workers: 0, oldest_first: false },
        Crews::new(None, None),
        Telemetry::new(None),
        PanicSink::new(None, None),
    )
}

pub(super) fn job(engine: &Engine, ticket: Option<Ticket>) -> Job {
    let mut job = Job::new(async {}, Detached, Origin { spares: &engine.spares, span: None });
    job.label_mut().ticket = ticket;
    job
}

fn slot(engine: &Arc<Engine>, claim: Claim) -> Ticket {
    match engine.update(|ledger| ledger.arrive(engine.id(), claim, &mut None, Want::Slot, None)) {
        Ok(Answer::Granted(ticket)) => ticket,
        _ => panic!("no slot is free"),
    }
}

/// Queues a job as a submitter does that has seen a worker, though that may be gone by now.
fn queue(engine: &Arc<Engine>, crew: &CrewRef) -> Ticket {
    let want = Want::Job(&mut || Queued { job: job(engine, None), crew: crew.clone() });
    match engine.update(|ledger| ledger.arrive(engine.id(), Claim::PLAIN, &mut None, want, None)) {
        Ok(Answer::Queued(ticket)) => ticket,
        _ => panic!("the job was not queued"),
    }
}

/// A full engine whose only worker has been dismissed and has yet to end.
fn losing_its_worker() -> (Arc<Engine>, CrewRef) {
    let engine = engine(1);
    slot(&engine, Claim::PLAIN);
    let crew = engine.crew_for_caller(|| false).unwrap();
    assert!(engine.crews.get(&crew).is_staffed());
    engine.update(|ledger| ledger.close(ROOT));
    engine.reopen(ROOT);
    assert!(!engine.crews.get(&crew).is_staffed());
    (engine, crew)
}

#[tokio::test]
async fn a_job_queued_as_the_last_worker_leaves_gets_a_new_one_from_its_submitter() {
    let (engine, crew) = losing_its_worker();
    engine.watch_over(&crew, queue(&engine, &crew));
    assert_eq!((engine.stats(ROOT).workers, engine.stats(ROOT).queued), (1, 1));
}

#[tokio::test]
async fn a_job_queued_as_the_last_worker_leaves_gets_a_new_one_from_that_worker() {
    let (engine, crew) = losing_its_worker();
    queue(&engine, &crew);
    tokio::task::yield_now().await;
    assert_eq!(engine.stats(ROOT).workers, 1);
}

#[test]
fn a_job_queued_as_its_runtime_shuts_down_is_cancelled() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (engine, crew) = runtime.block_on(async { losing_its_worker() });
    drop(runtime);
    engine.watch_over(&crew, queue(&engine, &crew));
    assert_eq!((engine.stats(ROOT).cancelled, engine.stats(ROOT).queued), (1, 0));
}

#[test]
fn an_abort_waits_for_jobs_on_their_way_to_a_crew() {
    let engine = engine(1);
    let aborted = engine.abort(ROOT);
    engine.in_transit.store(1, Relaxed);
    let mut gone = task::spawn(engine.jobs_gone(&aborted));
    assert_pending!(gone.poll());
    engine.in_transit.store(0, Relaxed);
    assert_ready!(gone.poll());
}

#[test]
fn freeing_is_put_off_only_for_a_completed_job_whose_slot_the_gate_cannot_take() {
    let engine = engine(9);
    let is_put_off = |weight, outcome| {
        let ticket = slot(&engine, Claim { weight, ..Claim::PLAIN });
        engine.finish_lazily(job(&engine, Some(ticket)), outcome).free.is_some()
    };
    assert!(is_put_off(2, Outcome::Completed));
    assert!(!is_put_off(2, Outcome::Panicked));
    assert!(!is_put_off(1, Outcome::Completed));
}

#[test]
fn finishing_fully_tells_whether_anyone_may_have_been_woken() {
    let engine = engine(1);
    for awaited in [false, true] {
        let ticket = slot(&engine, Claim::PLAIN);
        let idle = awaited.then(|| engine.update(|ledger| ledger.on_idle(ROOT))).flatten();
        assert_eq!(engine.finish_fully(job(&engine, Some(ticket)), Outcome::Completed), awaited);
        assert!(idle.is_none_or(|idle| idle.is_cancelled()));
    }
}

#[test]
fn a_worker_that_frees_in_the_ledger_is_left_to_settle_it_if_anyone_waits() {
    let engine = engine(9);
    let free = |ticket| engine.free_at(ticket, Outcome::Cancelled, Pace::InRounds);
    let [first, last] = [(); 2].map(|()| slot(&engine, Claim::PLAIN));
    assert!(!free(first));
    let idle = engine.update(|ledger| ledger.on_idle(ROOT)).unwrap();
    assert!(free(last) && !idle.is_cancelled());
}

#[test]
fn the_slot_of_a_job_granted_on_a_dead_runtime_is_passed_on() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (engine, crew) = runtime.block_on(async { losing_its_worker() });
    drop(runtime);
    queue(&engine, &crew);
    let idle = engine.update(|ledger| ledger.on_idle(ROOT)).unwrap();
    assert!(engine.admission.gate.free());
    engine.settle();
    assert!(idle.is_cancelled());
}

#[test]
fn a_buffer_of_effects_is_kept_unless_it_is_very_long() {
    let kept = [MOST_SPARE_EFFECTS, MOST_SPARE_EFFECTS + 1].map(|chores| {
        let engine = engine(1);
        let mut locked = engine.admission.lock();
        locked.publish().chores = (0..chores).map(|_| Chore::ReviewWorkers).collect();
        engine.unlock(locked);
        SPARE_EFFECTS.take().chores.capacity()
    });
    assert_eq!(kept, [MOST_SPARE_EFFECTS, 0]);
}
