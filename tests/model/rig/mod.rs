//! Takes a script's steps on a real pool. Each caller has a task, and only moves when it is woken.

mod batches;
mod build;
mod calls;
mod job;
mod journal;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use formic::{Keyed, Pool};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::batches::{GroupRig, SharedGroup, StreamRig};
use self::job::{Caller, Command, Controls, TestJob};
pub use self::journal::{Journal, Log};
use crate::script::*;
use crate::view::{Event, Figures, Totals, View};

/// No call is made beyond this many, which bounds the orders that the model has to try.
const MOST_UNDER_WAY: usize = 10;

pub struct Rig {
    pub journal: Journal,
    /// `None` for a key of which no handle is kept.
    handles: Vec<Option<Pool>>,
    keyed: Option<Keyed<LevelId>>,
    batch_pool: Pool,
    group: SharedGroup,
    streams: [StreamRig; Batch::STREAMS.len()],
    controls: BTreeMap<Id, Controls>,
    /// Cancels the calls that running work made to a level other than its own.
    crossings: Vec<CancellationToken>,
    watchers: JoinSet<()>,
}

impl Rig {
    pub fn new(setup: &Setup) -> Self {
        let journal = Journal::new();
        let (handles, keyed) = build::pools(setup, &journal);
        let batch_pool = handles[setup.batch_level].clone().unwrap();
        Self {
            group: SharedGroup::new(GroupRig::new(&batch_pool).into()),
            streams: Batch::STREAMS.map(|b| StreamRig::new(b, batch_pool.clone(), setup.lookahead)),
            controls: BTreeMap::new(),
            crossings: Vec::new(),
            watchers: JoinSet::new(),
            journal,
            handles,
            keyed,
            batch_pool,
        }
    }

    pub fn pool(&self, level: LevelId) -> Pool {
        self.handles[level].clone().unwrap_or_else(|| self.keyed.as_ref().unwrap().get(level))
    }

    /// Returns the step with the call that it picked, or `None` if it can't be taken now.
    pub fn take(&mut self, id: Id, step: Step) -> Option<Step> {
        self.controls.retain(|_, controls| !controls.commands.is_closed());
        let (step, journal) = (self.pick(step)?, self.journal.clone());
        match step {
            Step::Call(call) => match call.way.stream() {
                Some(stream) => {
                    let job = self.jobs(id, call)?.pop()?;
                    self.stream(stream).offer(job);
                }
                None => _ = tokio::spawn(self.call(id, call)?),
            },
            Step::Nest(holder, call) => self.nest(holder, id, call, Command::Await)?,
            Step::NestWithoutSlot(holder, call) => {
                self.nest(holder, id, call, Command::AwaitWithoutSlot)?;
            }
            Step::GiveUpSlot(id) => self.send(id, Command::GiveUpSlot)?,
            Step::TakeSlotBack(id) => self.send(id, Command::TakeSlotBack)?,
            Step::ReportOverload(id) => self.send(id, Command::ReportOverload)?,
            Step::Finish(id) => self.send(id, Command::Finish)?,
            Step::Panic(id) => self.send(id, Command::Panic)?,
            Step::Redeem(id, way) => self.send(id, Command::Redeem(way))?,
            Step::Split(whole, weight) => {
                let part =
                    self.jobs(id, Call { weight, ..self.controls.get(&whole)?.call })?.pop()?;
                self.send(whole, Command::Split(part))?;
            }
            Step::Cancel(id) => self.controls[&id].cancel.cancel(),
            Step::Collect(Batch::Group) => self.group.try_lock().ok()?.collect(&journal),
            Step::Collect(stream) => self.stream(stream).collect(&journal),
            Step::Abandon(Batch::Group) => {
                let mut group = self.group.try_lock().ok()?;
                journal.aborting(|| *group = GroupRig::new(&self.batch_pool));
            }
            Step::Abandon(stream) => journal.aborting(|| self.stream(stream).renew()),
            Step::AbortGroup => {
                let mut group = self.group.try_lock().ok()?;
                journal.aborting(|| group.group.abort_all());
            }
            Step::Control(level, control) => self.control(id, level, control),
            Step::DropHandle(key) => self.handles[key] = None,
            Step::Forget(key) => self.keyed.as_ref()?.forget(&key),
            Step::Sleep(_) => {}
        }
        Some(step)
    }

    /// Puts in a call that the step applies to.
    fn pick(&self, mut step: Step) -> Option<Step> {
        let log = self.journal.open();
        let (pick, candidates): (_, BTreeSet<_>) = match &mut step {
            // A sibling's failure could abort the job between the grant of its call and its hearing
            // of that, and the model does not tell those two moments apart.
            Step::Nest(pick, _) | Step::NestWithoutSlot(pick, _) => {
                let has_no_sibling = |id: &Id| log.calls[id].way.jobs() == 1;
                (pick, log.listening.iter().copied().filter(has_no_sibling).collect())
            }
            Step::GiveUpSlot(pick) | Step::ReportOverload(pick) => (pick, log.listening.clone()),
            Step::TakeSlotBack(pick) => (pick, log.listening_without_slot.clone()),
            Step::Redeem(pick, _) | Step::Split(pick, _) => (pick, log.permits.clone()),
            Step::Finish(pick) | Step::Panic(pick) | Step::Cancel(pick) => {
                (pick, self.controls.keys().copied().collect())
            }
            _ => return Some(step),
        };
        *pick = *candidates.iter().nth(pick.checked_rem(candidates.len())?)?;
        Some(step)
    }

