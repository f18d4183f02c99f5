//! Everything under the pool's lock.

mod aborts;
mod jobs;
mod results;
mod without_slot;

use std::sync::Arc;

use tokio::time::Instant;

use super::completion::Completion;
use super::observers::{Measured, Reports, Watchdog};
use super::suspensions::Suspensions;
use crate::effect::{Effect, Effects};
use crate::job::{Header, Job};
use crate::limiter::{Event, LevelId, Limiter, ROOT, Request, Ticket, WaiterId};
use crate::shim::{AtomicU64, Runtime};
use crate::telemetry::{Meters, Report};
use crate::util::{Arena, Signal};
use crate::workers::{SetId, WorkerId, Workers};
use crate::{Stats, SubmitError};

/// A caller that the limiter lets in.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    pub(crate) request: Request,
    /// `None` if it did not have to wait.
    pub(crate) waiter: Option<WaiterId>,
    /// Whether it has a slot, and not only queue space.
    pub(crate) has_slot: bool,
}

/// The runtime that a caller's job is to run on.
pub(crate) struct Destination {
    pub(super) runtime: Option<Runtime>,
    /// It has just been shown to be alive.
    pub(super) probed: bool,
    /// The worker that was spawned to show that.
    pub(super) worker: Option<WorkerId>,
}

impl Destination {
    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.runtime.is_some()
    }
}

/// Why a job can't be accepted.
pub(crate) enum Denied {
    Refused(SubmitError),
    /// Its runtime has no worker, and so nothing shows that it is alive.
    NoWorker,
}

impl From<SubmitError> for Denied {
    fn from(reason: SubmitError) -> Self {
        Self::Refused(reason)
    }
}

/// The workers that a job goes to.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    set: SetId,
    /// A worker that was spawned for this very job.
    worker: Option<WorkerId>,
}

/// A thread that has ended a job, and takes the next of the same kind that gets a slot.
#[derive(Clone, Copy, PartialEq)]
struct Taker {
    set: Option<SetId>,
    blocking: bool,
}

pub(crate) struct State {
    pub(crate) limiter: Limiter<Job>,
    /// The last caller could have used the fast path, so opening it is likely to pay.
    pub(crate) wants_fast_path: bool,
    pub(super) workers: Workers,
    completions: Arena<Completion>,
    suspensions: Suspensions,
    /// The number of aborts so far.
    abort_epoch: u64,
    /// The same, for workers to read before each poll of a job.
    published_epoch: Arc<AtomicU64>,
    /// The root has no handle left.
    abandoned: bool,
    /// See `watch_tasks`.
    tasks_gone: Option<Signal>,
    measured: Measured,
    pub(super) watchdog: Option<Watchdog>,
}

impl State {
    pub(super) fn new(
        limiter: Limiter<Job>,
        workers: Workers,
        published_epoch: Arc<AtomicU64>,
        watchdog: Option<Watchdog>,
    ) -> Self {
        Self {
            limiter,
            wants_fast_path: false,
            workers,
            completions: Arena::default(),
            suspensions: Suspensions::default(),
            abort_epoch: 0,
            published_epoch,
            abandoned: false,
            tasks_gone: None,
            measured: Measured::default(),
            watchdog,
        }
    }

    pub(super) fn stats(&self, level: LevelId) -> Stats {
        let (workers, idle_workers) = self.workers.count();
        Stats { workers, idle_workers, ..*self.limiter.stats(level) }
    }

    /// Does all that follows from a change. It comes last under the lock, every time.
    #[inline(always)]
    pub(super) fn finish_update(&mut self, effects: &mut Effects) {
        self.dispatch(None, effects);
        if self.tasks_gone.is_some() || self.watchdog.is_some() {
            self.review_tasks(effects);
        }
    }

    fn review_tasks(&mut self, effects: &mut Effects) {
        let (in_use, winding_down) = (self.limiter.stats(ROOT).running > 0, self.is_winding_down());
        self.watchdog
            .iter_mut()
            .for_each(|watchdog| watchdog.review(in_use, winding_down, effects));
        let is_watched = self.watchdog.as_ref().is_some_and(Watchdog::has_tasks);
        if (self.workers.are_gone() && !is_watched) || !winding_down {
            effects.extend(self.tasks_gone.take().map(Effect::Fire));
        }
    }

    /// Adds what there is to record. It comes after `finish_update`.
    pub(super) fn report(&mut self, now: Instant, reports: &mut Reports) {
        if self.measured.is_empty() {
            return;
        }
        let mut root = self.stats(ROOT);
        // Its workers and the handles of its jobs can outlast it, but nobody can use its slots.
        root.capacity = if self.abandoned { 0 } else { root.capacity };
        self.measured.report(&mut self.limiter, &root, now, reports);
    }

    /// Has the limiter give out what is free, and acts on its events. Returns the job for `taker`.
    #[inline(always)]
    fn dispatch(&mut self, taker: Option<Taker>, effects: &mut Effects) -> Option<Job> {
        if self.limiter.has_changed() { self.act_on_events(taker, effects) } else { None }
    }

