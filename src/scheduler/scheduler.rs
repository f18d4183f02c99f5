//! The pool's lock, and all that is done outside it.

use std::mem;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;
use tracing::level_filters::LevelFilter;

use super::holder;
use super::lease_tasks::LeaseTasks;
use super::observers::{Reports, Watchdog};
use super::state::{Denied, Destination, State};
use crate::effect::{Effect, Effects};
use crate::job::{
    Classify, FreeList, InheritedSpan, Job, PanicSink, clear_lifo_slot, current_span,
};
use crate::limiter::{Caller, FastPath, Feedback, LevelId, Limiter, ROOT, Request, Ticket};
use crate::shim::{self, AtomicU64, Mutex, MutexGuard, Runtime};
use crate::stats::Outcome;
use crate::telemetry::{Meters, watch_holders};
use crate::util::Signal;
use crate::workers::{self, Next, SetId, Supervisor, Turn, WorkerId, Workers};
use crate::{Stats, SubmitError};

/// The options that are read without the lock.
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) metrics: bool,
    pub(crate) track_holders: bool,
    pub(crate) warn_if_held: Option<Duration>,
    pub(crate) nonblocking: bool,
    pub(crate) has_queue: bool,
    pub(crate) is_adaptive: bool,
    pub(crate) propagate_span: bool,
    pub(crate) has_codel: bool,
    /// Where jobs from plain threads run.
    pub(crate) home: Option<Runtime>,
    /// All jobs run on `home`, wherever they are submitted.
    pub(crate) pinned: bool,
}

/// Everything that a pool, its descendants, its permits and its workers share.
pub(crate) struct Scheduler {
    pub(crate) options: Options,
    pub(crate) panics: PanicSink,
    pub(crate) free_list: FreeList,
    pub(crate) lease_tasks: LeaseTasks,
    needs_time: bool,
    /// A copy of the state's, so that polling a job takes no lock unless there has been an abort.
    abort_epoch: Arc<AtomicU64>,
    fast_path: Padded<FastPath>,
    state: Padded<Mutex<State>>,
}

/// Keeps what changes with every job off the cache lines of what is only read.
#[repr(align(128))]
struct Padded<T>(T);

impl Scheduler {
    pub(crate) fn new(
        options: Options,
        limiter: Limiter<Job>,
        workers: Workers,
        panics: PanicSink,
    ) -> Arc<Self> {
        let (needs_time, abort_epoch) = (limiter.needs_time(), Arc::new(AtomicU64::new(0)));
        let watchdog = options.warn_if_held.map(|_| Watchdog::new(options.home.clone()));
        let state = State::new(limiter, workers, abort_epoch.clone(), watchdog);
        let scheduler = Arc::new(Self {
            options,
            panics,
            free_list: FreeList::default(),
            lease_tasks: LeaseTasks::default(),
            needs_time,
            abort_epoch,
            fast_path: Padded(FastPath::default()),
            state: Padded(Mutex::new(state)),
        });
        if let Some(meters) = scheduler.meters(None) {
            scheduler.update(|state, _| state.measure(ROOT, meters));
        }
        scheduler
    }

