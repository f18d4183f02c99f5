//! What a worker does next, decided each time it comes to the roster.

use std::mem;
use std::task::Waker;

use super::roster::{Duty, Roster, Seat, SeatId};
use crate::engine::Engine;
use crate::job::{Job, Kind};

/// A task that a job wakes waits in the LIFO slot through the worker's next job. So workers only
/// go straight from one job to the next once this many in a row have been quick.
const TRUSTED_STREAK: u64 = 32;
/// From then on, this many jobs start between two that are timed by themselves.
const TIMED_EVERY: u64 = 32;

/// A worker's side of its visits during one poll.
#[derive(Default)]
pub(in crate::engine) struct Visit {
    /// Its last job has left the ledger to be settled, or its last round of settling has.
    pub(in crate::engine) settle: bool,
    /// The receiver of its last job's result, unless the roster takes that errand over.
    pub(in crate::engine) wake: Option<Waker>,
    /// Receivers that it takes over from the roster.
    pub(in crate::engine) wakes: Vec<Waker>,
    /// It has to give up its thread before it starts a job.
    pub(in crate::engine) must_yield: bool,
    /// It has just settled the ledger, and woken a waiter if this is `Some(true)`.
    pub(in crate::engine) settled: Option<bool>,
    /// Its jobs have kept the thread for long.
    pub(in crate::engine) slow: bool,
    /// It has left work uncovered, and must call for standbys if its job suspends.
    pub(in crate::engine) left_work: bool,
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
    ///
    /// Errands wake tasks, after which the worker would have to yield. Putting them off lets it go
    /// on, and lets one wake cover many jobs.
    #[inline]
    pub(in crate::engine) fn follow_on(&mut self, seat: SeatId, visit: &mut Visit) -> Option<Job> {
        self.quick_streak = if visit.slow { 0 } else { self.quick_streak + 1 };
        visit.must_yield |= self.quick_streak < TRUSTED_STREAK;
        self.owes_settle |= mem::take(&mut visit.settle);
        let is_last = self.jobs.len() == 1 && !self.has_errands() && visit.wake.is_none();
        if visit.must_yield
            || !(self.is_covered() || self.single_threaded || is_last)
            || !self.sweeps.is_empty()
            || self.jobs.front()?.label().kind == Kind::Blocking
        {
            return None;
        }
        if let Some(waker) = visit.wake.take() {
            self.owed_wakes.push(waker);
        }
        self.fan_out = 0;
        self.start(seat, visit)
    }

    #[inline]
    fn start(&mut self, seat: SeatId, visit: &mut Visit) -> Option<Job> {
        let job = self.jobs.pop_front()?;
        let seat = &mut self.seats[seat];
        (seat.duty, seat.job) = (Duty::Busy, (job.ticket().serial(), job.label().stamp));
        visit.left_work = !self.is_covered() && (!self.jobs.is_empty() || self.has_errands());
        visit.timed = self.quick_streak < TRUSTED_STREAK || self.quick_streak % TIMED_EVERY == 0;
        Some(job)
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
            Duty::Called => _ = self.last_call.take_if(|(called, _)| *called == seat),
            Duty::Standby => self.standbys -= 1,
            // A stale wake, or the first poll of a worker that was hired ahead of need.
            Duty::Idle => return self.stay_idle(seat, engine),
            Duty::Dismissed => return Next::Leave,
        }
        self.owes_settle |= mem::take(&mut visit.settle);
        let settled = visit.settled.take();
        self.expects_jobs |= settled == Some(true) && self.fed_by_task;

        // A standby settles for all the jobs that end before it comes.
        if self.owes_settle && settled.is_none() && !(from_job && self.is_covered()) {
            self.owes_settle = false;
            self.make_standby(seat);
            return Next::Settle;
        }
        if !self.owed_wakes.is_empty() {
            mem::swap(&mut self.owed_wakes, &mut visit.wakes);
        }
        let wakes_someone = visit.wake.is_some() || !visit.wakes.is_empty();

        let Some(job) = self.jobs.front() else {
            // Coming back once for jobs that are on their way is cheaper than being called for them.
            if self.owes_settle || (self.expects_jobs && (from_job || settled == Some(true))) {
                self.make_standby(seat);
                return Next::Yield;
            }
            self.expects_jobs = false;
            return self.go_idle(seat, engine);
        };
        if visit.must_yield || wakes_someone || (self.owes_settle && !self.is_covered()) {
            self.make_standby(seat);
            return Next::Yield;
        }
        if job.label().kind == Kind::Blocking {
            return self.offload(seat);
        }
        // The job may compute or block, and others wait behind it. Whoever this worker calls runs
        // next on its thread, while the worker itself can be stolen.
        let uncovered = self.jobs.len() > 1 && !self.is_covered() && !self.single_threaded;
        if uncovered && (from_job || self.can_call(engine)) {
            self.make_standby(seat);
            return Next::Relay;
        }
        self.start(seat, visit).map_or(Next::Yield, Next::Run)
    }

    fn offload(&mut self, seat: SeatId) -> Next {
        self.make_standby(seat);
        let job = self.jobs.pop_front().expect("a job waits");
        let about = (job.ticket().serial(), job.label().stamp);
        Next::Offload(
            job,
            self.seats.insert(Seat { duty: Duty::Blocking, waker: None, job: about }),
        )
    }
}
