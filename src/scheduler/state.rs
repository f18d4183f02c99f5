//! Everything under the pool's lock, and a job's way through it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::task::Waker;

use tokio::time::Instant;

use super::completion::{Collected, Completion, CompletionId, Interest};
use super::observers::{Measured, Reports, Watchdog};
use super::suspensions::{Call, Phase, Suspensions};
use crate::effect::{Effect, Effects};
use crate::job::{Header, Job};
use crate::limiter::{Event, LevelId, Limiter, ROOT, Request, Ticket, Verdict};
use crate::shim::{AtomicBool, AtomicU64, Runtime};
use crate::stats::Outcome;
use crate::telemetry::Meters;
use crate::util::{Arena, Key, Signal};
use crate::workers::{Next, SetId, Turn, WorkerId, Workers};
use crate::{Stats, SubmitError};

/// A caller that the limiter lets in.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    pub(crate) request: Request,
    /// Its entry, if it had to wait.
    pub(crate) waiter: Option<Key>,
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
    pub(super) fn settle(&mut self, effects: &mut Effects) {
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

    /// What there is to record, once the state has settled.
    pub(super) fn reports(&mut self, now: Instant) -> Reports {
        if self.measured.is_empty() {
            return Reports::new();
        }
        let mut root = self.stats(ROOT);
        // Its workers and the handles of its jobs can outlast it, but nobody can use its slots.
        root.capacity = if self.abandoned { 0 } else { root.capacity };
        self.measured.report(&mut self.limiter, root, now)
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
                    job.header_mut().unlogged = true;
                    self.grant(&mut job);
                    if taken.is_none() && taker == Some(Taker { set, blocking }) {
                        taken = Some(job);
                    } else {
                        self.workers.start(job, effects);
                    }
                }
                Event::Notify(notify) => effects.push(Effect::Notify(notify)),
                rare => self.act_on(rare, effects),
            }
        }
        taken
    }

    #[inline(never)]
    fn act_on(&mut self, event: Event<Job>, effects: &mut Effects) {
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
            Event::DropAnchor(anchor) => effects.push(Effect::DropAnchor(anchor)),
            Event::Returned(holder) => {
                self.suspensions.wake_finishing(holder, effects);
                self.suspensions.wake_pending(holder, effects);
            }
            Event::StreamEmptied { tag } => self.completions[tag].stop_batching(effects),
            Event::StreamRefused { tag, abort } => {
                self.completions[tag].refuse(effects);
                if abort {
                    self.abort_jobs_of(tag, effects);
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

    /// A job has its slots. A blocking one can't be dropped at will from now on, so nobody waits
    /// for that.
    #[inline]
    fn grant(&mut self, job: &mut Job) {
        job.header_mut().has_slots = true;
        if job.header().blocking {
            self.limiter.remove_job(job.header().ticket, job.header().epoch);
        }
    }

    // Accepting jobs.

    /// Where a job goes. Unless that is an error, a job must be accepted next.
    #[inline]
    pub(crate) fn place(&mut self, destination: &Destination) -> Result<Placement, Denied> {
        let Destination { runtime, probed, worker } = destination;
        let runtime = runtime.as_ref().ok_or(SubmitError::NoRuntime)?;
        let set = match self.workers.set_of(runtime) {
            Some(set) if self.workers.is_shut_down(set) => Err(SubmitError::NoRuntime)?,
            Some(set) if self.workers.has_workers(set) => set,
            _ if *probed => self.workers.find_or_add_set(runtime),
            _ => return Err(Denied::NoWorker),
        };
        Ok(Placement { set, worker: *worker })
    }

    /// Takes the slots of a caller that has been admitted with them.
    #[inline]
    pub(crate) fn acquire(&mut self, caller: Admitted) -> Ticket {
        match caller.waiter {
            Some(key) => self.limiter.acquire_waiter(key),
            None => self.limiter.acquire(caller.request),
        }
    }

    /// Starts or queues the job of a caller that has been admitted.
    #[inline]
    pub(crate) fn accept(
        &mut self,
        caller: Admitted,
        mut job: Job,
        place: Placement,
        effects: &mut Effects,
    ) {
        if caller.has_slot {
            let ticket = self.acquire(caller);
            job.header_mut().unlogged = true;
            return self.start(ticket, caller.request.level, job, place, effects);
        }
        self.register(&mut job, caller.request.level, place);
        self.workers.expect_job(place.set, effects);
        let completion = job.header().completion;
        let id = match caller.waiter {
            Some(key) => self.limiter.enqueue_waiter(key, job),
            None => self.limiter.enqueue(caller.request, job),
        };
        if let Some(completion) = completion {
            let queued = &mut self.completions[completion].queued;
            if queued.len() == queued.capacity() {
                queued.retain(|&id| self.limiter.queued(id).is_some());
                // Room for as many again, so that the scan is paid for by the jobs in between.
                queued.reserve(queued.len());
            }
            queued.push(id);
        }
    }

    /// Starts a job in slots that its caller holds.
    #[inline]
    pub(crate) fn start(
        &mut self,
        ticket: Ticket,
        level: LevelId,
        mut job: Job,
        place: Placement,
        effects: &mut Effects,
    ) {
        job.header_mut().ticket = ticket;
        self.register(&mut job, level, place);
        self.grant(&mut job);
        match place.worker {
            Some(worker) => self.workers.start_on(worker, job, effects),
            None => self.workers.start(job, effects),
        }
    }

    /// Starts the job of a stream, or queues it behind the stream's other jobs.
    #[inline]
    pub(crate) fn accept_streamed(
        &mut self,
        request: Request,
        mut job: Job,
        place: Placement,
        effects: &mut Effects,
    ) {
        let id = job.header().completion.expect("a stream has a completion");
        // The stream's own place in line, if it has one, keeps this job from passing the others.
        if self.limiter.check(request, false) == Verdict::Acquire {
            let ticket = self.limiter.acquire(request);
            job.header_mut().unlogged = true;
            self.start(ticket, request.level, job, place, effects);
        } else {
            self.register(&mut job, request.level, place);
            self.workers.expect_job(place.set, effects);
            let stream = self.stream_of(id, request);
            self.limiter.enqueue_streamed(stream, job);
        }
        // A job has failed since this one was pulled.
        if self.completions[id].has_failed {
            self.abort_jobs_of(id, effects);
        }
    }

    #[inline]
    fn stream_of(&mut self, id: CompletionId, request: Request) -> Key {
        *self.completions[id].stream.get_or_insert_with(|| self.limiter.open_stream(request, id))
    }

    #[inline]
    fn register(&mut self, job: &mut Job, level: LevelId, place: Placement) {
        let header = job.header_mut();
        (header.epoch, header.set) = (self.abort_epoch, Some(place.set));
        self.limiter.add_job(level);
        // A needless write would take the cache line from the other threads.
        if self.wants_fast_path {
            self.wants_fast_path = false;
        }
        if let Some(completion) = header.completion {
            self.completions[completion].unfinished += 1;
        }
    }

    // Ending jobs.

    /// Whether a job had a receiver, which is gone.
    #[inline]
    pub(super) fn is_detached(&self, header: &Header) -> bool {
        header.completion.is_some_and(|id| self.completions[id].detached)
    }

    /// Frees the slots of a job that has ended, and delivers it if it is `awaited`. If the slots go
    /// to a job of the same kind for the set `takes_from`, that job is returned and not started.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        header: &Header,
        outcome: Outcome,
        awaited: Option<Job>,
        takes_from: Option<SetId>,
        effects: &mut Effects,
    ) -> Option<Job> {
        if !header.blocking {
            self.limiter.remove_job(header.ticket, header.epoch);
        }
        self.limiter.release(header.ticket, outcome);
        if let Some(id) = header.completion {
            self.deliver(id, header, awaited, effects);
        }
        let blocking = header.blocking && !header.cancelled;
        self.dispatch(takes_from.map(|set| Taker { set: Some(set), blocking }), effects)
    }

    fn deliver(
        &mut self,
        id: CompletionId,
        header: &Header,
        job: Option<Job>,
        effects: &mut Effects,
    ) {
        let completion = &mut self.completions[id];
        if let Some(worker) = header.worker {
            completion.workers.remove(worker, |worker| self.workers.links(worker));
        }
        // A closure that got no thread is cancelled too, but not in the queue.
        completion.cancelled -= usize::from(header.cancelled && !header.blocking);
        let Some(job) = job else {
            completion.unfinished -= 1;
            return self.forget_if_done(id);
        };
        let aborts_the_rest = header.failed
            && completion.fails_fast
            && !mem::replace(&mut completion.has_failed, true);
        if let (true, Some(stream)) = (completion.deliver(job, effects), completion.stream) {
            self.limiter.unblock(stream);
        }
        if aborts_the_rest {
            self.abort_jobs_of(id, effects);
        }
    }

    /// What a worker without a job does next. `granted` is a job that is due to it.
    #[inline]
    pub(super) fn next_for(
        &mut self,
        worker: WorkerId,
        granted: Option<Job>,
        turn: &mut Turn,
        waker: &Waker,
        effects: &mut Effects,
    ) -> Next {
        let next = self.workers.next(worker, granted, turn, waker, effects);
        // An abort has to find the worker.
        if let Next::Run(job) = &next {
            self.limiter.set_worker(job.header().ticket, worker);
            if let Some(id) = job.header().completion {
                self.completions[id].workers.push_back(worker, |worker| self.workers.links(worker));
            }
        }
        next
    }

    /// The runtime of `worker` is shutting down, and takes its jobs with it.
    pub(super) fn lose_runtime(&mut self, worker: WorkerId, effects: &mut Effects) {
        if let Some(set) = self.workers.shut_down(worker, effects) {
            self.limiter.cancel_within(ROOT, |job| job.header().set == Some(set));
        }
    }

    // Aborts.

    fn next_abort_epoch(&mut self) -> u64 {
        self.abort_epoch += 1;
        self.published_epoch.store(self.abort_epoch, Release);
        self.abort_epoch
    }

    /// Aborts the jobs that have been accepted so far at `level` and below.
    pub(crate) fn abort_level(&mut self, level: LevelId, effects: &mut Effects) {
        let epoch = self.next_abort_epoch();
        self.limiter.abort(level, epoch);
        match level {
            ROOT => self.workers.wake_busy(self.workers.all(), effects),
            _ => self.workers.wake_busy(self.limiter.workers_within(level), effects),
        }
    }

    /// Aborts the jobs that have been accepted so far for one completion.
    pub(crate) fn abort_jobs_of(&mut self, id: CompletionId, effects: &mut Effects) {
        if self.completions[id].unfinished == 0 {
            return;
        }
        let epoch = self.next_abort_epoch();
        let completion = &mut self.completions[id];
        completion.aborted_at = epoch;
        let queued = completion.queued.drain(..).filter_map(|id| self.limiter.queued(id));
        for key in queued.chain(completion.stream).collect::<Vec<_>>() {
            self.limiter.cancel(key, |_| true);
        }
        self.workers.wake_busy(completion.workers.iter(|id| self.workers.links(id)), effects);
    }

    /// Whether an abort has reached a job. If none has, the job need not ask again until the next.
    pub(super) fn is_aborted(&self, header: &mut Header) -> bool {
        let aborted = self.limiter.is_aborted(header.ticket, header.epoch)
            || header.completion.is_some_and(|id| header.epoch < self.completions[id].aborted_at);
        if !aborted {
            header.epoch = self.abort_epoch;
        }
        aborted
    }

    // Completions.

    #[inline]
    pub(crate) fn open_completion(&mut self, fails_fast: bool) -> CompletionId {
        let mut completion = Completion::default();
        completion.fails_fast = fails_fast;
        self.completions.insert(completion)
    }

    /// Fetches the jobs that have ended. If there are none, it registers `receiver`, and returns false.
    #[inline]
    pub(crate) fn collect(
        &mut self,
        id: CompletionId,
        empty: &mut Collected,
        receiver: Option<(&Waker, Interest)>,
        effects: &mut Effects,
    ) -> bool {
        let completion = &mut self.completions[id];
        let any = completion.collect(empty);
        if let (false, Some((waker, interest))) = (any, receiver) {
            completion.register(waker, interest, effects);
            if !completion.stream.is_some_and(|stream| self.limiter.has_queued(stream)) {
                completion.stop_batching(effects);
            }
        }
        any
    }

    pub(crate) fn watch_completion(&mut self, id: CompletionId) -> Arc<AtomicBool> {
        self.completions[id].watch()
    }

    pub(crate) fn is_complete(&self, id: CompletionId) -> bool {
        self.completions[id].unfinished == 0
    }

    /// The work of `holder` waits for the results of a stream.
    pub(crate) fn block_on_stream(
        &mut self,
        holder: &mut Ticket,
        id: CompletionId,
        request: Request,
        block: impl FnOnce(&mut Limiter<Job>, &mut Ticket, Key),
    ) {
        if !self.completions[id].has_jobs_to_drop() {
            let stream = self.stream_of(id, request);
            block(&mut self.limiter, holder, stream);
        }
    }

    /// The receiver has gone. Jobs that have not ended go on, and their results are dropped.
    #[inline]
    pub(crate) fn close_completion(
        &mut self,
        id: CompletionId,
        empty: &mut Collected,
        effects: &mut Effects,
    ) {
        let completion = &mut self.completions[id];
        completion.detach(empty, effects);
        if let Some(stream) = completion.stream.take() {
            self.limiter.close_stream(stream);
        }
        self.forget_if_done(id);
    }

    #[inline]
    fn forget_if_done(&mut self, id: CompletionId) {
        if self.is_complete(id) {
            self.completions.remove(id);
        }
    }

    // `without_slot`.

    /// Names a new call by the holder of `ticket`.
    pub(crate) fn open_suspension(&mut self, ticket: &mut Ticket) -> Call {
        (self.limiter.entry_of(ticket), self.suspensions.next_number())
    }

    /// The call's future is pending.
    pub(crate) fn suspend(&mut self, call: Call, waker: &Waker, effects: &mut Effects) {
        self.suspensions.set(call, Some((Phase::Pending, waker)), effects);
        if !self.suspensions.must_keep_slots(call) {
            self.limiter.give_up_slots(call.0);
        }
    }

    /// The call's future has ended. Returns whether the holder has its slots, and the call is over.
    pub(crate) fn resume(&mut self, call: &mut Call, waker: &Waker, effects: &mut Effects) -> bool {
        self.suspensions.set(*call, None, effects);
        self.limiter.ask_for_slots_back(call.0);
        self.dispatch(None, effects);
        let waits = self.limiter.is_released(call.0);
        if waits {
            call.1 = self.suspensions.next_number();
            self.suspensions.set(*call, Some((Phase::Finishing, waker)), effects);
        } else {
            self.suspensions.wake_pending(call.0, effects);
        }
        !waits
    }

    /// The call has been dropped before its end.
    pub(crate) fn drop_suspension(&mut self, call: Call, effects: &mut Effects) {
        self.suspensions.set(call, None, effects);
        self.limiter.take_slots_back(call.0);
        self.suspensions.wake_pending(call.0, effects);
    }

    // The pool as a whole.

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
            self.measured.note_refusal(&self.limiter, level, reason);
        }
    }

    /// Comes before a change, which must find nothing left to give out.
    #[inline(never)]
    pub(super) fn expire_leases(&mut self, now: tokio::time::Instant, effects: &mut Effects) {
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
