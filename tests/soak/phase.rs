//! A fixed number of calls by random callers, after which the pool has to drain by itself.

use std::sync::Arc;
use std::{array, thread};

use formic::{JobError, Pool, SubmitError};
use futures::executor::block_on;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;

use crate::caller::Caller;
use crate::job::yield_times;
use crate::records::{Mark, Records};
use crate::subject::{Level, PARENTS, ROOT, Subject};
use crate::ways::Way;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Callers also cancel, abort, resize, pause and close, and runtimes come and go.
    Disruptive,
    /// None of that happens, for each would move a line that had been left standing.
    Steady,
}

/// What a phase uses. With everything at once, none would stay on the paths of a plain pool.
#[derive(Debug)]
pub struct Plan {
    pub mode: Mode,
    pub ways: Vec<Way>,
    pub levels: Vec<Level>,
    /// Priorities, weights, and keys that are used once.
    pub mixed_terms: bool,
    pub suspending_jobs: bool,
    /// Some jobs go without their slots for a while.
    pub without_slot: bool,
    capacity: usize,
    callers: usize,
    plain_thread: bool,
}

pub struct Phase {
    pub plan: Plan,
    pub subject: Subject,
    pub records: Arc<Records>,
}

impl Phase {
    pub fn plan(subject: &Subject, mode: Mode, calls: usize, rng: &mut SmallRng) -> Self {
        let ways = *[1, 3, Way::ALL.len()].choose(rng).unwrap();
        let levels = if rng.random() { 1 } else { PARENTS.len() };
        let plan = Plan {
            mode,
            ways: Way::ALL.choose_multiple(rng, ways).copied().collect(),
            levels: (ROOT..levels).filter(|&level| level == ROOT || rng.random()).collect(),
            mixed_terms: rng.random_ratio(1, 3),
            suspending_jobs: rng.random(),
            without_slot: rng.random_ratio(1, 3),
            capacity: *[1, 2, 3, 8, 8, 64, 64, 500].choose(rng).unwrap(),
            callers: *[1, 2, 3, 8, 40].choose(rng).unwrap(),
            plain_thread: rng.random_ratio(1, 4),
        };
        let capacities = array::from_fn(|level| {
            let most = if level == ROOT { plan.capacity } else { rng.random_range(1..=6) };
            let least = if mode == Mode::Disruptive { most.div_ceil(2) } else { most };
            subject.resize(level, least..=most)
        });
        // Few slots or few callers make each call slow, and have shown all they can much sooner.
        let calls = calls.min(32 * plan.capacity * plan.callers);
        Self { plan, subject: subject.clone(), records: Records::new(calls, capacities) }
    }

    pub fn is_disruptive(&self) -> bool {
        self.plan.mode == Mode::Disruptive
    }

    /// Notes how a call was answered. A refusal must have a cause in this phase.
    pub fn answered<T>(&self, id: usize, way: Way, answer: Result<T, SubmitError>) -> Option<T> {
        self.records.mark(id, if answer.is_ok() { Mark::Accepted } else { Mark::Refused });
        let check = |&reason: &SubmitError| {
            let has_cause = match reason {
                SubmitError::Overload | SubmitError::Timeout if way.is_stream() => false,
                SubmitError::Overload => way.is_try() || self.subject.options.may_shed(),
                SubmitError::Timeout => self.subject.options.bounds_waiting,
                SubmitError::Closed => self.is_disruptive(),
                SubmitError::WouldDeadlock => way == Way::Nested,
                _ => !self.is_at_home(),
            };
            assert!(has_cause, "{way:?} was refused with {reason:?}");
        };
        answer.inspect_err(check).ok()
    }

    /// A result must be that of its own job, and come after the job has been dropped.
    pub fn check_result(&self, id: usize, result: Result<usize, JobError>) {
        let marks = self.records.marks(id);
        assert!(marks.has(Mark::Dropped), "job {id} outlives its result");
        let ended = (marks.has(Mark::Finished), marks.has(Mark::Panicked));
        match (result, ended) {
            (Ok(output), (true, false)) if output == id => {}
            (Err(error), (false, true)) => self.subject.report_panic(&*error.into_panic()),
            (Err(error), (false, false)) if error.is_cancelled() => {}
            (result, _) => {
                panic!("job {id} gave {result:?}, having (finished, panicked) {ended:?}")
            }
        }
    }

    /// Whether the calling code is safe from having its runtime shut down.
    pub fn is_at_home(&self) -> bool {
        Handle::try_current().ok().is_none_or(|runtime| runtime.id() == self.subject.home)
    }

    /// Once the callers are gone, nobody else resumes the pool.
    async fn finish_what_is_running(&self) {
        let root = self.subject.root();
        root.pause();
        root.wait_vacant().await;
        assert_eq!(self.records.slots_in_use(), 0, "a job outlives `wait_vacant`");
        if self.is_disruptive() {
            root.cancel_queued();
        }
        root.resume();
    }

    /// Returns the number of jobs accepted.
    pub fn run(self, runtime: &Runtime, rng: &mut SmallRng) -> u64 {
        let phase = Arc::new(self);
        let root = phase.subject.root();
        let before = root.stats();
        let mut caller = || Caller::new(phase.clone(), SmallRng::from_rng(rng));
        thread::scope(|threads| {
            if phase.plan.plain_thread {
                let caller = caller();
                threads.spawn(|| caller.call_from_plain_thread());
            }
            if phase.is_disruptive() {
                let host = caller();
                threads.spawn(|| host_short_lived_runtimes(host));
            }
            runtime.block_on(async {
                let tasks: JoinSet<()> = (1..phase.plan.callers).map(|_| caller().call()).collect();
                caller().call().await;
                tasks.join_all().await;
            });
        });
        // A job that holds its slot and awaits a paused pool would never end.
        if !phase.plan.ways.iter().any(|way| way.waits_in_a_slot()) && rng.random_ratio(1, 4) {
            runtime.block_on(phase.finish_what_is_running());
        }
        runtime.block_on(root.wait_idle());
        // A job that was cancelled in the queue leaves the counts first, and is dropped later.
        while phase.is_disruptive() && !phase.records.are_all_dropped() {
            thread::yield_now();
        }
        assert!(phase.records.are_all_dropped(), "a job outlives `wait_idle`");

        for stats in phase.subject.pools.iter().map(Pool::stats) {
            assert_eq!((stats.running, stats.queued, stats.waiting), (0, 0, 0));
            assert_eq!(stats.accepted, stats.completed + stats.panicked + stats.cancelled);
        }
        phase.records.audit(before, root.stats(), phase.is_disruptive())
    }
}

/// Starts one runtime after another, and drops each in the middle of its work.
fn host_short_lived_runtimes(mut host: Caller) {
    while !host.phase.records.is_full() {
        let mut builder = if host.rng.random() {
            Builder::new_current_thread()
        } else {
            Builder::new_multi_thread()
        };
        let runtime = builder.worker_threads(2).enable_time().build().unwrap();
        let orphans = runtime.block_on(async {
            for _ in 0..3 {
                tokio::spawn(host.fork().call());
            }
            yield_times(host.rng.random_range(0..20)).await;
            host.spawn_hanging_jobs()
        });
        drop(runtime);
        for (id, handle) in orphans {
            host.phase.check_result(id, block_on(handle));
        }
    }
}
