//! The backlog and its cover, a step at a time. No task is spawned: the effects are only counted.

use std::sync::Arc;

use super::*;
use crate::job::{AnyOutput, FreeList};

/// A set on two threads, with one busy worker whose jobs have been quick.
struct Rig {
    workers: Workers,
    set: SetId,
    busy: WorkerId,
    _runtime: tokio::runtime::Runtime,
}

impl Rig {
    fn new() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let options = Options { expiry: None, min_workers: 0, max_workers: 9, prealloc: None };
        let mut workers = Workers::new(options).unwrap();
        let set = workers.find_or_add_set(&runtime.handle().clone().into());
        let mut rig = Self { workers, set, busy: WorkerId::MIN, _runtime: runtime };
        rig.busy = rig.start().unwrap();
        rig.poll(rig.busy);
        rig.go_on(false);
        rig
    }

    fn job(&self) -> Job {
        let mut job = Job::new::<_, AnyOutput>(async {}, None, &FreeList::default());
        job.header_mut().set = Some(self.set);
        job
    }

    /// Starts a job. Returns the worker that is spawned for it, if any.
    fn start(&mut self) -> Option<WorkerId> {
        let (mut effects, mut spawned) = (Effects::default(), None);
        self.workers.start(self.job(), &mut effects);
        effects.drain(|effect| {
            if let Effect::SpawnWorker(_, worker) = effect {
                spawned = Some(worker);
            }
        });
        spawned
    }

    /// Has a notified worker take its job. Returns how many wakes it sends.
    fn poll(&mut self, worker: WorkerId) -> usize {
        self.next(worker, None, Turn::default(), Effects::default())
    }

    /// The busy worker ends a job, owes a wake, and has another job. Returns how many wakes it sends.
    fn go_on(&mut self, must_yield: bool) -> usize {
        let mut effects = Effects::default();
        effects.push(Effect::Notify(Arc::default()));
        let turn = Turn { must_yield, was_quick: Some(true), ..Turn::default() };
        self.next(self.busy, Some(self.job()), turn, effects)
    }

    fn next(
        &mut self,
        worker: WorkerId,
        granted: Option<Job>,
        mut turn: Turn,
        mut effects: Effects,
    ) -> usize {
        self.workers.next(worker, granted, &mut turn, Waker::noop(), &mut effects);
        let mut wakes = 0;
        effects.drain(|effect| wakes += usize::from(effect.can_be_deferred()));
        wakes
    }
}

#[test]
fn a_job_waits_in_the_run_queue_only_under_cover() {
    let mut rig = Rig::new();
    assert!(rig.start().is_some() && rig.start().is_some());
    assert!(rig.workers.run_queue_is_empty(rig.set));
    assert!(rig.start().is_none());
    assert!(!rig.workers.run_queue_is_empty(rig.set));
}

#[test]
fn wakes_are_held_back_under_cover_and_the_last_notified_worker_sends_them() {
    let mut rig = Rig::new();
    let first = rig.start().unwrap();
    assert_eq!(rig.go_on(false), 1);
    let second = rig.start().unwrap();
    assert_eq!([rig.go_on(false), rig.go_on(false)], [0, 0]);
    assert_eq!([rig.poll(first), rig.poll(second)], [0, 2]);
}

#[test]
fn a_worker_that_is_about_to_yield_sends_every_wake() {
    let mut rig = Rig::new();
    assert!(rig.start().is_some() && rig.start().is_some());
    assert_eq!([rig.go_on(false), rig.go_on(true)], [0, 2]);
}
