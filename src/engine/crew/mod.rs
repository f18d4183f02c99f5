//! The workers of one runtime, and the hand-off of jobs to them. Knows nothing of limits.
//!
//! The [`Roster`] decides under the crew's lock; the [`Crew`] wakes and spawns outside it.

mod idle;
mod roster;
mod visit;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

use crossbeam_utils::CachePadded;

pub(super) use self::idle::Reaping;
use self::roster::Call;
pub(crate) use self::roster::Roster;
pub(super) use self::roster::{Hiring, WorkerId};
pub(super) use self::visit::{Next, Visit};
use super::Engine;
use super::task::Task;
use super::worker::Worker;
use crate::Stats;
use crate::base::shim::{self, AtomicBool, Mutex, Runtime};
use crate::telemetry::Reading;

pub(super) struct Crew {
    pub(super) runtime: Runtime,
    /// On one thread, nothing is gained by being stealable.
    single_threaded: bool,
    /// There is a worker, so the crew will notice if its runtime shuts down.
    staffed: AtomicBool,
    roster: CachePadded<Mutex<Roster>>,
}

impl Crew {
    pub(super) fn new(runtime: Runtime, roster: Roster) -> Self {
        Self {
            single_threaded: runtime.threads() == 1,
            runtime,
            staffed: AtomicBool::new(false),
            roster: CachePadded::new(Mutex::new(roster)),
        }
    }

    #[inline]
    pub(super) fn is_staffed(&self) -> bool {
        self.staffed.load(Acquire)
    }

    pub(super) fn headcount(&self) -> Stats {
        self.roster.lock().headcount()
    }

    /// Whether all of the crew's tasks have ended.
    pub(super) fn is_gone(&self) -> bool {
        self.roster.lock().is_gone()
    }

    /// Changes the roster, and publishes the change in headcount.
    #[inline]
    pub(super) fn update<R>(
        &self,
        engine: &Engine,
        change: impl FnOnce(&mut Roster, Hiring) -> R,
    ) -> R {
        let mut roster = self.roster.lock();
        let hiring = Hiring {
            most_workers: engine.admission.notices.most_slots(),
            oldest_first: engine.staffing.oldest_first,
            single_threaded: self.single_threaded,
        };
        let (before, was_staffed) = (roster.headcount(), roster.is_staffed());
        let result = change(&mut roster, hiring);
        if roster.is_staffed() != was_staffed {
            self.staffed.store(!was_staffed, Release);
        }
        if engine.telemetry.is_measuring() {
            let after = roster.headcount();
            drop(roster);
            engine.telemetry.report(&Reading::Changed { before, after });
        }
        result
    }

    /// Makes sure that there is a worker. Returns whether the runtime is alive.
    #[cold]
    pub(super) fn hire_first(self: &Arc<Self>, engine: &Arc<Engine>) -> bool {
        let call = self.update(engine, |roster, _| roster.hire_first());
        self.make(engine, call);
        !self.roster.lock().runtime_is_dead
    }

    /// Gives a task to the workers, or back to the caller if their runtime has shut down.
    #[inline]
    pub(super) fn hand_over(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        task: Task,
    ) -> Option<Box<Task>> {
        let pushed =
            self.update(engine, |roster, hiring| roster.push(task, hiring, shim::current_task));
        pushed.map(|call| self.make(engine, call)).err()
    }

    #[inline]
    pub(super) fn make(self: &Arc<Self>, engine: &Arc<Engine>, call: Option<Call>) {
        match call {
            Some(Call::Wake(waker)) => waker.into_iter().for_each(Waker::wake),
            Some(Call::Spawn(id)) => self.spawn(engine, id),
            None => {}
        }
    }

    fn spawn(self: &Arc<Self>, engine: &Arc<Engine>, id: WorkerId) {
        self.runtime.spawn(Worker::new(engine.clone(), self.clone(), id));
    }

    /// Ends the idle workers that a smaller or closed pool has no use for.
    pub(super) fn dismiss_surplus(&self, engine: &Engine) {
        engine.wake(self.update(engine, |roster, _| roster.dismiss_surplus(engine)));
    }
}
