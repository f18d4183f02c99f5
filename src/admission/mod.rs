//! Who gets a slot, and when. Knows nothing of tasks or runtimes.
//!
//! The [`Ledger`] decides everything, under one lock. While the answer to a plain claim is just
//! "yes, if a slot is free", it leaves that question to the lock-free [`Gate`]. The ledger never
//! runs foreign code: what has to happen next leaves the lock as [`Effects`].

mod claim;
mod effects;
mod gate;
pub(crate) mod holder;
mod ledger;
mod policy;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

pub use self::claim::Priority;
pub(crate) use self::claim::{Anchor, Claim, LevelId, ROOT, Ticket};
pub(crate) use self::effects::{Chore, Effects};
pub(crate) use self::gate::Gate;
use self::gate::Tally;
pub(crate) use self::ledger::{Aborted, Answer, Ledger, Pace, Patience, Rules, Want};
pub(crate) use self::policy::{Adaptive, Codel};
use crate::base::shim::{AtomicBool, AtomicU64, AtomicUsize, Mutex, MutexGuard};

/// Admission for one pool and its descendants. `J` is what waits in the queue.
pub(crate) struct Admission<J> {
    pub(crate) gate: Gate,
    pub(crate) notices: Notices,
    books: CachePadded<Mutex<Books<J>>>,
}

struct Books<J> {
    ledger: Ledger<J>,
    /// How much of the gate's traffic the ledger has been told of.
    tally: Tally,
}

impl<J> Admission<J> {
    pub(crate) fn new(rules: Rules) -> Self {
        let ledger = Ledger::new(rules);
        let notices = Notices::default();
        notices.post(&ledger);
        let books = Books { ledger, tally: Tally::default() };
        Self { gate: Gate::new(), notices, books: CachePadded::new(Mutex::new(books)) }
    }

    /// Locks the ledger and brings it up to date.
    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, J> {
        let mut books = self.books.lock();
        let traffic = self.gate.shut(&mut books.tally);
        books.ledger.catch_up(traffic);
        Locked { admission: self, books }
    }

    /// For changes that move no line and concern neither the gate nor the workers.
    pub(crate) fn edit<R>(&self, change: impl FnOnce(&mut Ledger<J>) -> R) -> R {
        change(&mut self.books.lock().ledger)
    }

    /// Reads the ledger without disturbing the gate, so slot counts and totals may be stale.
    pub(crate) fn peek<R>(&self, read: impl FnOnce(&Ledger<J>) -> R) -> R {
        read(&self.books.lock().ledger)
    }
}

/// The ledger under its lock. It must be [published](Self::publish) before it is dropped.
pub(crate) struct Locked<'a, J> {
    admission: &'a Admission<J>,
    books: MutexGuard<'a, Books<J>>,
}

impl<J> Locked<'_, J> {
    #[inline]
    pub(crate) fn ledger(&mut self) -> &mut Ledger<J> {
        &mut self.books.ledger
    }

    /// Tells the gate and the workers what has changed. Returns what is to be done after the lock.
    #[inline]
    pub(crate) fn publish(&mut self) -> &mut Effects<J> {
        let (Admission { gate, notices, .. }, Books { ledger, tally }) =
            (self.admission, &mut *self.books);
        // A slot freed just before the gate began to report will be passed on by nobody else.
        while let Some(unreported) = gate.report_frees(ledger.awaits_frees(), tally) {
            ledger.catch_up(unreported);
            ledger.settle(Pace::AtOnce);
        }
        notices.post(ledger);
        if let Some(allowance) = ledger.allowance() {
            gate.open(allowance, tally);
        }
        ledger.effects()
    }
}

/// The few facts from the ledger that workers read without its lock.
#[derive(Default)]
pub(crate) struct Notices {
    most_slots: AtomicUsize,
    aborts: AtomicU64,
    winding_down: AtomicBool,
    /// Changes far more often than the rest.
    has_queued: CachePadded<AtomicBool>,
}

impl Notices {
    /// The most slots that can be in use: the capacity, or more just after it has shrunk.
    #[inline]
    pub(crate) fn most_slots(&self) -> usize {
        self.most_slots.load(Acquire)
    }

    /// The number of aborts so far. A job is stamped with it when accepted.
    #[inline]
    pub(crate) fn aborts(&self) -> u64 {
        self.aborts.load(Acquire)
    }

    /// The pool is closed, or has no handle left.
    #[inline]
    pub(crate) fn winding_down(&self) -> bool {
        self.winding_down.load(Acquire)
    }

    pub(crate) fn has_queued(&self) -> bool {
        self.has_queued.load(Acquire)
    }

    #[inline]
    fn post<J>(&self, ledger: &Ledger<J>) {
        // Writing an unchanged value would still take the cache line from every reader.
        macro_rules! post {
            ($notice:ident, $value:expr) => {
                if self.$notice.load(Relaxed) != $value {
                    self.$notice.store($value, Release);
                }
            };
        }
        let root = ledger.stats(ROOT);
        post!(most_slots, root.capacity.max(root.running));
        post!(aborts, ledger.aborts());
        post!(winding_down, ledger.is_winding_down());
        post!(has_queued, root.queued > 0);
    }
}
