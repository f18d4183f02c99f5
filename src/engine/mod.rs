//! Runs admitted jobs on workers, and carries out what admission decides.

mod blocking;
mod crew;
mod crews;
mod errand;
mod lookout;
mod reaper;
mod shift;
mod stop;
mod task;
mod worker;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::sync::Notify;

pub(crate) use self::crew::Roster;
pub(crate) use self::crews::{CrewRef, Crews};
pub(crate) use self::task::Queued;
use crate::admission::holder::PoolId;
use crate::admission::{self, Admission, LevelId, Locked, Pace, Rules, Ticket};
use crate::base::shim::AtomicUsize;
use crate::job::{PanicSink, Spares};
use crate::stats::{Outcome, Stats};
use crate::telemetry::{Reading, Telemetry};

#[cfg(all(test, not(formic_loom)))]
mod tests;

pub(crate) type Ledger = admission::Ledger<Queued>;
type Chore = admission::Chore<Queued>;
type Effects = admission::Effects<Queued>;

/// The options that workers go by.
pub(crate) struct Staffing {
    pub(crate) expiry: Option<Duration>,
    pub(crate) min_workers: usize,
    pub(crate) oldest_first: bool,
}

/// Everything that a pool, its descendants, its permits and its workers share.
pub(crate) struct Engine {
    pub(crate) admission: Admission<Queued>,
    pub(crate) telemetry: Telemetry,
    pub(crate) spares: Spares,
    crews: Crews,
    staffing: Staffing,
    panics: PanicSink,
    /// It matters exactly when each slot is freed.
    is_timed: bool,
    /// Threads that are taking jobs from the queue to their crews, or slots back to the ledger.
    in_transit: CachePadded<AtomicUsize>,
    /// Told when a crew's last task ends, and when the pool reopens.
    drained: Notify,
}

/// Counts a thread in `Engine::in_transit`.
struct Transit<'a>(&'a AtomicUsize);

impl Drop for Transit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

/// What came of carrying out effects.
#[derive(Default)]
struct Aftermath {
    /// A task was woken, and may now be in this thread's LIFO slot.
    woke: bool,
    /// Slots were freed, and the ledger has to be settled.
    unsettled: bool,
}

thread_local! {
    /// Empty buffers to swap for the ledger's full ones, so that effects allocate nothing.
    static SPARE_EFFECTS: Cell<Effects> = Cell::default();
}

/// Longer buffers are not worth keeping.
const MOST_SPARE_EFFECTS: usize = 1024;

impl Engine {
    pub(crate) fn new(
        rules: Rules,
        staffing: Staffing,
        crews: Crews,
        telemetry: Telemetry,
        panics: PanicSink,
    ) -> Arc<Self> {
        let spares = Spares::new(rules.capacity.saturating_add(rules.queue));
        let admission = Admission::new(rules);
        let is_timed = admission.peek(Ledger::is_timed);
        let engine = Arc::new(Self {
            admission,
            telemetry,
            spares,
            crews,
            staffing,
            panics,
            is_timed,
            in_transit: CachePadded::new(AtomicUsize::new(0)),
            drained: Notify::new(),
        });
        // Opens the gate, and reports the capacity.
        engine.update(|_| {});
        engine
    }

    #[inline]
    pub(crate) fn id(&self) -> PoolId {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn stats(self: &Arc<Self>, level: LevelId) -> Stats {
        let mut stats = self.update(|ledger| *ledger.stats(level));
        for crew in self.crews.all() {
            let (workers, idle_workers) = crew.lock().headcount();
            stats.workers += workers;
            stats.idle_workers += idle_workers;
        }
        stats
    }

    /// Changes the ledger, and then does all that follows from the change.
    #[inline]
    pub(crate) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let (result, aftermath) = self.update_once(change);
        if aftermath.unsettled {
            self.settle();
        }
        result
    }

    /// Frees a slot and passes it on.
    #[inline]
    pub(crate) fn free(self: &Arc<Self>, ticket: Ticket, outcome: Outcome) {
        if self.free_at(ticket, outcome, Pace::AtOnce) {
            self.settle();
        }
    }

