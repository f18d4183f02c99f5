//! The soak's own account of one phase, kept by jobs and callers without asking the pool.

use std::iter;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use formic::Stats;

use crate::subject::{Level, PARENTS, ROOT};

/// What can be noted of a call, each at most once.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Accepted = 1,
    Refused = 2,
    /// A stream took it. Unless its result is taken too, nobody learns whether it was accepted.
    Pulled = 4,
    /// It got a permit, which counts as accepted even if its job is then refused.
    Reserved = 8,
    Started = 16,
    Finished = 32,
    Panicked = 64,
    Dropped = 128,
}

#[derive(Clone, Copy)]
pub struct Marks(u8);

impl Marks {
    pub fn has(self, mark: Mark) -> bool {
        self.0 & mark as u8 != 0
    }
}

pub struct Records {
    /// One for each call that the phase may make.
    marks: Box<[AtomicU8]>,
    issued: AtomicUsize,
    gauges: [Gauge; PARENTS.len()],
    /// Streams that a job has begun to consume in its slot, and has not seen to end.
    pub nested_streams: AtomicU64,
    /// Those that were refused, after their items had been accepted.
    pub deadlocks: AtomicU64,
    /// Calls of `try_for_each` that failed.
    pub failures: AtomicU64,
}

/// Never more than the slots that are really in use at one level.
struct Gauge {
    in_use: AtomicUsize,
    capacities: RangeInclusive<usize>,
}

impl Records {
    pub fn new(calls: usize, capacities: [RangeInclusive<usize>; PARENTS.len()]) -> Arc<Self> {
        Arc::new(Self {
            marks: iter::repeat_with(AtomicU8::default).take(calls).collect(),
            issued: AtomicUsize::new(0),
            gauges: capacities.map(|capacities| Gauge { in_use: AtomicUsize::new(0), capacities }),
            nested_streams: AtomicU64::new(0),
            deadlocks: AtomicU64::new(0),
            failures: AtomicU64::new(0),
        })
    }

    /// The record for one more call, unless all have been made.
    pub fn issue(self: &Arc<Self>, level: Level, weight: usize) -> Option<Record> {
        let id = self.issued.fetch_add(1, Relaxed);
        (id < self.marks.len()).then(|| Record {
            id,
            records: self.clone(),
            level,
            weight,
            occupies: false,
        })
    }

    pub fn is_full(&self) -> bool {
        self.issued.load(Relaxed) >= self.marks.len()
    }

    pub fn capacities(&self, level: Level) -> RangeInclusive<usize> {
        self.gauges[level].capacities.clone()
    }

    pub fn slots_in_use(&self) -> usize {
        self.gauges[ROOT].in_use.load(Relaxed)
    }

    pub fn are_all_dropped(&self) -> bool {
        (0..self.marks.len()).all(|id| self.marks(id).has(Mark::Dropped))
    }

    pub fn mark(&self, id: usize, mark: Mark) {
        let before = Marks(self.marks[id].fetch_or(mark as u8, Relaxed));
        assert!(!before.has(mark), "call {id} is {mark:?} twice");
    }

    pub fn marks(&self, id: usize) -> Marks {
        Marks(self.marks[id].load(Relaxed))
    }

    /// Compares the records with the root's stats, once every job is gone. Returns the number accepted.
    pub fn audit(&self, before: Stats, after: Stats, may_cancel: bool) -> u64 {
        use Mark::*;
        let [mut accepted, mut refused, mut unsure, mut completed, mut panicked] = [0; 5];
        for id in 0..self.marks.len() {
            let marks = self.marks(id);
            let has = |mark| marks.has(mark);
            let let_in = has(Accepted) || has(Reserved);
            let maybe = has(Pulled) && !has(Accepted) && !has(Refused);
            assert!(
                !has(Started) || (!has(Refused) && (let_in || maybe)),
                "call {id} ran without being accepted: {:08b}",
                marks.0
            );
            accepted += u64::from(let_in);
            refused += u64::from(has(Refused));
            unsure += u64::from(maybe);
            completed += u64::from(has(Finished) || (has(Reserved) && !has(Accepted)));
            panicked += u64::from(has(Panicked));
        }

        let counted = |total: fn(Stats) -> u64| total(after) - total(before);
        let (let_in, rejected) = (counted(|s| s.accepted), counted(|s| s.rejected));
        let cancelled = counted(|s| s.cancelled);
        let deadlocks = self.deadlocks.load(Relaxed);
        let answers = accepted + refused + unsure + deadlocks;
        assert!(
            let_in >= accepted
                && rejected >= refused + deadlocks
                && (answers..=answers + self.nested_streams.load(Relaxed))
                    .contains(&(let_in + rejected)),
            "{let_in} accepted and {rejected} rejected; callers saw {accepted}, {refused} and {unsure} of either"
        );
        assert_eq!((counted(|s| s.completed), counted(|s| s.panicked)), (completed, panicked));
        assert_eq!(let_in, completed + panicked + cancelled, "not all that was accepted has ended");
        let may_cancel = may_cancel || deadlocks + self.failures.load(Relaxed) > 0;
        assert!(may_cancel || cancelled == 0, "{cancelled} jobs were lost");
        let_in
    }
}

/// Goes wherever one call's job does.
pub struct Record {
    pub id: usize,
    records: Arc<Records>,
    level: Level,
    weight: usize,
    occupies: bool,
}

impl Record {
    pub fn mark(&self, mark: Mark) {
        self.records.mark(self.id, mark);
    }

    /// Counts its slots as in use, until it vacates them or is dropped.
    pub fn occupy(&mut self) {
        if !std::mem::replace(&mut self.occupies, true) {
            for (level, gauge, slots) in self.shares() {
                let in_use = gauge.in_use.fetch_add(slots, Relaxed) + slots;
                assert!(
                    in_use <= *gauge.capacities.end(),
                    "{in_use} slots in use at level {level}"
                );
            }
        }
    }

    pub fn vacate(&mut self) {
        if std::mem::take(&mut self.occupies) {
            self.shares().for_each(|(_, gauge, slots)| _ = gauge.in_use.fetch_sub(slots, Relaxed));
        }
    }

    /// The least that its weight can have been clamped to, at each level.
    fn shares(&self) -> impl Iterator<Item = (Level, &Gauge, usize)> {
        iter::successors(Some(self.level), |&level| PARENTS[level]).map(|level| {
            let gauge = &self.records.gauges[level];
            (level, gauge, self.weight.min(*gauge.capacities.start()))
        })
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.vacate();
        self.mark(Mark::Dropped);
    }
}
