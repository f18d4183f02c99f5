//! What a worker does next, decided each time it comes to the roster.

use std::mem;
use std::task::Waker;

use super::roster::{Duty, JobId, Roster, Seat, SeatId};
use super::solo::SAMPLE;
use crate::engine::Engine;
use crate::engine::errand::{Errand, Errands};
use crate::job::{Job, Kind};

/// A task that a job wakes waits in the LIFO slot through the worker's next job. So workers only
/// go straight from one job to the next once this many in a row have been quick.
const TRUSTED_STREAK: u64 = 32;
/// From then on, this many jobs start between two that are timed by themselves.
const TIMED_EVERY: u64 = 32;

/// A worker's side of its visits during one poll.
#[derive(Default)]
pub(in crate::engine) struct Visit {
    /// Left by its last job, or by its last round of settling.
    pub(in crate::engine) errand: Errand,
    /// Those it takes over from the roster.
    pub(in crate::engine) taken: Errands,
    /// It has to give up its thread before it starts a job.
    pub(in crate::engine) must_yield: bool,
    /// It has just settled the ledger, and woken a waiter if this is `Some(true)`.
    pub(in crate::engine) settled: Option<bool>,
    /// Its jobs have kept the thread for long.
    pub(in crate::engine) slow: bool,
    /// It has left work uncovered, and must call for standbys if its job suspends.
    pub(in crate::engine) left_work: bool,
    /// It has ended the job it had when this poll began, and started no other.
    pub(in crate::engine) resumed: bool,
    /// The crew should try working solo.
    pub(in crate::engine) post_lookout: bool,
    /// It has woken a task that should take over its thread, and is going idle.
    pub(in crate::engine) hands_over: bool,
    /// The job it starts should be timed.
    pub(in crate::engine) timed: bool,
}

pub(in crate::engine) enum Next {
    Run(Job),
    /// Send this job, which has this seat, to a blocking thread, and visit again.
    Offload(Job, SeatId),
    /// Settle the ledger, and visit again.
    Settle,
    /// Call for standbys, and yield.
    Relay,
    /// Go to the back of the runtime's queue, as a standby.
    Yield,
    Idle,
    IdleAndStartReaper,
    Leave,
}

impl Roster {
    /// The short way for a worker that has ended a job, when it can simply take the next.
    #[inline]
    pub(in crate::engine) fn follow_on(&mut self, seat: SeatId, visit: &mut Visit) -> Option<Job> {
        self.ended += 1;
        if visit.slow {
            self.last_slow = self.ended;
        }
        if self.ended % SAMPLE == 0 && !self.single_threaded {
            visit.post_lookout |= self.solo.sample(self.ended);
            // The called worker may be shut in, and the lookout only sees the rate.
            visit.must_yield |= self.called > 0 && !self.errands.is_empty();
        }
        visit.must_yield |= !self.is_trusted() || visit.post_lookout;
        self.errands.adopt(&mut visit.errand);

        let is_last =
            self.jobs.len() == 1 && self.errands.is_empty() && visit.errand.wake.is_none();
        if visit.must_yield
            || !(self.is_covered() || self.is_solo || is_last)
            || !self.sweeps.is_empty()
            || self.jobs.front()?.label().kind == Kind::Blocking
        {
            return None;
        }
        if let Some(waker) = visit.errand.wake.take() {
            self.errands.wakes.push(waker);
        }
        self.fan_out = 0;
        self.start(seat, visit)
    }

    #[inline(always)]
    fn start(&mut self, seat: SeatId, visit: &mut Visit) -> Option<Job> {
        let job = self.jobs.pop_front()?;
        let seat = &mut self.seats[seat];
        (seat.duty, seat.job) = (Duty::Busy, JobId::of(&job));
        visit.resumed = false;
        visit.left_work = !self.is_covered() && (!self.jobs.is_empty() || !self.errands.is_empty());
        visit.timed = !self.is_trusted() || self.ended % TIMED_EVERY == 0;
        Some(job)
    }