    /// It leaves the fast path open, so the root's counts may be stale.
    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        read(&self.state.0.lock())
    }

    /// Changes the state under the lock, and then does all that follows from the change.
    #[inline]
    pub(crate) fn update<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut Effects) -> R,
    ) -> R {
        let now = self.needs_time.then(shim::now);
        let mut effects = Effects::default();
        let mut state = self.state.0.lock();
        state.limiter.close_fast_path(&self.fast_path.0);
        if let Some(now) = now {
            state.limiter.set_time(now);
        }
        // The clock is read again, because a lease may have expired during the wait for the lock.
        if state.limiter.holds_leases() {
            state.expire_leases(shim::now(), &mut effects);
        }
        let result = change(&mut state, &mut effects);
        state.finish_update(&mut effects);
        if state.wants_fast_path {
            state.limiter.open_fast_path(&self.fast_path.0);
        }
        match now {
            Some(now) if self.options.metrics => self.unlock_and_record(state, now),
            _ => drop(state),
        }
        if !effects.is_empty() {
            self.carry_out(&mut effects);
        }
        // It owns nothing by now, and this saves the checks of its destructor.
        mem::forget(effects);
        result
    }

    #[inline(never)]
    fn unlock_and_record(&self, mut state: MutexGuard<'_, State>, now: Instant) {
        let mut reports = Reports::new();
        state.report(now, &mut reports);
        drop(state);
        for (meters, report) in &reports {
            self.panics.contain(|| meters.record(report, now));
        }
    }

    /// Like `update`, for a change in which the caller asks for slots.
    #[inline]
    pub(crate) fn update_for<R>(
        self: &Arc<Self>,
        location: &'static Location<'static>,
        change: impl FnOnce(&mut State, &mut Effects) -> R,
    ) -> R {
        // Dropping its span calls the subscriber, so a caller that is not used comes back out.
        let mut caller = self.options.track_holders.then(|| caller_at(location));
        self.update(|state, effects| {
            if self.options.track_holders {
                state.limiter.set_caller(caller.take());
            }
            let result = change(state, effects);
            if self.options.track_holders {
                caller = state.limiter.set_caller(None);
            }
            result
        })
    }

    /// An effect may call `update` again, so the lock must not be held.
    fn carry_out(self: &Arc<Self>, effects: &mut Effects) {
        effects.drain(|effect| {
            if effect.schedules_a_task() {
                workers::note_wake();
            }
            self.panics.contain(|| match effect {
                Effect::WakeWorker(waker) | Effect::WakeReceiver(waker) => waker.wake(),
                Effect::ClearLifoSlot => clear_lifo_slot(),
                Effect::Notify(notify) => notify.notify_one(),
                Effect::Fire(signal) => signal.fire(|wake| _ = self.panics.contain(wake)),
                Effect::SpawnWorker(runtime, id) => workers::spawn_worker(self, &runtime, id),
                Effect::SpawnReaper(reaper) => {
                    let (runtime, set, expiry, stop) = *reaper;
                    workers::spawn_reaper(self, &runtime, set, expiry, stop);
                }
                Effect::SpawnWatchdog(watchdog) => self.spawn_watchdog(&watchdog.0, watchdog.1),
                Effect::SpawnBlocking(job) => workers::spawn_blocking(self, &job.0, job.1),
                Effect::Cancel(job) => self.cancel_here(job),
                Effect::DropWaker(waker) => drop(waker),
                Effect::Drop(value) => drop(value),
                Effect::DropRuntime(runtime) => drop(runtime),
            });
        });
    }

    fn spawn_watchdog(self: &Arc<Self>, runtime: &Runtime, stop: Signal) {
        let age = self.options.warn_if_held.unwrap_or(Duration::MAX);
        let (for_check, for_end, id) = (self.clone(), self.clone(), runtime.id());
        let check = move || for_check.update(|state, _| state.limiter.find_overdue(age));
        let ended = move |failed: bool| {
            for_end
                .update(|state, _| state.watchdog.iter_mut().for_each(|it| it.ended(id, failed)));
        };
        let task = watch_holders(self.options.name.clone(), stop, check, ended);
        runtime.spawn_named("watchdog", self.name(), task);
    }

    /// The meters of the root, or of a subpool with this name, if the pool has metrics.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn meters(&self, subpool: Option<&str>) -> Option<Meters> {
        #[cfg(feature = "metrics")]
        return self.options.metrics.then(|| Meters::new(self.name(), subpool));
        #[cfg(not(feature = "metrics"))]
        None
    }

    #[inline]
    pub(crate) fn log_slot_taken(&self) {
        self.trace(|| tracing::trace!(pool = self.name(), "slot taken"));
    }

    #[inline]
    pub(crate) fn log_slot_freed(&self, outcome: Option<Outcome>) {
        let outcome = outcome.map(tracing::field::debug);
        self.trace(|| tracing::trace!(pool = self.name(), outcome, "slot freed"));
    }

    /// The macro checks the level too, but only after a call that every slot would pay for.
    #[inline]
    fn trace(&self, log: impl FnOnce()) {
        if LevelFilter::current() == LevelFilter::TRACE {
            self.panics.contain(log);
        }
    }

    /// The span for a job that is submitted now.
    #[inline]
    pub(crate) fn span_for_job(&self) -> Option<InheritedSpan> {
        self.options.propagate_span.then(InheritedSpan::current).flatten()
    }

    #[inline(always)]
    pub(crate) fn job<F, C>(&self, future: F) -> Job
    where
        F: Future<Output: Send> + Send + 'static,
        C: Classify<F::Output>,
    {
        Job::new::<F, C>(future, self.span_for_job(), &self.free_list)
    }

    /// Tries to have a job accepted for the caller's runtime: once, or twice if that has no worker.
    #[inline]
    pub(crate) fn with_destination<R>(
        self: &Arc<Self>,
        mut attempt: impl FnMut(&Destination) -> Result<R, Denied>,
    ) -> Result<R, SubmitError> {
        let current = if self.options.pinned { None } else { Runtime::current() };
        let runtime = current.or_else(|| self.options.home.clone());
        let mut destination = Destination { runtime, probed: false, worker: None };
        loop {
            match attempt(&destination) {
                Ok(accepted) => return Ok(accepted),
                Err(Denied::Refused(reason)) => return Err(reason),
                Err(Denied::NoWorker) => self.probe(&mut destination),
            }
        }
    }

    /// Spawns a worker, which is the only way to learn whether a runtime is alive: one that has shut
    /// down drops the worker inside the call.
    #[cold]
    fn probe(self: &Arc<Self>, destination: &mut Destination) {
        let Some(runtime) = &destination.runtime else { return };
        let (set, worker) = self.update(|state, effects| {
            let set = state.workers.find_or_add_set(runtime);
            (set, state.workers.expect_job(set, effects))
        });
        let shut_down = self.update(|state, effects| {
            let shut_down = state.workers.is_shut_down(set);
            state.workers.stop_expecting_job(set);
            state.workers.review(set, effects);
            shut_down
        });
        (destination.probed, destination.worker) = (true, worker);
        destination.runtime.take_if(|_| shut_down);
    }

    /// Frees slots that a caller held itself.
    #[inline]
    pub(crate) fn release(self: &Arc<Self>, ticket: Ticket, outcome: Outcome) {
        self.log_slot_freed(Some(outcome));
        if outcome != Outcome::Completed || !self.fast_path.0.release(ticket) {
            self.release_under_lock(ticket, outcome);
        }
    }

    #[inline(never)]
    fn release_under_lock(self: &Arc<Self>, ticket: Ticket, outcome: Outcome) {
        self.update(|state, _| state.limiter.release(ticket, outcome));
    }

    /// Takes a slot on the fast path. `None` means that the limiter has to be asked.
    #[inline]
    pub(crate) fn acquire_on_fast_path(&self, request: Request) -> Option<Ticket> {
        request.is_one_root_slot().then(|| self.fast_path.0.acquire())?
    }

    /// For a caller that can neither wait nor queue: refuses it if the fast path shows a full pool.
    #[inline]
    pub(crate) fn refuses_on_fast_path(&self, request: Request) -> bool {
        request.level == ROOT && self.fast_path.0.refuse_if_full()
    }

    /// Passes on what the holder of `ticket` has learnt of the backend.
    pub(crate) fn report(self: &Arc<Self>, ticket: Ticket, feedback: Feedback) {
        if self.options.is_adaptive {
            self.update(|state, _| state.limiter.report(ticket, feedback));
        }
    }

    pub(crate) fn stats(self: &Arc<Self>, level: LevelId) -> Stats {
        let mut stats = self.update(|state, _| state.stats(level));
        stats.rejected += if level == ROOT { self.fast_path.0.refused() } else { 0 };
        stats
    }

    #[cold]
    fn cancel_here(self: &Arc<Self>, mut job: Job) {
        let outcome = job.cancel(&self.panics);
        self.finish((job, outcome), |_| None, |_, _, _| {});
    }

    /// Finishes a job. Under the same lock, `then` gets the next job of the set that `takes_from`
    /// names, if the slots that were freed go to one.
    #[inline]
    fn finish<R>(
        self: &Arc<Self>,
        (job, outcome): (Job, Outcome),
        takes_from: impl Fn(&Workers) -> Option<SetId>,
        mut then: impl FnMut(&mut State, Option<Job>, &mut Effects) -> R,
    ) -> R {
        let header = *job.header();
        if header.has_slots {
            self.log_slot_freed(Some(outcome));
        }
        // The job is kept only if someone may want its result.
        let mut awaited = None;
        match header.completion {
            Some(_) => awaited = Some(job),
            None => job.discard(&self.panics, &self.free_list),
        }
        loop {
            let result = self.update(|state, effects| {
                if awaited.is_some() && state.is_detached(&header) {
                    return None;
                }
                let takes_from = takes_from(&state.workers);
                let next = state.finish(&header, outcome, awaited.take(), takes_from, effects);
                Some(then(state, next, effects))
            });
            if let Some(result) = result {
                return result;
            }
            // Nobody wants the result, and it has to be dropped before the slots are free.
            awaited.take().into_iter().for_each(|job| job.discard(&self.panics, &self.free_list));
        }
    }
}

