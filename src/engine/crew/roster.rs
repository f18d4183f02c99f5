//! Who is working, who is idle, who is on the way, and the work that waits for them.
//!
//! The rule that no work is stranded: while a job or an errand waits, a worker is coming for it.
//! A worker woken by a task lands in that thread's LIFO slot, where no other thread can get at it.
//! So a worker is only relied on for more than one job once it is a *standby*: known to be in a
//! queue that other threads steal from.

use std::collections::{HashMap, TryReserveError, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::idle::Reaper;
use super::solo::Solo;
use crate::admission::{Aborted, Ticket};
use crate::base::arena::{Arena, Key};
use crate::base::shim::{self, TaskId};
use crate::engine::Engine;
use crate::engine::errand::Errands;
use crate::job::Job;

pub(in crate::engine) type SeatId = Key;

/// Signals the end of an abort when the last seat that it reached lets go.
pub(in crate::engine) type Sweep = Arc<DropGuard>;

/// The most standbys that one worker calls at a time.
const WIDEST_FAN_OUT: u16 = 128;

/// What changes with every job comes first, so that it shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Roster {
    /// Jobs that have a slot and no worker yet.
    pub(super) jobs: VecDeque<Job>,
    /// Jobs that workers have ended.
    pub(super) ended: u64,
    /// The workers whose duty is `Called`, and those whose duty is `Standby`.
    pub(super) called: u32,
    pub(super) standbys: u32,
    /// How many standbys were last called at once. Back to 0 when a worker runs job after job.
    pub(super) fan_out: u16,
    /// A waiter has been woken, and may be about to bring jobs.
    pub(super) expects_jobs: bool,
    /// The last call for a worker came from a task, which a wake gets going at once.
    pub(super) fed_by_task: bool,
    /// One thread does all the work, so a called worker is as good as a standby.
    pub(super) is_solo: bool,
    pub(super) runtime_is_dead: bool,
    /// Put off by workers that went on to their next job.
    pub(super) errands: Errands,

    /// The value of `ended` when a job was last seen to be slow.
    pub(super) last_slow: u64,
    pub(super) single_threaded: bool,
    pub(super) solo: Solo,
    pub(super) sweeps: HashMap<SeatId, Vec<Sweep>>,
    pub(super) seats: Arena<Seat>,
    /// Seats of workers that are not dismissed.
    pub(super) workers: usize,
    /// Oldest first, with the time they went idle.
    pub(super) idle: VecDeque<(SeatId, Instant)>,
    /// The worker last called, and the task whose LIFO slot it may be in.
    pub(super) last_call: Option<(SeatId, TaskId)>,
    pub(super) reaper: Reaper,
    /// The room for jobs and workers that is never given back.
    pub(super) preallocated: usize,
    /// The headcount as last reported to metrics.
    pub(super) reported: (usize, usize),
}

pub(super) struct Seat {
    pub(super) duty: Duty,
    /// `None` while the worker is scheduled and has yet to visit.
    pub(super) waker: Option<Waker>,
    /// While `Busy` or `Blocking`.
    pub(super) job: JobId,
}

/// As much of a job as an abort needs to know.
#[derive(Clone, Copy, Default)]
pub(super) struct JobId {
    serial: u64,
    stamp: u64,
}

impl JobId {
    #[inline]
    pub(super) fn of(job: &Job) -> Self {
        Self { serial: job.ticket().serial(), stamp: job.label().stamp }
    }

    fn is_among(self, aborted: &Aborted) -> bool {
        aborted.covers(self.serial, self.stamp)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Idle,
    Called,
    Standby,
    Busy,
    Dismissed,
    /// Not a worker, but a job on a blocking thread.
    Blocking,
}

/// How to get a worker going, once the lock is released.
pub(super) enum Call {
    Wake(Option<Waker>),
    Spawn(SeatId),
}

impl Roster {
    pub(crate) fn preallocated(capacity: usize) -> Result<Self, TryReserveError> {
        let mut roster = Self { preallocated: capacity, ..Self::default() };
        // A slab can only abort when memory is short, so ask for its share first.
        Vec::<Seat>::new().try_reserve_exact(capacity)?;
        roster.seats = Arena::with_capacity(capacity);
        roster.jobs.try_reserve_exact(capacity)?;
        roster.idle.try_reserve_exact(capacity)?;
        Ok(roster)
    }

    /// All workers, and the idle ones.
    pub(in crate::engine) fn headcount(&self) -> (usize, usize) {
        (self.workers, self.idle.len())
    }

    #[inline]
    pub(super) fn is_staffed(&self) -> bool {
        self.workers > 0 && !self.runtime_is_dead
    }

    /// Whether all of the crew's tasks have ended.
    pub(in crate::engine) fn is_gone(&self) -> bool {
        self.seats.is_empty() && !matches!(self.reaper, Reaper::Running(_))
    }

    #[inline]
    pub(super) fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.expects_jobs = false;
    }

    /// Whether a worker is sure to come for whatever waits.
    #[inline]
    pub(super) fn is_covered(&self) -> bool {
        self.standbys > 0 || (self.is_solo && self.called > 0)
    }

