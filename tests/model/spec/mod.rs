//! The model: what a pool promises, said as plainly as possible.
//!
//! It has no tasks, wakers or running counts. A step changes its state ([`steps`]), and then it
//! makes [`moves`] until none is left. Where several are possible, as when one abort ends two
//! jobs, the pool may take them in any order, so the model follows them all.

mod admission;
mod deadlock;
mod ending;
mod line;
mod moves;
mod steps;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;

use formic::Priority;

use crate::rig::{Journal, Log};
use crate::script::*;
use crate::view::{Event, Figures, Outcome, Totals, Trace, View};

/// Every state that explains what the pool has done so far. Nearly always there is one.
pub struct Oracle<'a>(Vec<Model<'a>>);

impl<'a> Oracle<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self(vec![Model {
            levels: setup.levels.iter().map(Level::new).collect(),
            work: BTreeMap::new(),
            arrivals: Vec::new(),
            for_each: BTreeMap::new(),
            watchers: BTreeMap::new(),
            trace: Trace::default(),
            just_ended: None,
            handovers: BTreeSet::new(),
            now: 0,
            setup,
        }])
    }

    /// Takes a step and lets time pass. Panics unless that can end as `seen`.
    pub fn check(&mut self, id: Id, step: Step, journal: &Journal, seen: &View) {
        let mut futures = HashSet::new();
        for mut model in mem::take(&mut self.0) {
            (model.trace, model.handovers) = Default::default();
            model.take(id, step);
            futures.extend(model.futures(journal.now()));
        }
        let (mut fitting, others): (Vec<_>, Vec<_>) =
            futures.into_iter().partition(|model| model.view() == *seen);
        assert!(
            !fitting.is_empty(),
            "after step {id}, {step:?}, the pool shows\n{seen:?}\nand the model allows{}",
            others.iter().take(4).map(|model| format!("\n{:?}", model.view())).collect::<String>()
        );
        fitting.retain(|model| model.has_the_order_of(&journal.open()));
        assert!(!fitting.is_empty(), "after step {id}, {step:?}, work started out of order");
        self.0 = fitting;
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Model<'a> {
    levels: Vec<Level>,
    work: BTreeMap<Id, Work>,
    /// The work, oldest first. The job of a stream arrives when it takes the stream's place.
    arrivals: Vec<Id>,
    /// The calls of `try_for_each` that are under way, by their first item.
    for_each: BTreeMap<Id, ForEach>,
    watchers: BTreeMap<Id, Watcher>,
    trace: Trace,
    /// The work whose slots are being handed out.
    just_ended: Option<Id>,
    /// In this step: work that ended, and work that got its slots because of that.
    handovers: BTreeSet<(Id, Id)>,
    now: Millis,
    setup: &'a Setup,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Level {
    capacity: usize,
    /// Whoever waits for its slots. Among those of one rank, the first is served first.
    line: Vec<Id>,
    totals: Totals,
    closed: bool,
    paused: bool,
    /// The rig keeps a handle.
    kept: bool,
}