fn caller_at(location: &'static Location<'static>) -> Caller {
    Caller { location, span: current_span().map(Arc::new) }
}

impl Supervisor for Scheduler {
    fn name(&self) -> Option<&str> {
        self.options.name.as_deref()
    }

    #[inline]
    fn poll_job(self: &Arc<Self>, job: &mut Job, cx: &mut Context<'_>) -> Poll<Outcome> {
        let header = job.header_mut();
        if mem::take(&mut header.needs_log) {
            self.log_slot_taken();
        }
        let may_be_aborted = header.epoch != self.abort_epoch.load(Acquire);
        if header.cancelled || (may_be_aborted && self.read(|state| state.is_aborted(header))) {
            return Poll::Ready(job.cancel(&self.panics));
        }
        let mut ticket = header.ticket;
        let poll = holder::hold(self, &mut ticket, || job.poll(cx, &self.panics));
        job.header_mut().ticket = ticket;
        poll
    }

    #[inline]
    fn next_job(
        self: &Arc<Self>,
        worker: WorkerId,
        ended: Option<(Job, Outcome)>,
        turn: &mut Turn,
        waker: &Waker,
    ) -> Next {
        let mut next = |state: &mut State, granted, effects: &mut Effects| {
            state.next_for(worker, granted, turn, waker, effects)
        };
        let Some(ended) = ended else {
            return self.update(|state, effects| next(state, None, effects));
        };
        let set = ended.0.header().set;
        self.finish(ended, |workers| set.filter(|&set| workers.run_queue_is_empty(set)), next)
    }

