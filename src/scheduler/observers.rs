//! What the pool's state keeps for metrics, and for the task that warns of overdue holders.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use crate::Stats;
use crate::effect::{Effect, Effects};
use crate::job::Job;
use crate::limiter::{LevelId, Limiter, ROOT};
use crate::shim::{Runtime, RuntimeId};
use crate::telemetry::{Meters, Report};
use crate::util::Signal;

/// A pool that is used reports this often even if nothing changes, so that its series last.
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(super) type Reports = SmallVec<[(Arc<Meters>, Report); 2]>;

/// The root and the named subpools, if the pool has metrics.
#[derive(Default)]
pub(super) struct Measured(BTreeMap<LevelId, MeasuredLevel>);

struct MeasuredLevel {
    meters: Arc<Meters>,
    /// Its `stats` are those of the last report, and its refusals and times are for the next.
    report: Report,
    /// When it has to report even if nothing has changed.
    due: Option<Instant>,
}

impl Measured {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, level: LevelId, meters: Meters) {
        let (meters, report) = (Arc::new(meters), Report::default());
        self.0.insert(level, MeasuredLevel { meters, report, due: None });
    }

    pub(super) fn remove(&mut self, level: LevelId, effects: &mut Effects) {
        effects.extend(self.0.remove(&level).map(|level| Effect::Drop(level.meters)));
    }

    /// Has `note` add to the next reports of `level` and its ancestors.
    pub(super) fn note(
        &mut self,
        limiter: &Limiter<Job>,
        level: LevelId,
        note: impl Fn(&mut Report),
    ) {
        for id in limiter.measured_levels(level) {
            self.0.get_mut(&id).into_iter().for_each(|level| note(&mut level.report));
        }
    }

    /// Adds the reports that are due. `root` has the workers' figures too.
    #[inline]
    pub(super) fn report(
        &mut self,
        limiter: &mut Limiter<Job>,
        root: &Stats,
        now: Instant,
        reports: &mut Reports,
    ) {
        let mut report = |id, stats: &_, overdue| {
            if let Some(level) = self.0.get_mut(&id) {
                level.report(stats, overdue, now, reports);
            }
        };
        report(ROOT, root, limiter.overdue());
        while let Some(id) = limiter.next_changed_level() {
            report(id, limiter.stats(id), 0);
        }
    }
}

impl MeasuredLevel {
    fn report(&mut self, stats: &Stats, overdue: usize, now: Instant, reports: &mut Reports) {
        let last = &mut self.report;
        let has_changed = (stats, overdue) != (&last.figures.stats, last.figures.overdue)
            || !last.waited.is_empty()
            || !last.held.is_empty();
        if self.due.is_none_or(|due| due <= now) {
            self.due = Some(now + REPORT_EVERY);
        } else if !has_changed {
            return;
        }
        (last.version, last.figures.stats, last.figures.overdue) =
            (last.version + 1, *stats, overdue);
        let (waited, held) = (mem::take(&mut last.waited), mem::take(&mut last.held));
        reports.push((self.meters.clone(), Report { waited, held, ..*last }));
    }
}

/// The tasks that warn of overdue holders. One is enough, unless its runtime may stop being driven.
pub(super) struct Watchdog {
    /// Where one runs if the pool is used from a plain thread.
    home: Option<Runtime>,
    tasks: Vec<Task>,
    /// The runtime that one last failed on.
    failed_on: Option<RuntimeId>,
}

struct Task {
    runtime: RuntimeId,
    is_always_driven: bool,
    stop: Option<Signal>,
}

impl Watchdog {
    pub(super) fn new(home: Option<Runtime>) -> Self {
        Self { home, tasks: Vec::new(), failed_on: None }
    }

    pub(super) fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Starts a task while slots are in use. It ends by itself some time after none are, but a pool
    /// that winds down stops it at once.
    pub(super) fn review(&mut self, slots_in_use: bool, winding_down: bool, effects: &mut Effects) {
        if !slots_in_use && winding_down {
            effects.extend(
                self.tasks.iter_mut().filter_map(|task| task.stop.take()).map(Effect::Fire),
            );
        } else if slots_in_use && !self.tasks.iter().any(|task| task.is_always_driven) {
            let usable = |runtime: &Runtime| Some(runtime.id()) != self.failed_on;
            let runtime = Runtime::current().filter(usable).or_else(|| self.home.clone());
            let is_new =
                |runtime: &Runtime| self.tasks.iter().all(|task| task.runtime != runtime.id());
            if let Some(runtime) = runtime.filter(is_new) {
                let stop = Signal::default();
                self.tasks.push(Task {
                    runtime: runtime.id(),
                    is_always_driven: !runtime.is_current_thread(),
                    stop: Some(stop.clone()),
                });
                effects.push(Effect::SpawnWatchdog(Box::new((runtime, stop))));
            }
        }
    }

    pub(super) fn ended(&mut self, runtime: RuntimeId, failed: bool) {
        self.tasks.retain(|task| task.runtime != runtime);
        if failed {
            self.failed_on = Some(runtime);
            // Or else two runtimes that both fail would be tried in turns, without end.
            self.home.take_if(|home| home.id() == runtime);
        }
    }
}
