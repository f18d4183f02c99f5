//! Every worker of a pool, in a set for each runtime.

use std::collections::TryReserveError;
use std::mem;
use std::task::Waker;
use std::time::Duration;

use super::supervisor::{Next, SetId, Turn, WorkerId};
use super::worker_set::{Buffers, Reaper, WorkerSet};
use crate::effect::{Effect, Effects};
use crate::job::{Job, JobWaker};
use crate::shim::{Runtime, RuntimeId};
use crate::util::{Arena, Links, Signal};

#[cfg(all(test, not(formic_loom)))]
mod tests;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) expiry: Option<Duration>,
    pub(crate) min_workers: usize,
    pub(crate) max_workers: usize,
    /// The number of workers to reserve room for.
    pub(crate) prealloc: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has been woken or spawned, and will look for its job when it is polled.
    Notified,
    Busy,
    /// It is in the idle stack.
    Idle,
    /// It has been woken to exit.
    Exiting,
}

struct Entry {
    set: SetId,
    state: State,
    /// The job that it has been handed, until it is polled.
    handed_job: Option<Job>,
    /// From when it is polled until it is woken with it.
    waker: Option<Waker>,
    /// While it is idle or notified.
    job_waker: Option<JobWaker>,
    /// Its place in the list of the workers of its job's completion, which an abort walks.
    links: Links,
}

pub(crate) struct Workers {
    entries: Arena<Entry>,
    sets: Arena<WorkerSet>,
    by_runtime: Vec<(RuntimeId, SetId)>,
    /// For the next set that is made.
    buffers: Buffers,
    options: Options,
}

impl Workers {
    pub(crate) fn new(options: Options) -> Result<Self, TryReserveError> {
        let buffers = Buffers::preallocated(options.prealloc.unwrap_or(0))?;
        let (entries, sets) = Default::default();
        Ok(Self { entries, sets, by_runtime: Vec::new(), buffers, options })
    }

    /// All workers, and the idle ones.
    pub(crate) fn count(&self) -> (usize, usize) {
        let sets = self.by_runtime.iter().map(|&(_, set)| &self.sets[set]);
        sets.fold((0, 0), |(all, idle), set| (all + set.workers, idle + set.idle.len()))
    }

    /// Whether every worker and reaper has ended.
    pub(crate) fn are_gone(&self) -> bool {
        self.by_runtime.is_empty()
    }

    #[inline]
    pub(crate) fn links(&self, worker: WorkerId) -> &Links {
        &self.entries[worker].links
    }

    // Sets.

    #[inline]
    pub(crate) fn set_of(&self, runtime: &Runtime) -> Option<SetId> {
        let id = runtime.id();
        self.by_runtime.iter().find(|(known, _)| *known == id).map(|&(_, set)| set)
    }

    /// The caller must give a new set a job to run or to expect.
    #[inline]
    pub(crate) fn find_or_add_set(&mut self, runtime: &Runtime) -> SetId {
        self.set_of(runtime).unwrap_or_else(|| {
            let set = self.sets.insert(WorkerSet::new(runtime, mem::take(&mut self.buffers)));
            self.by_runtime.push((runtime.id(), set));
            set
        })
    }

    #[inline]
    pub(crate) fn has_workers(&self, set: SetId) -> bool {
        self.sets[set].workers > 0
    }

    #[inline]
    pub(crate) fn is_shut_down(&self, set: SetId) -> bool {
        self.sets[set].shut_down
    }

    /// A job has been queued, and will run in `set`. Returns the worker if one had to be spawned.
    #[inline]
    pub(crate) fn expect_job(&mut self, set: SetId, effects: &mut Effects) -> Option<WorkerId> {
        self.sets[set].expected += 1;
        (!self.has_workers(set)).then(|| self.spawn(set, None, effects))
    }

    /// Undoes `expect_job`. Either the job is started next, or the set is reviewed.
    #[inline]
    pub(crate) fn stop_expecting_job(&mut self, set: SetId) {
        self.sets[set].expected -= 1;
    }

    // Jobs.

    /// Gives a job to a worker of the set in its header, or leaves it for one that is coming.
    #[inline]
    pub(crate) fn start(&mut self, job: Job, effects: &mut Effects) {
        let id = job.header().set.expect("an accepted job has a set");
        let set = &mut self.sets[id];
        if set.shut_down {
            effects.push(Effect::Cancel(job));
            self.review(id, effects);
        } else if job.header().blocking && !job.header().cancelled {
            effects.push(Effect::SpawnBlocking(Box::new((set.runtime.clone(), job))));
            self.review(id, effects);
        } else if set.is_covered() {
            set.run_queue.push_back(job);
        } else {
            self.hand_off(id, job, effects);
        }
    }

    /// Like `start`, for a caller that has just had `worker` spawned, which may still be free.
    pub(crate) fn start_on(&mut self, worker: WorkerId, job: Job, effects: &mut Effects) {
        let is_free = self.entries.get(worker).is_some_and(|entry| {
            (entry.state, Some(entry.set)) == (State::Notified, job.header().set)
                && entry.handed_job.is_none()
        });
        if is_free && !job.header().blocking {
            self.entries[worker].handed_job = Some(job);
        } else {
            self.start(job, effects);
        }
    }

