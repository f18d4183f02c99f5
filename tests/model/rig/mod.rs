//! Takes a script's steps on a real pool. Each caller has a task, and only moves when it is woken.

mod batches;
mod calls;
mod journal;
mod puppet;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use formic::{Keyed, Pool};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::batches::{GroupRig, SharedGroup, StreamRig};
pub use self::journal::Journal;
use self::puppet::{Order, Puppet, Strings};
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
    streams: [StreamRig; 2],
    strings: BTreeMap<Id, Strings>,
    /// Cancels the calls that running work made to a level other than its own.
    crossings: Vec<CancellationToken>,
    watchers: JoinSet<()>,
}

impl Rig {
    pub fn new(setup: &Setup) -> Self {
        let journal = Journal::new();
        let (mut handles, mut keyed) = (vec![Some(build(setup, journal.clone()))], None);
        for &Limit { parent, capacity, max_waiting, is_key } in &setup.levels[1..] {
            let parent = parent.and_then(|parent| handles[parent].clone()).unwrap();
            handles.push((!is_key).then(|| parent.subpool(capacity)));
            if is_key {
                let keys = parent.keyed(capacity);
                keyed = Some(max_waiting.map_or(keys.clone(), |limit| keys.max_waiting(limit)));
            }
        }
        let batch_pool = handles[setup.batch_level].clone().unwrap();
        Self {
            group: SharedGroup::new(GroupRig::new(&batch_pool).into()),
            streams: [Batch::Map, Batch::MapUnordered]
                .map(|b| StreamRig::new(b, batch_pool.clone())),
            strings: BTreeMap::new(),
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
    pub fn take(&mut self, id: Id, mut step: Step) -> Option<Step> {
        self.strings.retain(|_, strings| !strings.orders.is_closed());
        let (listening, permits) = {
            let pages = self.journal.open();
            (pages.listening.clone(), pages.permits.clone())
        };
        match &mut step {
            Step::Nest(pick, _) => *pick = choose(*pick, &listening)?,
            Step::Redeem(pick, _) => *pick = choose(*pick, &permits)?,
            Step::Finish(pick) | Step::Panic(pick) | Step::Cancel(pick) => {
                *pick = choose(*pick, &self.strings.keys().copied().collect())?;
            }
            _ => {}
        }
        match step {
            Step::Call(call @ Call { way: Way::Into(stream), .. }) if stream != Batch::Group => {
                let puppet = self.puppet(id, call)?;
                self.stream(stream).offer(puppet);
            }
            Step::Call(call) => _ = tokio::spawn(self.call(id, call)?),
            Step::Nest(holder, call) => {
                let order = Order::Await(self.call(id, call)?);
                if self.strings.get(&holder)?.level != call.level {
                    self.crossings.push(self.strings[&id].cancel.clone());
                }
                self.order(holder, order)?;
            }
            Step::Finish(id) => self.order(id, Order::Finish)?,
            Step::Panic(id) => self.order(id, Order::Panic)?,
            Step::Redeem(id, way) => self.order(id, Order::Redeem(way))?,
            Step::Cancel(id) => self.strings[&id].cancel.cancel(),
            Step::Collect(Batch::Group) => self.group.try_lock().ok()?.collect(&self.journal),
            Step::Collect(stream) => {
                let journal = self.journal.clone();
                self.stream(stream).collect(&journal);
            }
            Step::Abandon(Batch::Group) => {
                *self.group.try_lock().ok()? = GroupRig::new(&self.batch_pool);
            }
            Step::Abandon(stream) => self.stream(stream).renew(),
            Step::AbortGroup => self.group.try_lock().ok()?.group.abort_all(),
            Step::Control(level, control) => self.control(id, level, control),
            Step::Forget(key) => self.handles[key] = None,
            Step::Sleep(_) => {}
        }
        Some(step)
    }

    /// From now on, all work ends as soon as it runs.
    pub fn finish_all(&mut self) {
        self.strings.clear();
    }

    /// Lifts what a pool can't get past by itself: a pause, or subpools that wait for each other.
    pub fn unblock(&self) {
        self.crossings.iter().for_each(CancellationToken::cancel);
        (0..self.handles.len()).for_each(|level| self.pool(level).resume());
    }

    /// What has happened since the last view, and how things stand.
    pub fn view(&self) -> View {
        let trace = mem::take(&mut self.journal.open().trace);
        let known_keys = self.keyed.as_ref().map_or(0, Keyed::len);
        let levels = (0..self.handles.len()).map(|level| figures(&self.pool(level))).collect();
        let root = self.pool(ROOT).stats();
        View { trace, levels, known_keys, busy_workers: root.workers - root.idle_workers }
    }

    fn stream(&mut self, batch: Batch) -> &mut StreamRig {
        &mut self.streams[usize::from(batch == Batch::MapUnordered)]
    }

    fn order(&self, id: Id, order: Order) -> Option<()> {
        self.strings.get(&id)?.orders.send(order).ok()
    }

    fn puppet(&mut self, id: Id, call: Call) -> Option<Puppet> {
        (self.strings.len() < MOST_UNDER_WAY).then(|| {
            let (puppet, strings) = Puppet::new(id, call, self.journal.clone());
            self.strings.insert(id, strings);
            puppet
        })
    }

    fn call(&mut self, id: Id, call: Call) -> Option<BoxFuture<'static, ()>> {
        let group = match call.way {
            Way::Into(_) => Some(self.group.clone().try_lock_owned().ok()?),
            _ => None,
        };
        let puppet = self.puppet(id, call)?;
        let mut pool = self.pool(call.level).with_priority(call.priority).with_weight(call.weight);
        if let Some(wait) = call.max_wait {
            pool = pool.with_max_wait(duration(wait));
        }
        let cancel = puppet.caller.cancel.clone();
        let call = match group {
            Some(mut group) => async move { group.spawn_on(pool, puppet).await }.boxed(),
            None => calls::make(pool, puppet).boxed(),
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
            Control::AbortAll => pool.abort_all(),
            Control::Watch(watch) => {
                self.watchers.spawn(async move {
                    let result = match watch {
                        Watch::Idle => pool.wait_idle().map(Ok).await,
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

fn choose(pick: usize, ids: &BTreeSet<Id>) -> Option<Id> {
    ids.iter().nth(pick.checked_rem(ids.len())?).copied()
}

fn build(setup: &Setup, journal: Journal) -> Pool {
    let Limit { capacity, max_waiting, .. } = setup.levels[ROOT];
    let mut builder = Pool::builder(capacity)
        .queue(setup.queue)
        .nonblocking(setup.nonblocking)
        .min_workers(setup.min_workers)
        .prealloc(setup.prealloc)
        .on_panic(move |id| journal.record(*id.downcast().unwrap(), Event::PanicHandled));
    builder = match setup.expiry {
        Some(expiry) => builder.expiry(duration(expiry)),
        None => builder.no_expiry(),
    };
    if let Some(limit) = max_waiting {
        builder = builder.max_waiting(limit);
    }
    if let Some(wait) = setup.max_wait {
        builder = builder.max_wait(duration(wait));
    }
    if setup.codel {
        builder = builder.codel(duration(TICK / 2), duration(2 * TICK));
    }
    if let Some(range) = &setup.adaptive {
        builder = builder.adaptive(range.clone());
    }
    builder.build().unwrap()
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