    /// Frees a slot. Returns whether the caller must have the ledger settled.
    #[inline]
    #[must_use]
    fn free_at(self: &Arc<Self>, ticket: Ticket, outcome: Outcome, pace: Pace) -> bool {
        if ticket.is_plain() && outcome == Outcome::Completed {
            return self.admission.gate.free();
        }
        self.free_in_ledger(ticket, outcome, pace)
    }

    #[inline(never)]
    fn free_in_ledger(self: &Arc<Self>, ticket: Ticket, outcome: Outcome, pace: Pace) -> bool {
        let (unsettled, aftermath) = self.update_once(|ledger| {
            ledger.free(ticket, outcome) && (pace == Pace::InRounds || ledger.settle(pace))
        });
        unsettled || aftermath.unsettled
    }

    /// A loop, not recursion: each job granted on a dead runtime frees its slot for the next.
    #[inline(never)]
    fn settle(self: &Arc<Self>) {
        while self.settle_once([], Pace::AtOnce).unsettled {}
    }

    /// Frees the slots that workers put off freeing, under one lock, and settles.
    fn settle_after(self: &Arc<Self>, completed: Vec<Ticket>) {
        if self.settle_once(completed, Pace::AtOnce).unsettled {
            self.settle();
        }
    }

    /// Frees the slots of `completed` jobs, and settles for one round.
    fn settle_once(
        self: &Arc<Self>,
        completed: impl IntoIterator<Item = Ticket>,
        pace: Pace,
    ) -> Aftermath {
        let (owed, aftermath) = self.update_once(|ledger| {
            completed.into_iter().for_each(|ticket| _ = ledger.free(ticket, Outcome::Completed));
            ledger.settle(pace)
        });
        Aftermath { unsettled: owed || aftermath.unsettled, ..aftermath }
    }

    #[inline]
    fn update_once<R>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> R) -> (R, Aftermath) {
        let mut locked = self.admission.lock();
        let result = change(locked.ledger());
        (result, self.unlock(locked))
    }

    /// Releases the ledger, and then carries out its effects.
    fn unlock(self: &Arc<Self>, mut locked: Locked<'_, Queued>) -> Aftermath {
        let mut aftermath = Aftermath::default();
        let effects = locked.publish();
        let lone = effects.readings.is_empty()
            && !matches!(effects.chores[..], [Chore::Start(..)] | [_, _, ..]);
        if lone {
            let chore = effects.chores.pop();
            drop(locked);
            if let Some(chore) = chore {
                self.carry_out(chore, &mut aftermath);
            }
            return aftermath;
        }
        let mut effects =
            std::mem::replace(effects, SPARE_EFFECTS.try_with(Cell::take).unwrap_or_default());
        let transit = self.transit();
        drop(locked);
        effects.readings.drain(..).for_each(|reading| self.report(&reading));
        effects.chores.drain(..).for_each(|chore| self.carry_out(chore, &mut aftermath));
        drop(transit);
        if effects.chores.capacity() <= MOST_SPARE_EFFECTS {
            _ = SPARE_EFFECTS.try_with(|spare| spare.set(effects));
        }
        aftermath
    }

    #[inline]
    fn carry_out(self: &Arc<Self>, chore: Chore, aftermath: &mut Aftermath) {
        aftermath.woke |= matches!(chore, Chore::Wake(_) | Chore::Signal(_) | Chore::ReviewWorkers);
        self.panics.contain(|| match chore {
            Chore::Start(queued, ticket) => {
                aftermath.unsettled |= self.start_lazily(queued, ticket)
            }
            Chore::Wake(waker) => waker.wake(),
            Chore::Signal(signal) => signal.cancel(),
            Chore::DropWaker(waker) => drop(waker),
            Chore::DropAnchor(anchor) => drop(anchor),
            Chore::ReviewWorkers => {
                self.crews.all().iter().for_each(|crew| crew.review_workers(self))
            }
        });
    }

    /// To be called under the lock that the jobs or slots are leaving.
    fn transit(&self) -> Transit<'_> {
        self.in_transit.fetch_add(1, Relaxed);
        Transit(&self.in_transit)
    }

    fn report(&self, reading: &Reading) {
        self.panics.contain(|| self.telemetry.report(reading));
    }
}