    /// From now on, all work ends as soon as it runs.
    pub fn finish_all(&mut self) {
        self.controls.clear();
    }

    /// Lifts what a pool can't get past by itself: a pause, or subpools that wait for each other.
    pub fn unblock(&self) {
        self.crossings.iter().for_each(CancellationToken::cancel);
        (0..self.handles.len()).for_each(|level| self.pool(level).resume());
    }

    pub fn forget_keys(&mut self) {
        for key in self.keyed.iter().flat_map(Keyed::keys) {
            self.keyed.iter().for_each(|keyed| keyed.forget(&key));
            self.handles[key] = None;
        }
        self.watchers.abort_all();
    }

    /// What has happened since the last view, and how things stand.
    pub fn view(&self) -> View {
        let trace = mem::take(&mut self.journal.open().trace);
        let mut keys = self.keyed.as_ref().map_or(Vec::new(), Keyed::keys);
        keys.sort_unstable();
        let levels = (0..self.handles.len()).map(|level| figures(&self.pool(level))).collect();
        let root = self.pool(ROOT).stats();
        View { trace, levels, keys, busy_workers: root.workers - root.idle_workers }
    }

    fn stream(&mut self, batch: Batch) -> &mut StreamRig {
        &mut self.streams[Batch::STREAMS.iter().position(|&stream| stream == batch).unwrap()]
    }

    fn send(&self, id: Id, command: Command) -> Option<()> {
        self.controls.get(&id)?.commands.send(command).ok()
    }

    fn nest(
        &mut self,
        holder: Id,
        id: Id,
        call: Call,
        command: fn(BoxFuture<'static, ()>) -> Command,
    ) -> Option<()> {
        let command = command(self.call(id, call)?);
        if self.controls.get(&holder)?.call.level != call.level {
            self.crossings.push(self.controls[&id].cancel.clone());
        }
        self.send(holder, command)
    }

    /// The jobs of one call. Cancelling any of them cancels the call.
    fn jobs(&mut self, first: Id, call: Call) -> Option<Vec<TestJob>> {
        let (cancel, ids) = (CancellationToken::new(), first..first + call.way.jobs());
        let fits = self.controls.len() + ids.len() <= MOST_UNDER_WAY;
        let job = |id| {
            let caller = Caller { id, journal: self.journal.clone(), cancel: cancel.clone() };
            let (job, controls) = TestJob::new(call, caller);
            self.controls.insert(id, controls);
            job
        };
        fits.then(|| ids.map(job).collect())
    }

    fn call(&mut self, id: Id, call: Call) -> Option<BoxFuture<'static, ()>> {
        let group = match call.way.batch() {
            Some(_) => Some(self.group.clone().try_lock_owned().ok()?),
            None => None,
        };
        let mut jobs = self.jobs(id, call)?;
        let mut pool = self.pool(call.level).with_priority(call.priority).with_weight(call.weight);
        if let Some(wait) = call.max_wait {
            pool = pool.with_max_wait(duration(wait));
        }
        let cancel = self.controls[&id].cancel.clone();
        let call = match (group, call.way) {
            (Some(mut group), _) => {
                async move { group.spawn_on(pool, jobs.remove(0)).await }.boxed()
            }
            (None, Way::ForEach(_)) => calls::for_each(pool, jobs).boxed(),
            (None, _) => calls::make(pool, jobs.remove(0)).boxed(),
        };
        Some(cancel.run_until_cancelled_owned(call).map(drop).boxed())
    }

    fn control(&mut self, id: Id, level: LevelId, control: Control) {
        let (pool, journal) = (self.pool(level), self.journal.clone());
        self.handles[level] = Some(pool.clone());
        match control {
            Control::Tune(capacity) => pool.tune(capacity).unwrap(),
            Control::Pause => pool.pause(),
            Control::Resume => pool.resume(),
            Control::Release => pool.release(),
            Control::Reboot => pool.reboot(),
            Control::AbortAll => {
                journal.aborting(|| pool.abort_all());
                assert_eq!(pool.stats().queued, 0, "aborted jobs are still counted");
            }
            Control::CancelQueued => {
                journal.record(id, Event::Counted(journal.aborting(|| pool.cancel_queued())));
                assert_eq!(pool.stats().queued, 0, "cancelled jobs are still counted");
            }
            Control::Watch(watch) => {
                self.watchers.spawn(async move {
                    let result = match watch {
                        Watch::Idle => pool.wait_idle().map(Ok).await,
                        Watch::Vacant => pool.wait_vacant().map(Ok).await,
                        Watch::Closed => pool.closed().map(Ok).await,
                        Watch::ReleaseTimeout => {
                            pool.release_timeout(duration(RELEASE_TIMEOUT)).await
                        }
                        Watch::Shutdown => pool.shutdown(duration(GRACE)).await,
                    };
                    journal.record(id, Event::Returned(result.map_err(|error| error.running())));
                });
            }
        }
    }
}

pub fn duration(millis: Millis) -> Duration {
    if millis == Millis::MAX { Duration::MAX } else { Duration::from_millis(millis) }
}

fn figures(pool: &Pool) -> Figures {
    let formic::Stats {
        capacity,
        running,
        queued,
        waiting,
        accepted,
        completed,
        panicked,
        cancelled,
        rejected,
        ..
    } = pool.stats();
    let totals = Totals { accepted, completed, panicked, cancelled, rejected };
    let (closed, paused) = (pool.is_closed(), pool.is_paused());
    Figures { capacity, running, queued, waiting, totals, closed, paused }
}
