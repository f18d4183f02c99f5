//! The limiter's state. The modules here follow a request from its arrival until its slots are free.

mod admission;
mod dispatch;
mod inspect;
mod jobs;
mod leased;
mod levels;
mod nested;
mod plain;
mod queued;
mod running;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::deadlock::DeadlockDetector;
use super::entry::EntryId;
use super::fast_path::{FastPath, Loan};
use super::lease::Leases;
use super::level::{Kind, Level};
use super::max_waiting::MaxWaiting;
use super::policy::{Adaptive, Codel};
use super::queue_space::QueueSpace;
use super::request::{Caller, LevelId, ROOT, Ticket};
use super::tree::Tree;
use crate::util::{Key, Signal};
use crate::{Stats, SubmitError};

pub(crate) struct Options {
    pub(crate) capacity: usize,
    pub(crate) queue: usize,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) codel: Option<Codel>,
    pub(crate) adaptive: Option<Adaptive>,
    /// Whether to report [`Event::Waited`] and [`Event::Held`].
    pub(crate) measured: bool,
    /// Whether requests come with a [`Caller`], for `track_holders`.
    pub(crate) tracked: bool,
}

/// What a caller may do now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// Take its slots.
    Acquire,
    /// Put its job in the queue.
    Enqueue,
    Wait,
    Refused(SubmitError),
}

/// Something for the limiter's user to do.
pub(crate) enum Event<J> {
    /// A queued job has its slots.
    Start(J, Ticket),
    /// A queued job is cancelled. Its ticket holds no slot, and is given back once it is dropped.
    Cancel(J, Ticket),
    /// A waiter should check again.
    Notify(Arc<Notify>),
    Fire(Signal),
    /// The destructor of a level's anchor, or of a caller's span, must not run under the lock.
    Drop(Arc<dyn Send + Sync>),
    /// Work that had given up its slots has them back, or has ended and needs them no more.
    Returned(EntryId),
    /// The last queued job of this completion's stream has got its slots.
    StreamEmptied {
        completion: Key,
    },
    /// This completion's stream would deadlock. If it had no queued job to cancel, the deadlock
    /// lasts until its other jobs are aborted.
    StreamRefused {
        completion: Key,
        abort: bool,
    },
    Waited(LevelId, Duration),
    Held(LevelId, Duration),
}

/// `J` is an accepted job. After any change, the user takes events until there are none.
pub(crate) struct Limiter<J> {
    tree: Tree<J>,
    events: VecDeque<Event<J>>,
    /// The levels below the root whose signals and deadlocks are checked once nothing can move.
    settled: Vec<LevelId>,
    /// How many of the first of those are known not to be deadlocked. One that changes is added again.
    not_deadlocked: usize,
    space: QueueSpace,
    waiters: MaxWaiting,
    deadlock: DeadlockDetector,
    leases: Leases,
    adaptive: Option<Box<Adaptive>>,
    /// A request has found the root full since `adaptive` was last told.
    saturated: bool,
    measured: bool,
    /// Whether it matters how long each slot is held.
    times_holds: bool,
    /// Who makes the request that comes next.
    caller: Option<Caller>,
    /// While the fast path is open.
    loan: Option<Loan>,
}

impl<J> Limiter<J> {
    pub(crate) fn new(options: Options) -> Self {
        let mut root = Level::new(options.capacity, Kind::Pool);
        root.max_waiting = options.max_waiting;
        Self {
            tree: Tree::new(root, options.codel),
            events: VecDeque::new(),
            settled: Vec::new(),
            not_deadlocked: 0,
            space: QueueSpace::new(options.queue),
            waiters: MaxWaiting::default(),
            deadlock: DeadlockDetector::default(),
            leases: Leases::default(),
            times_holds: options.measured || options.tracked || options.adaptive.is_some(),
            caller: None,
            adaptive: options.adaptive.map(Box::new),
            saturated: false,
            measured: options.measured,
            loan: None,
        }
    }

    /// Whether it has to be told the time before each change.
    pub(crate) fn needs_time(&self) -> bool {
        self.times_holds || self.tree.codel.is_some()
    }

    /// Callers may read the clock in one order and get here in another, so time never goes back.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.tree.now = self.tree.now.max(Some(now));
    }

    #[inline]
    pub(crate) fn stats(&self, level: LevelId) -> &Stats {
        &self.tree.levels[level].stats
    }

    /// Comes first under the lock: it makes the counts exact.
    #[inline]
    pub(crate) fn close_fast_path(&mut self, fast_path: &FastPath) {
        if self.loan.is_some() {
            self.reclaim_lent_slots(fast_path);
        }
    }

    #[inline(never)]
    fn reclaim_lent_slots(&mut self, fast_path: &FastPath) {
        let Some((taken, freed)) = self.loan.take().map(|loan| fast_path.close(loan)) else {
            return;
        };
        let stats = &mut self.tree.levels[ROOT].stats;
        stats.accepted += taken;
        stats.completed += freed;
        // Either count alone may outgrow a `usize`, but the slots in use never do.
        stats.running = stats.running.wrapping_add(taken.wrapping_sub(freed) as usize);
    }

    /// Comes last under the lock, if at all. It opens only if a request needs nothing but a free
    /// slot, and nobody has to hear of one that is freed.
    pub(crate) fn open_fast_path(&mut self, fast_path: &FastPath) {
        let root = &self.tree.levels[ROOT];
        let is_watched = root.is_watched() || !self.tree.plain.is_empty();
        let is_simple = !(root.closed || root.paused || is_watched || self.times_holds);
        if let (true, Some(free)) = (is_simple, root.stats.capacity.checked_sub(root.stats.running))
        {
            self.loan = Some(fast_path.open(free));
        }
    }
}