    #[inline]
    fn restore_cover(self: &Arc<Self>, set: SetId) {
        self.update(|state, effects| state.workers.restore_cover(set, effects));
    }

    fn worker_dropped(self: &Arc<Self>, worker: WorkerId, job: Option<Job>) {
        // Closed to new jobs first, so that none is granted the slots that this one frees.
        self.update(|state, effects| state.lose_runtime(worker, effects));
        job.into_iter().for_each(|job| self.cancel_here(job));
        self.update(|state, effects| _ = state.workers.exit(worker, effects));
    }

    fn reap(self: &Arc<Self>, set: SetId) -> bool {
        let (expired, any_left) = self.update(|state, effects| state.workers.reap(set, effects));
        if expired > 0 {
            self.free_list.clear();
            let pool = self.name();
            self.panics.contain(|| tracing::debug!(pool, workers = expired, "expired"));
        }
        any_left
    }

    fn reaper_ended(self: &Arc<Self>, set: SetId, failed: bool) {
        self.update(|state, effects| state.workers.reaper_ended(set, failed, effects));
    }

    fn next_blocking_job(
        self: &Arc<Self>,
        ended: (Job, Outcome),
        runtime: Option<&Runtime>,
    ) -> Option<Job> {
        let takes_from = |workers: &Workers| workers.set_of(runtime?);
        self.finish(ended, takes_from, |state, next, effects| {
            // It may have been the last job that the set's worker stayed for.
            let set = next.as_ref().and_then(|job| job.header().set);
            set.into_iter().for_each(|set| state.workers.review(set, effects));
            next
        })
    }

    /// A worker drops the job. Doing that here would free its slots for the next blocking job, which
    /// would fail in the same way, one call deeper.
    fn blocking_job_dropped(self: &Arc<Self>, runtime: &Runtime, mut job: Job) {
        self.update(|state, effects| {
            let header = job.header_mut();
            (header.set, header.cancelled) = (Some(state.workers.find_or_add_set(runtime)), true);
            state.workers.start(job, effects);
        });
    }
}