    #[inline]
    fn hand_off(&mut self, id: SetId, job: Job, effects: &mut Effects) {
        let set = &mut self.sets[id];
        let oldest_first = self.options.prealloc.is_some();
        let Some(worker) = set.idle.pop(oldest_first) else {
            self.spawn(id, Some(job), effects);
            return;
        };
        set.notified += 1;
        let entry = &mut self.entries[worker];
        (entry.state, entry.handed_job) = (State::Notified, Some(job));
        if let Some(waker) = entry.waker.take() {
            effects.push(Effect::WakeWorker(waker));
        }
    }

    fn spawn(&mut self, id: SetId, handed_job: Option<Job>, effects: &mut Effects) -> WorkerId {
        let links = Links::default();
        let worker = self.entries.insert(Entry {
            set: id,
            state: State::Notified,
            handed_job,
            waker: None,
            job_waker: None,
            links,
        });
        let set = &mut self.sets[id];
        set.workers += 1;
        set.notified += 1;
        effects.push(Effect::SpawnWorker(set.runtime.clone(), worker));
        worker
    }

    /// Whether a job that gets its slot now would be next for a worker of `set` that has ended one.
    #[inline]
    pub(crate) fn run_queue_is_empty(&self, set: SetId) -> bool {
        self.sets[set].run_queue.is_empty()
    }

    /// What a worker without a job does next. `granted` has the slots that the worker has just freed.
    #[inline(always)]
    pub(crate) fn next(
        &mut self,
        worker: WorkerId,
        granted: Option<Job>,
        turn: &mut Turn,
        waker: &Waker,
        effects: &mut Effects,
    ) -> Next {
        let entry = &mut self.entries[worker];
        let (id, set) = (entry.set, &mut self.sets[entry.set]);
        match entry.state {
            // The wake was meant for its last job.
            State::Idle => return Next::Idle,
            State::Exiting => return self.exit(worker, effects),
            State::Notified => {
                entry.state = State::Busy;
                entry.waker.get_or_insert_with(|| waker.clone());
                set.notified -= 1;
                (turn.covers, turn.job_waker) = (true, entry.job_waker.take());
            }
            State::Busy => turn.must_yield |= !set.note_speed(turn.was_quick),
        }
        // A notified worker has to be left to send them. A current-thread runtime may never poll it.
        let may_defer_wakes =
            set.has_lifo_slots && set.is_covered() && set.notified > 0 && !turn.must_yield;
        let Some(mut job) = granted.or_else(|| entry.handed_job.take()).or_else(|| set.pop_job())
        else {
            set.send_deferred_wakes(effects);
            entry.job_waker = turn.job_waker.take();
            return self.go_idle(worker, id, effects);
        };
        if !may_defer_wakes {
            set.send_deferred_wakes(effects);
        } else if !effects.is_empty() {
            set.defer_wakes(effects);
        }
        if set.has_lifo_slots && set.notified == 0 && !set.run_queue.is_empty() {
            entry.job_waker = turn.job_waker.take();
            return self.stay_notified(worker, job, effects);
        }
        turn.covers &= set.has_backlog();
        turn.has_lifo_slot = set.has_lifo_slots;
        let header = job.header_mut();
        (header.worker, header.covers) = (Some(worker), turn.covers);
        header.timed = set.times_next_job();
        Next::Run(job)
    }

    /// The last notified worker can't start a job with others behind it: if that job called
    /// `block_in_place`, the thread that takes over would find no worker to run. So it passes the job
    /// to another worker, and takes the next one to the back of tokio's queue.
    #[inline(never)]
    fn stay_notified(&mut self, worker: WorkerId, job: Job, effects: &mut Effects) -> Next {
        let entry = &mut self.entries[worker];
        let (id, set) = (entry.set, &mut self.sets[entry.set]);
        (entry.state, entry.handed_job) = (State::Notified, set.pop_job());
        set.notified += 1;
        self.hand_off(id, job, effects);
        Next::Yield
    }

    /// A worker that covered the backlog is leaving it, so others have to be on their way.
    #[inline]
    pub(crate) fn restore_cover(&mut self, id: SetId, effects: &mut Effects) {
        self.sets[id].send_deferred_wakes(effects);
        while self.sets[id].notified < self.sets[id].cover {
            let Some(job) = self.sets[id].pop_job() else { break };
            self.hand_off(id, job, effects);
        }
    }

