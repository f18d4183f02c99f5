//! The workers of one runtime, and the hand-off of jobs to them. Knows nothing of limits.
//!
//! The [`Roster`] decides under the crew's lock; the [`Crew`] wakes and spawns outside it.

mod idle;
mod roster;
mod solo;
mod visit;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;

pub(super) use self::idle::Reaping;
use self::roster::Call;
pub(crate) use self::roster::Roster;
pub(super) use self::roster::{SeatId, Sweep};
pub(super) use self::visit::{Next, Visit};
use super::Engine;
use super::errand::Errands;
use super::worker::Worker;
use crate::Stats;
use crate::admission::ROOT;
use crate::base::shim::{self, AtomicBool, Mutex, MutexGuard, Runtime, thread_local};
use crate::job::Job;
use crate::telemetry::Reading;

#[cfg(all(test, not(formic_loom)))]
mod tests;

thread_local! {
    /// A job has been handed over on this thread, and a worker called for it.
    static HAS_CALLED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a worker may have been put in this thread's LIFO slot since this was last asked.
#[inline]
pub(super) fn take_has_called() -> bool {
    HAS_CALLED.with(Cell::take)
}

pub(super) struct Crew {
    pub(super) runtime: Runtime,
    /// There is a worker, so the crew will notice if its runtime shuts down.
    staffed: AtomicBool,
    post: Mutex<Weak<Post>>,
    roster: CachePadded<Mutex<Roster>>,
}

/// A crew and its engine behind one pointer, which keeps a worker within tokio's smallest task.
pub(super) struct Post {
    pub(super) engine: Arc<Engine>,
    pub(super) crew: Arc<Crew>,
}

impl Crew {
    pub(super) fn new(runtime: Runtime, mut roster: Roster) -> Self {
        roster.single_threaded = runtime.is_single_threaded();
        roster.is_solo = roster.single_threaded;
        Self {
            runtime,
            staffed: AtomicBool::new(false),
            post: Mutex::default(),
            roster: CachePadded::new(Mutex::new(roster)),
        }
    }

    #[inline]
    pub(super) fn is_staffed(&self) -> bool {
        self.staffed.load(Acquire)
    }

    /// For changes that leave the headcount as it is.
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock()
    }

    /// Publishes any change in the headcount, and unlocks.
    #[inline]
    pub(super) fn publish(&self, mut roster: MutexGuard<'_, Roster>, engine: &Engine) {
        if roster.is_staffed() != self.is_staffed() {
            self.staffed.store(roster.is_staffed(), Release);
        }
        if engine.telemetry.is_measuring() {
            let after = roster.headcount();
            let before = std::mem::replace(&mut roster.reported, after);
            drop(roster);
            let stats =
                |(workers, idle_workers)| Stats { workers, idle_workers, ..Stats::default() };
            engine.report(&Reading::Changed { before: stats(before), after: stats(after) });
        }
    }

    #[inline]
    pub(super) fn update<R>(&self, engine: &Engine, change: impl FnOnce(&mut Roster) -> R) -> R {
        let mut roster = self.lock();
        let result = change(&mut roster);
        self.publish(roster, engine);
        result
    }

    /// Makes sure that there is a worker. Returns whether the runtime is alive.
    #[cold]
    pub(super) fn hire_first(self: &Arc<Self>, engine: &Arc<Engine>) -> bool {
        self.make(engine, self.update(engine, Roster::hire_first));
        !self.lock().runtime_is_dead
    }

    /// Gives a job to the workers, or back to the caller if their runtime has shut down.
    #[inline(always)]
    pub(super) fn hand_over(self: &Arc<Self>, engine: &Arc<Engine>, job: Job) -> Option<Job> {
        let mut roster = self.lock();
        if roster.runtime_is_dead {
            return Some(job);
        }
        roster.push(job);
        if !roster.is_covered() {
            self.call_for_newcomer(engine, roster);
        }
        None
    }

    #[inline(never)]
    fn call_for_newcomer(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        mut roster: MutexGuard<'_, Roster>,
    ) {
        let call = roster.call_from(shim::current_task(), engine);
        self.publish(roster, engine);
        HAS_CALLED.with(|has_called| has_called.set(has_called.get() || call.is_some()));
        self.make(engine, call);
    }

    /// Calls standbys for the waiting work, on behalf of a worker about to give up its thread, or
    /// of the lookout.
    pub(super) fn reinforce(self: &Arc<Self>, engine: &Arc<Engine>) {
        let mut left = None;
        while left != Some(0) {
            match self.update(engine, |roster| roster.reinforce(&mut left, engine)) {
                None => return self.do_uncovered_errands(engine),
                call => self.make(engine, call),
            }
        }
    }

    /// For when no worker can be called, or the runtime has shut down.
    #[cold]
    pub(super) fn do_uncovered_errands(&self, engine: &Arc<Engine>) {
        let mut roster = self.lock();
        if let Some(Errands { frees, wakes, .. }) = roster.take_uncovered_errands() {
            let _transit = engine.transit();
            drop(roster);
            engine.settle_after(frees);
            engine.wake(wakes);
        }
    }

    #[inline]
    fn make(self: &Arc<Self>, engine: &Arc<Engine>, call: Option<Call>) {
        match call {
            Some(Call::Wake(waker)) => waker.into_iter().for_each(Waker::wake),
            Some(Call::Spawn(seat)) => self.spawn(engine, seat),
            None => {}
        }
    }

    #[inline(never)]
    fn spawn(self: &Arc<Self>, engine: &Arc<Engine>, seat: SeatId) {
        let mut shared = self.post.lock();
        let post = shared.upgrade().unwrap_or_else(|| {
            let post = Arc::new(Post { engine: engine.clone(), crew: self.clone() });
            *shared = Arc::downgrade(&post);
            post
        });
        drop(shared);
        self.runtime.spawn(Worker::new(post, seat));
    }

    /// Ends the idle workers that a smaller or closed pool has no use for.
    pub(super) fn review_workers(&self, engine: &Engine) {
        engine.wake(self.update(engine, |roster| roster.review_workers(engine)));
    }
}

impl Post {
    /// A worker's task, or a blocking job, has ended.
    pub(super) fn vacate(&self, seat: SeatId) {
        let Self { engine, crew } = self;
        let (_sweeps, empty) =
            crew.update(engine, |roster| (roster.take_sweeps(seat), roster.vacate(seat)));
        if !empty {
            return;
        }
        // A job queued just as the last worker left still needs one to notice a shutdown.
        if engine.admission.peek(|ledger| ledger.stats(ROOT).queued > 0) {
            crew.hire_first(engine);
        }
        engine.spares.clear();
        engine.drained.notify_waiters();
    }
}