    /// Calls a worker from a task, which may keep its thread for long, or from outside any task.
    #[inline]
    pub(super) fn call_from(&mut self, caller: Option<TaskId>, engine: &Engine) -> Option<Call> {
        let (seat, call) = self.call(engine)?;
        self.fed_by_task = caller.is_some();
        match caller {
            None => self.promote(seat),
            Some(caller) => {
                // A call that schedules a task pushes the caller's earlier one out of the LIFO slot.
                let displaces = !matches!(call, Call::Wake(None));
                match self.last_call.replace((seat, caller)) {
                    Some((earlier, by)) if by == caller && displaces => self.promote(earlier),
                    _ => {}
                }
            }
        }
        Some(call)
    }

    /// One more standby, if one is wanted. `left` starts as `None`, and counts down this round.
    ///
    /// Jobs that suspend each need a worker of their own, so while no worker gets to take one job
    /// after another, each round calls twice as many as the last.
    #[inline]
    pub(super) fn reinforce(&mut self, left: &mut Option<usize>, engine: &Engine) -> Option<Call> {
        let wanted = self.jobs.len().max((!self.errands.is_empty()).into());
        if self.standbys as usize >= wanted || self.runtime_is_dead {
            return None;
        }
        let round = left.unwrap_or_else(|| {
            self.fan_out = (self.fan_out * 2).clamp(1, WIDEST_FAN_OUT);
            self.fan_out.into()
        });
        let (seat, call) = self.call(engine)?;
        self.promote(seat);
        *left = Some((round - 1).min(wanted - self.standbys as usize));
        Some(call)
    }

    /// When this is false, every waiting job already has a worker coming.
    #[inline]
    pub(super) fn can_call(&self, engine: &Engine) -> bool {
        !self.idle.is_empty() || self.workers < engine.admission.notices.most_slots()
    }

    /// Calls an idle worker, or hires one.
    #[inline]
    fn call(&mut self, engine: &Engine) -> Option<(SeatId, Call)> {
        if !self.can_call(engine) {
            return None;
        }
        self.called += 1;
        let idle =
            if engine.staffing.oldest_first { self.idle.pop_front() } else { self.idle.pop_back() };
        let Some((seat, _)) = idle else {
            let seat = self.hire(Duty::Called);
            return Some((seat, Call::Spawn(seat)));
        };
        let called = &mut self.seats[seat];
        called.duty = Duty::Called;
        Some((seat, Call::Wake(called.waker.take())))
    }

    /// A called worker turns out to be stealable.
    #[inline]
    fn promote(&mut self, seat: SeatId) {
        self.called -= 1;
        self.make_standby(seat);
    }

    #[inline]
    pub(super) fn make_standby(&mut self, seat: SeatId) {
        self.seats[seat].duty = Duty::Standby;
        self.standbys += 1;
    }

    pub(super) fn hire_first(&mut self) -> Option<Call> {
        (self.workers == 0 && !self.runtime_is_dead).then(|| {
            let seat = self.hire(Duty::Idle);
            self.idle.push_back((seat, shim::now()));
            Call::Spawn(seat)
        })
    }

    fn hire(&mut self, duty: Duty) -> SeatId {
        self.workers += 1;
        self.seats.insert(Seat { duty, waker: None, job: JobId::default() })
    }

    /// Takes out the aborted jobs that have no worker, and finds the workers of the others.
    pub(in crate::engine) fn abort(
        &mut self,
        aborted: &Aborted,
        sweep: Option<&Sweep>,
    ) -> (Vec<Job>, Vec<Waker>) {
        let mut unstarted = Vec::new();
        for _ in 0..self.jobs.len() {
            match self.jobs.pop_front() {
                Some(job) if JobId::of(&job).is_among(aborted) => unstarted.push(job),
                spared => self.jobs.extend(spared),
            }
        }
        let mut wakers = Vec::new();
        for (id, seat) in self.seats.iter() {
            if matches!(seat.duty, Duty::Busy | Duty::Blocking) && seat.job.is_among(aborted) {
                if let Some(sweep) = sweep {
                    self.sweeps.entry(id).or_default().push(sweep.clone());
                }
                wakers.extend(seat.waker.clone());
            }
        }
        (unstarted, wakers)
    }

    /// The aborts that waited for this seat's last job. To be dropped outside the lock.
    #[inline]
    pub(in crate::engine) fn take_sweeps(&mut self, seat: SeatId) -> Option<Vec<Sweep>> {
        if self.sweeps.is_empty() {
            return None;
        }
        let sweeps = self.sweeps.remove(&seat);
        if self.sweeps.is_empty() {
            self.sweeps.shrink_to_fit();
        }
        sweeps
    }

    pub(in crate::engine) fn take_frees(&mut self) -> Vec<Ticket> {
        mem::take(&mut self.errands.frees)
    }

    /// The errands, if there are any and nobody will come for them.
    pub(super) fn take_uncovered_errands(&mut self) -> Option<Errands> {
        let uncovered = !self.errands.is_empty() && (!self.is_covered() || self.runtime_is_dead);
        uncovered.then(|| mem::take(&mut self.errands))
    }

    /// The runtime is shutting down. Tells the first to notice which jobs will never get a worker.
    pub(in crate::engine) fn abandon(&mut self) -> Option<VecDeque<Job>> {
        let first_to_notice = !mem::replace(&mut self.runtime_is_dead, true);
        self.idle.clear();
        first_to_notice.then(|| mem::take(&mut self.jobs))
    }
}