    /// Wakes those of `workers` that have a job, so that they see whether it has been aborted.
    pub(crate) fn wake_busy(&self, workers: impl Iterator<Item = WorkerId>, effects: &mut Effects) {
        let busy = workers.map(|id| &self.entries[id]).filter(|entry| entry.state == State::Busy);
        let mut wakers = busy.filter_map(|entry| entry.waker.clone()).peekable();
        if wakers.peek().is_some() {
            effects.extend(wakers.map(Effect::WakeWorker).chain([Effect::ClearLifoSlot]));
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = WorkerId> {
        self.entries.keys()
    }

    // Idling and ending.

    #[inline]
    fn go_idle(&mut self, worker: WorkerId, id: SetId, effects: &mut Effects) -> Next {
        let set = &mut self.sets[id];
        if set.surplus(self.options.max_workers) > 0 {
            return self.exit(worker, effects);
        }
        self.entries[worker].state = State::Idle;
        set.idle.push(worker);
        if let Reaper::Absent = set.reaper {
            self.review(id, effects);
        }
        Next::Idle
    }

    pub(crate) fn exit(&mut self, worker: WorkerId, effects: &mut Effects) -> Next {
        let entry = &mut self.entries[worker];
        let (id, set) = (entry.set, &mut self.sets[entry.set]);
        match entry.state {
            State::Exiting => set.exiting -= 1,
            _ => set.workers -= 1,
        }
        effects.extend(entry.waker.take().map(Effect::DropWaker));
        self.entries.remove(worker);
        self.review(id, effects);
        Next::Exit
    }

    /// Ends up to `count` idle workers, oldest first.
    fn dismiss(&mut self, id: SetId, count: usize, effects: &mut Effects) {
        let set = &mut self.sets[id];
        for _ in 0..count {
            let Some(worker) = set.idle.pop_oldest() else { break };
            (set.workers, set.exiting) = (set.workers - 1, set.exiting + 1);
            let entry = &mut self.entries[worker];
            entry.state = State::Exiting;
            effects.extend(entry.waker.take().map(Effect::WakeWorker));
        }
    }

    /// Workers beyond this number, on any one runtime, end as soon as they are idle.
    pub(crate) fn set_max_workers(&mut self, max_workers: usize, effects: &mut Effects) {
        self.options.max_workers = max_workers;
        for (_, set) in self.by_runtime.clone() {
            self.review(set, effects);
        }
    }

    /// Ends surplus workers, starts or stops the reaper, and forgets a set that is not in use.
    pub(crate) fn review(&mut self, id: SetId, effects: &mut Effects) {
        self.dismiss(id, self.sets[id].surplus(self.options.max_workers), effects);
        let (needs_reaper, set) = (self.expirable(id) > 0, &mut self.sets[id]);
        match (&mut set.reaper, self.options.expiry) {
            (Reaper::Absent, Some(expiry)) if needs_reaper => {
                let stop = Signal::default();
                set.reaper = Reaper::Running(Some(stop.clone()));
                set.idle.reset_stale();
                effects.push(Effect::SpawnReaper(Box::new((
                    set.runtime.clone(),
                    id,
                    expiry,
                    stop,
                ))));
            }
            (Reaper::Running(stop), _) if self.options.max_workers == 0 || set.workers == 0 => {
                effects.extend(stop.take().map(Effect::Fire));
            }
            _ => {}
        }
        if set.is_unused() {
            let (idle, run_queue) = (mem::take(&mut set.idle), mem::take(&mut set.run_queue));
            // This may be the last handle of the runtime.
            effects.push(Effect::DropRuntime(set.runtime.clone()));
            self.sets.remove(id);
            self.by_runtime.retain(|&(_, set)| set != id);
            if self.options.prealloc.is_some()
                && run_queue.capacity() > self.buffers.run_queue.capacity()
            {
                self.buffers = Buffers { idle, run_queue };
            }
        }
    }

    /// How many idle workers expiry may end.
    fn expirable(&self, id: SetId) -> usize {
        let set = &self.sets[id];
        if set.shut_down { 0 } else { set.idle.len().min(set.surplus(self.options.min_workers)) }
    }

    /// The reaper's tick. Returns how many workers it ended, and whether any are left for the next.
    pub(crate) fn reap(&mut self, id: SetId, effects: &mut Effects) -> (usize, bool) {
        let expired = self.sets[id].idle.stale().min(self.expirable(id));
        self.dismiss(id, expired, effects);
        self.sets[id].idle.tick();
        (expired, self.expirable(id) > 0)
    }

    pub(crate) fn reaper_ended(&mut self, id: SetId, failed: bool, effects: &mut Effects) {
        self.sets[id].reaper = if failed { Reaper::Failed } else { Reaper::Absent };
        self.review(id, effects);
    }

    /// The runtime of `worker` is shutting down. Cancels the jobs that waited for workers there.
    /// Returns the set if this is its first worker to be dropped.
    pub(crate) fn shut_down(&mut self, worker: WorkerId, effects: &mut Effects) -> Option<SetId> {
        let entry = &mut self.entries[worker];
        let (id, set) = (entry.set, &mut self.sets[entry.set]);
        let is_first = !mem::replace(&mut set.shut_down, true);
        // They stay idle until they are dropped, like this one.
        while set.idle.pop_oldest().is_some() {}
        set.send_deferred_wakes(effects);
        effects.extend(
            entry.handed_job.take().into_iter().chain(set.run_queue.drain(..)).map(Effect::Cancel),
        );
        is_first.then_some(id)
    }
}
