//! Accepting a job, and finishing it.

use std::mem;
use std::task::Waker;

use super::{Admitted, Denied, Destination, Placement, State, Taker};
use crate::SubmitError;
use crate::effect::{Effect, Effects};
use crate::job::{Header, Job};
use crate::limiter::{LevelId, ROOT, Request, Ticket, Verdict};
use crate::scheduler::completion::CompletionId;
use crate::stats::Outcome;
use crate::util::Key;
use crate::workers::{Next, SetId, Turn, WorkerId};

impl State {
    // Accepting jobs.

    /// Where a job goes. If that is no error, a job must be accepted next, or a new set would leak.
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
            Some(waiter) => self.limiter.acquire_waiter(waiter),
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
            job.header_mut().needs_log = true;
            return self.start(ticket, caller.request.level, job, place, effects);
        }
        self.register(&mut job, caller.request.level, place);
        self.workers.expect_job(place.set, effects);
        let completion = job.header().completion;
        let id = match caller.waiter {
            Some(waiter) => self.limiter.enqueue_waiter(waiter, job, completion.is_some()),
            None => self.limiter.enqueue(caller.request, job, completion.is_some()),
        };
        if let Some((completion, id)) = completion.zip(id) {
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
        self.note_slots_granted(&mut job);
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
        // If the stream has jobs queued, its entry in the wait queue keeps this one from passing them.
        if self.limiter.check(request, false) == Verdict::Acquire {
            let ticket = self.limiter.acquire(request);
            job.header_mut().needs_log = true;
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
    pub(super) fn stream_of(&mut self, id: CompletionId, request: Request) -> Key {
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
    pub(in crate::scheduler) fn is_detached(&self, header: &Header) -> bool {
        header.completion.is_some_and(|id| self.completions[id].detached)
    }

    /// Frees the slots of a job that has ended, and delivers it if it is `awaited`. If the slots go
    /// to a job of the same kind for the set `takes_from`, that job is returned and not started.
    #[inline(always)]
    pub(in crate::scheduler) fn finish(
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
        // A blocking job that got no thread is cancelled too, but was never counted here.
        completion.cancelled -= usize::from(header.cancelled && !header.blocking);
        let Some(job) = job else {
            completion.unfinished -= 1;
            return self.forget_if_done(id);
        };
        if let Some(cell) = &completion.cell {
            effects.extend(cell.fill(job).map(Effect::WakeReceiver));
            return self.completions.remove(id);
        }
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

    /// Like `Workers::next`, and notes which worker has the job, so that an abort can wake it.
    #[inline]
    pub(in crate::scheduler) fn next_for(
        &mut self,
        worker: WorkerId,
        granted: Option<Job>,
        turn: &mut Turn,
        waker: &Waker,
        effects: &mut Effects,
    ) -> Next {
        let next = self.workers.next(worker, granted, turn, waker, effects);
        if let Next::Run(job) = &next {
            self.limiter.set_worker(job.header().ticket, worker);
            if let Some(id) = job.header().completion {
                self.completions[id].workers.push_back(worker, |worker| self.workers.links(worker));
            }
        }
        next
    }

    /// The runtime of `worker` is shutting down, and takes its jobs with it.
    pub(in crate::scheduler) fn lose_runtime(&mut self, worker: WorkerId, effects: &mut Effects) {
        if let Some(set) = self.workers.shut_down(worker, effects) {
            self.limiter.cancel_within(ROOT, |job| job.header().set == Some(set));
        }
    }
}