impl Level {
    fn new(limit: &Limit) -> Self {
        Self {
            capacity: limit.capacity,
            line: Vec::new(),
            totals: Totals::default(),
            closed: false,
            paused: false,
            kept: !limit.is_key,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Work {
    call: Call,
    phase: Phase,
    rank: Rank,
    /// The slots it has at each level.
    slots: [usize; MOST_LEVELS],
    /// How it will end: at once if cancelled, and otherwise once it runs.
    fate: Option<Outcome>,
    /// The running work that made the call.
    made_by: Option<Id>,
    /// The first item of its `try_for_each`.
    for_each: Option<Id>,
    /// Someone will take its result.
    awaited: bool,
    started: bool,
    without_slot: Option<Until>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Phase {
    /// The pool has yet to see it, as with a later item of `try_for_each`.
    Unseen,
    Arriving,
    Waiting {
        deadline: Option<Millis>,
    },
    Queued,
    /// It has left the queue and the counts, and has yet to be dropped.
    Cancelled,
    Running,
    /// It has given up its slots.
    Released,
    /// It waits to have them back.
    Returning,
    /// Its result lies in its batch.
    Ended(Outcome),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    Of(Priority),
    /// Work takes its slots back ahead of the line.
    Returning,
}

/// What work awaits inside `without_slot`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Until {
    Commanded,
    /// The end of its own call, if that is still under way.
    Answered,
}

impl Work {
    fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting { .. })
    }

    fn is_queued(&self) -> bool {
        self.phase == Phase::Queued
    }

    fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released | Phase::Returning)
    }

    /// Whether it has had its slots, and has not ended.
    fn is_under_way(&self) -> bool {
        self.phase == Phase::Running || self.is_released()
    }

    fn is_doomed(&self) -> bool {
        self.fate == Some(Outcome::Cancelled)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ForEach {
    level: LevelId,
    made_by: Option<Id>,
    /// The result, if it is not a success, and the item that it is put down to.
    failure: Option<(Id, Outcome)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Watcher {
    watch: Watch,
    level: LevelId,
    deadline: Option<Millis>,
}

impl Model<'_> {
    fn view(&self) -> View {
        View {
            trace: self.trace.clone(),
            levels: self.level_ids().map(|level| self.figures(level)).collect(),
            keys: self.keys().filter(|&key| self.is_remembered(key)).collect(),
            busy_workers: self.ids(|work| work.is_under_way() && work.call.way.is_job()).len(),
        }
    }

    /// Work that gets its slots together may start in any order, but never before they are free.
    fn has_the_order_of(&self, log: &Log) -> bool {
        self.handovers.iter().all(|&(ended, next)| {
            let is_permit = log.calls[&next].way.is_permit();
            let start = if is_permit { Event::Answered(Ok(())) } else { Event::Started };
            log.position(next, start)
                .is_none_or(|at| log.position(ended, Event::Dropped) < Some(at))
        })
    }

    fn figures(&self, level: LevelId) -> Figures {
        Figures {
            capacity: self.levels[level].capacity,
            running: self.running(level),
            queued: self.ids_within(level, Work::is_queued).len(),
            waiting: self.ids_within(level, Work::is_waiting).len(),
            totals: self.levels[level].totals,
            closed: self.is_closed(level),
            paused: self.is_paused(level),
        }
    }

    fn level_ids(&self) -> std::ops::Range<LevelId> {
        0..self.levels.len()
    }

    fn keys(&self) -> impl Iterator<Item = LevelId> {
        self.level_ids().filter(|&level| self.setup.levels[level].is_key)
    }

    /// In the order of their calls.
    fn ids(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Id> {
        self.work.iter().filter(|(_, work)| wanted(work)).map(|(&id, _)| id).collect()
    }

    fn ids_within(&self, top: LevelId, wanted: impl Fn(&Work) -> bool) -> Vec<Id> {
        self.ids(|work| wanted(work) && self.setup.is_within(work.call.level, top))
    }

    fn items(&self, for_each: Id) -> Vec<Id> {
        self.ids(|work| work.for_each == Some(for_each))
    }

    fn work_mut(&mut self, id: Id) -> &mut Work {
        self.work.get_mut(&id).expect("the work is under way")
    }

    fn running(&self, level: LevelId) -> usize {
        self.work.values().map(|work| work.slots[level]).sum()
    }

    fn is_closed(&self, level: LevelId) -> bool {
        self.setup.path(level).any(|level| self.levels[level].closed)
    }

    fn is_paused(&self, level: LevelId) -> bool {
        self.setup.path(level).any(|level| self.levels[level].paused)
    }

    /// A key lasts while it has a handle, work or a setting.
    fn is_remembered(&self, key: LevelId) -> bool {
        let Level { capacity, closed, paused, kept, .. } = self.levels[key];
        kept || self.watchers.values().any(|watcher| watcher.level == key)
            || !self.ids_within(key, |work| !matches!(work.phase, Phase::Ended(_))).is_empty()
            || closed
            || paused
            || capacity != self.setup.levels[key].capacity
    }

    /// Whether `id` is in the middle of a call of its own.
    fn is_in_a_call(&self, id: Id) -> bool {
        self.work.values().any(|work| work.made_by == Some(id) && work.is_waiting())
            || self.for_each.values().any(|call| call.made_by == Some(id))
    }

    fn emit(&mut self, id: Id, event: Event) {
        self.trace.record(id, event, self.now);
    }

    fn count(&mut self, home: LevelId, total: impl Fn(&mut Totals) -> &mut u64) {
        for level in self.setup.path(home) {
            *total(&mut self.levels[level].totals) += 1;
        }
    }
}
