//! One limit in the tree: the pool, a subpool or a key.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::lease::Lease;
use super::policy::Codel;
use super::request::LevelId;
use super::wait_queue::WaitQueue;
use crate::Stats;
use crate::util::{Links, List, Signal};

/// A strong reference to a level's `owner`, which keeps the level in the tree.
pub(crate) type Anchor = Arc<dyn Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// The root or a subpool.
    Pool,
    /// A key. If it is `remembered`, it stays in the tree while it is closed or paused, or its
    /// capacity is not the first.
    Key { first_capacity: usize, remembered: bool },
}

/// What can be waited for at a level, its descendants included.
#[derive(Clone, Copy)]
pub(crate) enum Condition {
    /// No work has slots.
    Vacant,
    /// No work is under way or waiting.
    Idle,
    /// It is idle, and every cancelled job has been dropped.
    Drained,
    /// Every job that the last abort at this level reached has been dropped.
    AbortedJobsDropped,
}

impl Condition {
    pub(super) const ALL: [Self; 4] =
        [Self::Vacant, Self::Idle, Self::Drained, Self::AbortedJobsDropped];
}

/// Every count includes the level's descendants, and the flags of its ancestors apply to it too.
// What changes with every job comes first, so that few cache lines pass from thread to thread.
#[repr(C)]
pub(crate) struct Level {
    /// Accepted jobs that have not been dropped, or handed to a blocking thread.
    pub(super) jobs: usize,
    /// The counts of workers are left at 0, for the scheduler to fill in.
    pub(crate) stats: Stats,
    /// The waiters that asked at this very level.
    pub(super) own_waiters: usize,
    /// The waiters in `queue`, wherever they asked.
    pub(super) waiters_in_queue: usize,
    /// Queue space that is taken by jobs or set aside for waiters.
    pub(super) space_used: usize,
    pub(super) queue: WaitQueue,
    /// It has changed, and the tree has yet to look at it.
    pub(super) dirty: bool,
    /// It is a subpool whose figures are reported.
    pub(crate) measured: bool,
    /// Its figures may have changed since they were last reported.
    pub(super) needs_report: bool,
    /// The waiters that want queue space.
    pub(super) space_queue: WaitQueue,
    /// The entries that asked at this very level. The root keeps no list.
    pub(super) entries: List,
    /// The slots in use whose holders still wait at an ancestor. Those are *reservations*.
    pub(super) reserved: usize,
    /// Keeps `owner` alive while the level has entries, or settings to remember.
    pub(super) anchor: Option<Anchor>,
    pub(super) children: List,
    pub(super) in_parent: Links,
    pub(super) parent: Option<LevelId>,
    pub(super) depth: u16,
    pub(super) closed: bool,
    pub(super) paused: bool,
    /// The slots in use whose holders await a request that also passes through this level.
    pub(super) blocked: usize,
    /// Accepted work that has given up its slots, and does not have them back yet.
    pub(super) without_slots: usize,
    /// The `jobs` that were accepted before the abort epoch reached `aborted_at`.
    pub(super) aborted_jobs: usize,
    pub(super) aborted_at: u64,
    pub(super) signals: Option<Box<[Option<Signal>; Condition::ALL.len()]>>,
    /// Apart from `signals`, so that a wait for the close doesn't make the level `is_watched`.
    pub(super) on_close: Option<Signal>,
    pub(super) codel: Option<Box<Codel>>,
    /// If other processes share the capacity.
    pub(super) lease: Option<Box<Lease>>,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) max_queued: Option<usize>,
    pub(super) kind: Kind,
    /// For a key under CoDel, a hash that stays the same when the key is made anew.
    pub(crate) flow: Option<u64>,
    /// Removes the level when it is dropped.
    pub(crate) owner: Option<Weak<dyn Send + Sync>>,
}

impl Level {
    #[inline]
    pub(crate) fn new(capacity: usize, kind: Kind) -> Self {
        Self {
            stats: Stats { capacity, ..Stats::default() },
            queue: WaitQueue::default(),
            parent: None,
            closed: false,
            paused: false,
            dirty: false,
            measured: false,
            needs_report: false,
            depth: 0,
            kind,
            flow: None,
            reserved: 0,
            blocked: 0,
            without_slots: 0,
            jobs: 0,
            aborted_jobs: 0,
            aborted_at: 0,
            max_waiting: None,
            own_waiters: 0,
            waiters_in_queue: 0,
            codel: None,
            lease: None,
            max_queued: None,
            space_used: 0,
            space_queue: WaitQueue::default(),
            signals: None,
            on_close: None,
            entries: List::default(),
            children: List::default(),
            in_parent: Links::default(),
            owner: None,
            anchor: None,
        }
    }

    /// A subpool that has no slot until it is leased some. `notify` wakes whoever sees to that.
    pub(crate) fn leased(capacity: usize, notify: Arc<Notify>) -> Self {
        Self { lease: Some(Box::new(Lease::new(notify))), ..Self::new(capacity, Kind::Pool) }
    }

    /// A weight is clamped, so that nothing is too heavy to run.
    #[inline]
    pub(super) fn slots_for(&self, weight: usize) -> usize {
        weight.min(self.stats.capacity)
    }

    #[inline]
    pub(super) fn fits(&self, weight: usize) -> bool {
        self.slots_for(weight) <= self.free()
    }

    #[inline]
    pub(super) fn free(&self) -> usize {
        self.usable_slots().saturating_sub(self.stats.running)
    }

    #[inline]
    fn usable_slots(&self) -> usize {
        self.lease.as_ref().map_or(self.stats.capacity, |lease| lease.slots)
    }

    /// Whether `weight` would fit if every reservation were taken back.
    pub(super) fn fits_ignoring_reserved(&self, weight: usize) -> bool {
        self.slots_for(weight)
            <= self.usable_slots().saturating_sub(self.stats.running - self.reserved)
    }

    /// Whether `weight` needs slots that other processes may be using.
    pub(super) fn lacks_lease_for(&self, weight: usize) -> bool {
        self.lease.is_some() && !self.fits_ignoring_reserved(weight)
    }

    #[inline]
    pub(super) fn is_key(&self) -> bool {
        self.kind != Kind::Pool
    }

    /// A key of limit 1 serves its callers in order of arrival, whatever their priority.
    #[inline]
    pub(super) fn keeps_arrival_order(&self) -> bool {
        self.is_key() && self.stats.capacity == 1
    }

    /// Whether a change to its counts can set anything in motion.
    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        !self.queue.is_empty()
            || self.stats.waiting > 0
            || self.signals.is_some()
            || self.blocked > 0
            || self.lease.is_some()
    }

    pub(super) fn meets(&self, condition: Condition) -> bool {
        let Stats { running, queued, waiting, .. } = self.stats;
        let idle = running == 0 && queued == 0 && waiting == 0 && self.without_slots == 0;
        match condition {
            Condition::Vacant => running == self.reserved,
            Condition::Idle => idle,
            Condition::Drained => idle && self.jobs == 0,
            Condition::AbortedJobsDropped => self.aborted_jobs == 0,
        }
    }

    /// Takes or lets go of the anchor. One that is returned must be dropped outside the lock.
    pub(super) fn review_anchor(&mut self) -> Option<Anchor> {
        let has_settings = matches!(
            self.kind,
            Kind::Key { first_capacity, remembered: true }
                if self.closed || self.paused || self.stats.capacity != first_capacity
        );
        if self.entries.is_empty() && !has_settings {
            return self.anchor.take();
        }
        if self.anchor.is_none() {
            self.anchor = self.owner.as_ref().and_then(Weak::upgrade);
        }
        None
    }
}