    fn act_on_events(&mut self, taker: Option<Taker>, effects: &mut Effects) -> Option<Job> {
        let mut taken = None;
        while let Some(event) = self.limiter.next_event() {
            match event {
                Event::Start(mut job, ticket) => {
                    let &Header { set, blocking, .. } = self.leave_queue(&mut job, ticket);
                    job.header_mut().needs_log = true;
                    self.note_slots_granted(&mut job);
                    if taken.is_none() && taker == Some(Taker { set, blocking }) {
                        taken = Some(job);
                    } else {
                        self.workers.start(job, effects);
                    }
                }
                Event::Notify(notify) => effects.push(Effect::Notify(notify)),
                rare => self.act_on_rare_event(rare, effects),
            }
        }
        taken
    }

    #[inline(never)]
    fn act_on_rare_event(&mut self, event: Event<Job>, effects: &mut Effects) {
        match event {
            Event::Start(..) | Event::Notify(_) => unreachable!("`act_on_events` acts on these"),
            // Its destructor belongs on its runtime, so a worker gets it like any other job.
            Event::Cancel(mut job, ticket) => {
                self.leave_queue(&mut job, ticket);
                (job.header_mut().cancelled, job.header_mut().blocking) = (true, false);
                if let Some(completion) =
                    job.header().completion.map(|id| &mut self.completions[id])
                {
                    completion.cancelled += 1;
                    completion.stream.into_iter().for_each(|stream| self.limiter.unblock(stream));
                }
                self.workers.start(job, effects);
            }
            Event::Fire(signal) => effects.push(Effect::Fire(signal)),
            Event::Drop(value) => effects.push(Effect::Drop(value)),
            Event::Returned(holder) => {
                self.suspensions.wake_finishing(holder, effects);
                self.suspensions.wake_pending(holder, effects);
            }
            Event::StreamEmptied { completion } => {
                self.completions[completion].stop_batching(effects)
            }
            Event::StreamRefused { completion, abort } => {
                self.completions[completion].refuse(effects);
                if abort {
                    self.abort_jobs_of(completion, effects);
                }
            }
            Event::Waited(level, time) => {
                self.measured.note(&self.limiter, level, |report| report.waited.push(time));
            }
            Event::Held(level, time) => {
                self.measured.note(&self.limiter, level, |report| report.held.push(time));
            }
        }
    }

    #[inline]
    fn leave_queue<'a>(&mut self, job: &'a mut Job, ticket: Ticket) -> &'a Header {
        job.header_mut().ticket = ticket;
        self.workers.stop_expecting_job(job.header().set.expect("an accepted job has a set"));
        job.header()
    }

    /// A blocking job can't be stopped once it runs, so an abort no longer waits for its drop.
    #[inline]
    fn note_slots_granted(&mut self, job: &mut Job) {
        job.header_mut().has_slots = true;
        if job.header().blocking {
            self.limiter.remove_job(job.header().ticket, job.header().epoch);
        }
    }

    fn is_winding_down(&self) -> bool {
        self.abandoned || self.limiter.is_closed(ROOT)
    }

    /// Has the figures of the root or of a subpool reported from now on.
    pub(crate) fn measure(&mut self, level: LevelId, meters: Meters) {
        self.measured.add(level, meters);
    }

    pub(crate) fn remove_level(&mut self, level: LevelId, effects: &mut Effects) {
        self.measured.remove(level, effects);
        self.limiter.remove_level(level);
    }

    /// Counts a refusal that is returned to a caller.
    pub(crate) fn count_refusal(&mut self, level: LevelId, reason: SubmitError) {
        self.limiter.count_refusal(level);
        if !self.measured.is_empty() {
            let count = |report: &mut Report| report.figures.refusals[reason as usize] += 1;
            self.measured.note(&self.limiter, level, count);
        }
    }

    /// Comes before a change. It dispatches too, because a change expects nothing left to give out.
    #[inline(never)]
    pub(super) fn expire_leases(&mut self, now: Instant, effects: &mut Effects) {
        self.limiter.expire_leases(now);
        self.dispatch(None, effects);
    }

    /// To be called when the root has been tuned, closed or reopened.
    pub(crate) fn review_workers(&mut self, effects: &mut Effects) {
        // Jobs that have just got slots go to idle workers first.
        self.dispatch(None, effects);
        let max_workers = if self.is_winding_down() { 0 } else { self.limiter.highest_capacity() };
        self.workers.set_max_workers(max_workers, effects);
    }

    /// Nothing refers to the root any more, apart from jobs and the receivers of their results.
    pub(crate) fn abandon(&mut self, effects: &mut Effects) {
        self.abandoned = true;
        self.review_workers(effects);
    }

    /// A signal for when every task of a closed pool has ended, or the pool has reopened.
    pub(crate) fn watch_tasks(&mut self) -> Signal {
        self.tasks_gone.get_or_insert_default().clone()
    }
}
