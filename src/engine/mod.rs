//! Runs admitted jobs on workers, and carries out what admission decides.

mod crew;
mod crews;
mod reaper;
mod stop;
mod task;
mod worker;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

pub(crate) use self::crew::Roster;
pub(crate) use self::crews::{CrewRef, Crews};
pub(crate) use self::task::Queued;
use crate::admission::holder::PoolId;
use crate::admission::{self, Admission, Chore, LevelId, Pace, Rules, Ticket};
use crate::job::PanicSink;
use crate::stats::{Outcome, Stats};
use crate::telemetry::Telemetry;

pub(crate) type Ledger = admission::Ledger<Queued>;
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
    crews: Crews,
    staffing: Staffing,
    panics: PanicSink,
    /// Told when a crew's last task ends, and when the pool reopens.
    drained: Notify,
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
const MOST_SPARE_EFFECTS: usize = 256;

impl Engine {
    pub(crate) fn new(
        rules: Rules,
        staffing: Staffing,
        crews: Crews,
        telemetry: Telemetry,
        panics: PanicSink,
    ) -> Arc<Self> {
        let admission = Admission::new(rules);
        let engine = Arc::new(Self {
            admission,
            telemetry,
            crews,
            staffing,
            panics,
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
            let headcount = crew.headcount();
            stats.workers += headcount.workers;
            stats.idle_workers += headcount.idle_workers;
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
        if ticket.is_plain() && outcome == Outcome::Completed {
            if self.admission.gate.free() {
                self.settle();
            }
        } else {
            self.update(|ledger| ledger.free(ticket, outcome) && ledger.settle(Pace::AtOnce));
        }
    }

    /// Frees a slot. Returns whether the caller must have the ledger settled.
    #[inline]
    #[must_use]
    fn free_lazily(self: &Arc<Self>, ticket: Ticket, outcome: Outcome) -> bool {
        if ticket.is_plain() && outcome == Outcome::Completed {
            return self.admission.gate.free();
        }
        let (unsettled, aftermath) = self.update_once(|ledger| ledger.free(ticket, outcome));
        unsettled || aftermath.unsettled
    }

    /// A loop, not recursion: each job granted on a dead runtime frees its slot for the next.
    #[inline(never)]
    fn settle(self: &Arc<Self>) {
        while self.settle_once(Pace::AtOnce).unsettled {}
    }

    fn settle_once(self: &Arc<Self>, pace: Pace) -> Aftermath {
        let (owed, aftermath) = self.update_once(|ledger| ledger.settle(pace));
        Aftermath { unsettled: owed || aftermath.unsettled, ..aftermath }
    }

    #[inline]
    fn update_once<R>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> R) -> (R, Aftermath) {
        let spare = || SPARE_EFFECTS.try_with(Cell::take).unwrap_or_default();
        let (result, effects) = self.admission.update(change, spare);
        (result, effects.map(|effects| self.carry_out(effects)).unwrap_or_default())
    }

    fn carry_out(self: &Arc<Self>, mut effects: Effects) -> Aftermath {
        let mut aftermath = Aftermath::default();
        effects.readings.drain(..).for_each(|reading| self.telemetry.report(&reading));
        for (queued, ticket) in effects.granted.drain(..) {
            aftermath.unsettled |= self.start_lazily(queued, ticket);
        }
        for chore in effects.chores.drain(..) {
            aftermath.woke |= !matches!(chore, Chore::DropWaker(_) | Chore::DropAnchor(_));
            self.panics.contain(|| match chore {
                Chore::Wake(waker) => waker.wake(),
                Chore::Signal(signal) => signal.cancel(),
                Chore::DropWaker(waker) => drop(waker),
                Chore::DropAnchor(anchor) => drop(anchor),
                Chore::ReviewWorkers => {
                    self.crews.all().iter().for_each(|crew| crew.dismiss_surplus(self))
                }
            });
        }
        if effects.granted.capacity().max(effects.chores.capacity()) <= MOST_SPARE_EFFECTS {
            _ = SPARE_EFFECTS.try_with(|spare| spare.set(effects));
        }
        aftermath
    }
}
