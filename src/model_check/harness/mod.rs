//! Sets a pool up, explores one race on it, and audits what is left.

mod callers;
mod jobs;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::callers::{Barrier, Suspended, block_on};
pub(super) use self::jobs::Jobs;
use crate::shim::{self, Flavor, Runtime};
use crate::{Builder, Permit, Pool};

/// Longer than any timer that a model sets.
const LONG_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Model {
    pool: Builder,
    flavor: Flavor,
    preemptions: usize,
}

impl Model {
    /// A model of `pool`, on a multi-thread runtime that has one thread.
    pub(super) fn of(pool: Builder) -> Self {
        Self { pool, flavor: Flavor::MultiThread(1), preemptions: 3 }
    }

    pub(super) fn runtime_threads(self, threads: usize) -> Self {
        Self { flavor: Flavor::MultiThread(threads), ..self }
    }

    pub(super) fn current_thread(self) -> Self {
        Self { flavor: Flavor::CurrentThread, ..self }
    }

    pub(super) fn preemptions(self, preemptions: usize) -> Self {
        Self { preemptions, ..self }
    }

    /// Runs `scenario` once for each interleaving of its [race](World::race).
    pub(super) fn check(self, scenario: fn(&Arc<World>)) {
        // Drains take their deadline from tokio. Nobody drives its timers, so only zero expires.
        let timers =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let timers = timers.unwrap();
        let _context = timers.enter();

        let mut loom = loom::model::Builder::new();
        loom.preemption_bound.get_or_insert(self.preemptions);
        loom.max_branches = 40_000;
        loom.expect_explicit_explore = true;
        loom.check(move || {
            let (pool, flavor) = (self.pool.clone(), self.flavor);
            let run = move || {
                let runtime = Runtime::start(flavor);
                let world =
                    Arc::new(World { pool: pool.build().unwrap(), jobs: Jobs::default(), runtime });
                scenario(&world);
                Arc::into_inner(world).expect("the race is over").audit();
            };
            shim::spawn_thread(run).join().unwrap();
        });
    }
}

pub(super) struct World {
    pub(super) pool: Pool,
    pub(super) jobs: Jobs,
    pub(super) runtime: Runtime,
}

impl World {
    /// Explores `caller` against the runtime's threads, until they have nothing left to do.
    pub(super) fn explore<R>(&self, caller: impl FnOnce() -> R) -> R {
        self.runtime.quiesce();
        loom::explore();
        let result = caller();
        self.runtime.quiesce();
        loom::stop_exploring();
        result
    }

    /// Explores `there`, on a thread of its own, against `here` and the runtime's threads.
    ///
    /// loom starts with `here` first, and reorders only what it sees contend. It can't see an
    /// `Arc`, so a last reference that is meant to be raced has to be dropped `here`.
    pub(super) fn race<A: Send + 'static, B>(
        self: &Arc<Self>,
        there: impl FnOnce(&Self) -> A + Send + 'static,
        here: impl FnOnce() -> B,
    ) -> (A, B) {
        self.explore(|| {
            let world = self.clone();
            let there = shim::spawn_thread(move || there(&world));
            let here = here();
            (there.join().unwrap(), here)
        })
    }

    pub(super) fn permit(&self) -> Permit {
        self.pool.try_reserve().unwrap()
    }

    /// Runs one job, which leaves a worker idle.
    pub(super) fn warm_up(&self) {
        self.pool.try_submit(async {}).unwrap();
        self.runtime.quiesce();
    }

    /// Leaves `workers` idle after a run of quick jobs. Only then does a worker go straight on from
    /// one job to the next.
    pub(super) fn warm_up_for_batches(&self, workers: usize) {
        let hold = |_| {
            let (hold, job) = Jobs::default().held();
            self.pool.try_submit(job).unwrap();
            hold
        };
        let holds: Vec<_> = (0..workers).map(hold).collect();
        self.runtime.quiesce();
        drop(holds);
        self.runtime.quiesce();
        self.warm_up();
        assert_eq!(self.pool.stats().idle_workers, workers);
    }

    /// Lets every timer fire, and returns the number of tasks that remain.
    pub(super) fn tasks_after_expiry(&self) -> usize {
        // A worker ends at the second tick after it went idle.
        for _ in 0..2 {
            shim::advance_clock(LONG_AFTER);
            self.runtime.quiesce();
        }
        self.runtime.quiesce()
    }

    /// What holds after every scenario.
    fn audit(self) {
        self.runtime.quiesce();
        let stats = self.pool.stats();
        assert_eq!((stats.running, stats.queued, stats.waiting), (0, 0, 0), "{stats:?}");
        assert_eq!(stats.panicked, 0);
        assert_eq!(stats.accepted, stats.completed + stats.cancelled, "{stats:?}");
        assert_eq!(self.jobs.alive(), 0, "a job was neither run nor dropped");
        assert_eq!(self.tasks_after_expiry(), 0, "a task outlives the expiry");

        self.pool.reboot();
        let permits: Vec<_> =
            (0..=stats.capacity).map_while(|_| self.pool.try_reserve().ok()).collect();
        assert_eq!(permits.len(), stats.capacity, "a slot was lost or made up");
        self.runtime.shut_down();
    }
}