    /// Whether the crew is solo by choice.
    #[inline]
    fn has_lookout(&self) -> bool {
        self.is_solo && !self.single_threaded
    }

    #[inline]
    fn is_trusted(&self) -> bool {
        self.ended - self.last_slow >= TRUSTED_STREAK
    }

    /// The long way, for a worker that has just been polled or could not follow on.
    #[inline]
    pub(in crate::engine) fn visit(
        &mut self,
        seat: SeatId,
        waker: &Waker,
        visit: &mut Visit,
        engine: &Engine,
    ) -> Next {
        let own = &mut self.seats[seat];
        own.waker.get_or_insert_with(|| waker.clone());
        let from_job = own.duty == Duty::Busy;
        match own.duty {
            Duty::Busy | Duty::Blocking => {}
            Duty::Called => {
                self.called -= 1;
                self.last_call.take_if(|(called, _)| *called == seat);
            }
            Duty::Standby => self.standbys -= 1,
            // A stale wake, or the first poll of a worker that was hired ahead of need.
            Duty::Idle => return self.stay_idle(seat, engine),
            Duty::Dismissed => return Next::Leave,
        }
        self.errands.adopt(&mut visit.errand);
        let settled = visit.settled.take();
        if settled.is_some() && self.errands.frees.capacity() == 0 {
            // Empty now, and saves the next job an allocation.
            mem::swap(&mut self.errands.frees, &mut visit.taken.frees);
        }
        self.expects_jobs |= settled == Some(true) && self.fed_by_task;

        // A standby settles for all the jobs that end before it comes.
        if self.errands.settle && settled.is_none() && !(from_job && self.is_covered()) {
            self.errands.settle = false;
            mem::swap(&mut self.errands.frees, &mut visit.taken.frees);
            self.make_standby(seat);
            return Next::Settle;
        }
        if !self.errands.wakes.is_empty() {
            mem::swap(&mut self.errands.wakes, &mut visit.taken.wakes);
        }
        let wakes_someone = visit.errand.wake.is_some() || !visit.taken.wakes.is_empty();

        let Some(job) = self.jobs.front() else {
            if self.comes_back(from_job, settled == Some(true), visit.resumed) {
                self.make_standby(seat);
                return Next::Yield;
            }
            self.expects_jobs = false;
            visit.hands_over = self.has_lookout() && (wakes_someone || settled == Some(true));
            return self.go_idle(seat, engine);
        };
        if visit.must_yield || wakes_someone || (self.errands.settle && !self.is_covered()) {
            self.make_standby(seat);
            return Next::Yield;
        }
        if job.label().kind == Kind::Blocking {
            return self.offload(seat);
        }
        // The job may compute or block, and others wait behind it. Whoever this worker calls runs
        // next on its thread, while the worker itself can be stolen.
        let uncovered = self.jobs.len() > 1 && !self.is_covered() && !self.is_solo;
        if uncovered && (from_job || self.can_call(engine)) {
            self.make_standby(seat);
            return Next::Relay;
        }
        self.start(seat, visit).map_or(Next::Yield, Next::Run)
    }

    /// Whether a worker that finds no job stays on its way, rather than going idle.
    #[inline]
    fn comes_back(&self, from_job: bool, woke_waiter: bool, resumed: bool) -> bool {
        // It would be stolen, and run beside the submitter. That waiter's first job will call it
        // back, and failing that the lookout does.
        if self.has_lookout() && !resumed {
            return self.errands.settle && !woke_waiter;
        }
        // Coming back once for jobs that are on their way is cheaper than being called for them.
        self.errands.settle || (self.expects_jobs && (from_job || woke_waiter))
    }

    fn offload(&mut self, seat: SeatId) -> Next {
        self.make_standby(seat);
        let job = self.jobs.pop_front().expect("a job waits");
        let seat =
            self.seats.insert(Seat { duty: Duty::Blocking, waker: None, job: JobId::of(&job) });
        Next::Offload(job, seat)
    }
}
