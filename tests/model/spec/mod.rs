//! The model: what a pool promises, said as plainly as possible.
//!
//! It has no tasks, wakers or running counts. A step changes its state ([`steps`]), and then it
//! makes [`moves`] until none is left. Where several are possible, as when one abort ends two
//! jobs, the pool may take them in any order, so the model follows them all.

mod moves;
mod steps;

use std::collections::{BTreeMap, HashSet};
use std::mem;

use formic::Priority;

use crate::script::*;
use crate::view::{Event, Figures, Outcome, Totals, Trace, View};

/// Every state that explains what the pool has done so far. Nearly always there is one.
pub struct Oracle<'a>(Vec<Model<'a>>);

impl<'a> Oracle<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self(vec![Model {
            levels: setup.levels.iter().map(Level::new).collect(),
            work: BTreeMap::new(),
            watchers: BTreeMap::new(),
            trace: Trace::default(),
            now: 0,
            setup,
        }])
    }

    /// Takes a step and lets time pass. Panics unless that can end as `seen`.
    pub fn check(&mut self, id: Id, step: Step, until: Millis, seen: &View) {
        let mut futures = HashSet::new();
        for mut model in mem::take(&mut self.0) {
            model.trace = Trace::default();
            model.take(id, step);
            futures.extend(model.futures(until));
        }
        let (fitting, others): (Vec<_>, Vec<_>) =
            futures.into_iter().partition(|model| model.view() == *seen);
        assert!(
            !fitting.is_empty(),
            "after step {id}, {step:?}, the pool shows\n{seen:?}\nand the model allows{}",
            others.iter().take(4).map(|model| format!("\n{:?}", model.view())).collect::<String>()
        );
        self.0 = fitting;
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Model<'a> {
    levels: Vec<Level>,
    work: BTreeMap<Id, Work>,
    watchers: BTreeMap<Id, Watcher>,
    trace: Trace,
    now: Millis,
    setup: &'a Setup,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Level {
    capacity: usize,
    /// Waiters and queued jobs, in the order they are served.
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
    /// The slots it has at each level.
    slots: [usize; MOST_LEVELS],
    /// How it will end: at once if cancelled, and otherwise once it runs.
    fate: Option<Outcome>,
    /// The running work that made the call.
    made_by: Option<Id>,
    /// Someone will take its result.
    awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Phase {
    Arriving,
    Waiting {
        deadline: Option<Millis>,
    },
    Queued,
    Running,
    /// Its result lies in its batch.
    Ended(Outcome),
}

impl Work {
    fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting { .. })
    }

    fn is_accepted(&self) -> bool {
        matches!(self.phase, Phase::Queued | Phase::Running)
    }

    fn is_doomed(&self) -> bool {
        self.fate == Some(Outcome::Cancelled)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Watcher {
    watch: Watch,
    level: LevelId,
    deadline: Option<Millis>,
}

impl Model<'_> {
    fn view(&self) -> View {
        let on_worker = |work: &Work| work.phase == Phase::Running && work.call.way.is_job();
        View {
            trace: self.trace.clone(),
            levels: self.level_ids().map(|level| self.figures(level)).collect(),
            known_keys: self.keys().filter(|&key| self.is_in_use(key)).count(),
            busy_workers: self.ids(on_worker).len(),
        }
    }

    fn figures(&self, level: LevelId) -> Figures {
        Figures {
            capacity: self.levels[level].capacity,
            running: self.running(level),
            queued: self.ids_within(level, |work| work.phase == Phase::Queued).len(),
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

    /// Oldest first.
    fn ids(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Id> {
        self.work.iter().filter(|(_, work)| wanted(work)).map(|(&id, _)| id).collect()
    }

    fn ids_within(&self, top: LevelId, wanted: impl Fn(&Work) -> bool) -> Vec<Id> {
        self.ids(|work| wanted(work) && self.setup.is_within(work.call.level, top))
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

    /// In a key of one slot, priorities make no difference.
    fn standing(&self, level: LevelId, call: Call) -> Priority {
        let Limit { is_key, capacity, .. } = self.setup.levels[level];
        if is_key && capacity == 1 { Priority::Normal } else { call.priority }
    }

    /// Besides the rig, callers have handles until their calls return.
    fn has_handle(&self, key: LevelId) -> bool {
        let in_call =
            |work: &Work| work.is_waiting() || matches!(work.call.way, Way::Run | Way::ForEach);
        self.levels[key].kept
            || !self.ids_within(key, in_call).is_empty()
            || self.watchers.values().any(|watcher| watcher.level == key)
    }

    fn is_in_use(&self, key: LevelId) -> bool {
        self.has_handle(key) || !self.figures(key).is_idle()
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
