//! Who is working, who is idle, who is on the way, and the work that waits for them.
//!
//! The rule that no work is stranded: while a task or an errand waits, a worker is coming for it.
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
use crate::Stats;
use crate::admission::{Aborted, Ticket};
use crate::base::arena::{Arena, Key};
use crate::base::shim::{self, TaskId};
use crate::engine::task::Task;

pub(in crate::engine) type WorkerId = Key;

/// Signals the end of an abort when the last worker that it reached lets go.
pub(in crate::engine) type Sweep = Arc<DropGuard>;

#[derive(Default)]
pub(crate) struct Roster {
    /// Jobs that have a slot and no worker yet.
    pub(super) tasks: VecDeque<Task>,
    /// Errands put off by workers that went on to their next job.
    pub(super) owes_settle: bool,
    pub(super) owed_wakes: Vec<Waker>,

    pub(super) seats: Arena<Seat>,
    /// Seats that are not dismissed.
    pub(super) workers: usize,
    /// Oldest first, with the time they went idle.
    pub(super) idle: VecDeque<(WorkerId, Instant)>,
    /// Workers that are called or standby.
    pub(super) coming: usize,
    pub(super) standbys: usize,
    /// The worker last called, and the task whose LIFO slot it may be in.
    pub(super) last_call: Option<(WorkerId, TaskId)>,

    /// Jobs that have ended since one was seen to be slow.
    pub(super) quick_streak: u32,
    pub(super) sweeps: HashMap<WorkerId, Vec<Sweep>>,
    pub(super) reaper: Reaper,
    /// The room for tasks and workers that is never given back.
    pub(super) preallocated: usize,
    pub(super) runtime_is_dead: bool,
}

pub(super) struct Seat {
    pub(super) duty: Duty,
    /// `None` while the worker is scheduled and has yet to visit.
    pub(super) waker: Option<Waker>,
}

#[derive(Clone, Copy)]
pub(super) enum Duty {
    Idle,
    Called,
    Standby,
    Busy { ticket: Ticket, stamp: u64 },
    Dismissed,
}

/// What decides whom to call.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Hiring {
    pub(super) most_workers: usize,
    pub(super) oldest_first: bool,
    pub(super) single_threaded: bool,
}

/// How to get a worker going, once the lock is released.
pub(in crate::engine) enum Call {
    Wake(Option<Waker>),
    Spawn(WorkerId),
}

impl Roster {
    pub(crate) fn preallocated(capacity: usize) -> Result<Self, TryReserveError> {
        let mut roster = Self { preallocated: capacity, ..Self::default() };
        roster.tasks.try_reserve_exact(capacity)?;
        roster.idle.try_reserve_exact(capacity)?;
        // A slab can only abort when memory is short, so ask for its share first.
        Vec::<(usize, Seat)>::new().try_reserve_exact(capacity)?;
        roster.seats = Arena::with_capacity(capacity);
        Ok(roster)
    }

    #[inline]
    pub(super) fn headcount(&self) -> Stats {
        Stats { workers: self.workers, idle_workers: self.idle.len(), ..Stats::default() }
    }

    #[inline]
    pub(super) fn is_staffed(&self) -> bool {
        self.workers > 0 && !self.runtime_is_dead
    }

    pub(in crate::engine) fn is_gone(&self) -> bool {
        self.seats.is_empty() && !matches!(self.reaper, Reaper::Running(_))
    }

    /// Adds a task, and calls a worker unless a standby will see to it.
    #[inline]
    pub(super) fn push(
        &mut self,
        task: Task,
        hiring: Hiring,
        caller: impl FnOnce() -> Option<TaskId>,
    ) -> Result<Option<Call>, Box<Task>> {
        if self.runtime_is_dead {
            return Err(Box::new(task));
        }
        self.tasks.push_back(task);
        Ok(if self.standbys == 0 { self.call_from(caller(), hiring) } else { None })
    }

    /// Calls a worker from a task that may keep its thread for long, or from outside any task.
    pub(super) fn call_from(&mut self, caller: Option<TaskId>, hiring: Hiring) -> Option<Call> {
        let (id, call) = self.call(hiring)?;
        match caller.filter(|_| !hiring.single_threaded) {
            None => self.set_duty(id, Duty::Standby),
            Some(caller) => match self.last_call.replace((id, caller)) {
                // This call pushes the caller's earlier one out of the LIFO slot.
                Some((earlier, by)) if by == caller => self.set_duty(earlier, Duty::Standby),
                _ => {}
            },
        }
        Some(call)
    }

    /// Calls an idle worker or hires one. With neither to be had, every task has a worker coming.
    pub(super) fn call(&mut self, hiring: Hiring) -> Option<(WorkerId, Call)> {
        let idle = if hiring.oldest_first { self.idle.pop_front() } else { self.idle.pop_back() };
        let (id, call) = match idle {
            Some((id, _)) => (id, Call::Wake(self.seats[id].waker.take())),
            None if self.workers < hiring.most_workers => {
                let id = self.hire();
                (id, Call::Spawn(id))
            }
            None => return None,
        };
        self.set_duty(id, Duty::Called);
        Some((id, call))
    }

    /// More workers for tasks that turn out to suspend, each of which will need its own.
    pub(in crate::engine) fn reinforce(&mut self, hiring: Hiring) -> Option<Call> {
        if self.coming >= self.tasks.len() || self.runtime_is_dead {
            return None;
        }
        // The caller is about to give up its thread.
        self.call_from(None, hiring)
    }

    pub(super) fn hire_first(&mut self) -> Option<Call> {
        (self.workers == 0 && !self.runtime_is_dead).then(|| {
            let id = self.hire();
            self.idle.push_back((id, shim::now()));
            Call::Spawn(id)
        })
    }

    fn hire(&mut self) -> WorkerId {
        self.workers += 1;
        self.seats.insert(Seat { duty: Duty::Idle, waker: None })
    }

    /// The one place that changes a duty, and with it the counts.
    #[inline]
    pub(super) fn set_duty(&mut self, id: WorkerId, duty: Duty) {
        match mem::replace(&mut self.seats[id].duty, duty) {
            Duty::Called => {
                self.coming -= 1;
                self.last_call.take_if(|(called, _)| *called == id);
            }
            Duty::Standby => (self.coming, self.standbys) = (self.coming - 1, self.standbys - 1),
            Duty::Dismissed => self.workers += 1,
            Duty::Idle | Duty::Busy { .. } => {}
        }
        match duty {
            Duty::Called => self.coming += 1,
            Duty::Standby => (self.coming, self.standbys) = (self.coming + 1, self.standbys + 1),
            Duty::Dismissed => self.workers -= 1,
            Duty::Idle | Duty::Busy { .. } => {}
        }
    }

    /// Takes out the aborted tasks that have no worker, and finds the workers of the others.
    pub(in crate::engine) fn abort(
        &mut self,
        aborted: &Aborted,
        sweep: &Sweep,
    ) -> (Vec<Task>, Vec<Waker>) {
        let mut unstarted = Vec::new();
        for _ in 0..self.tasks.len() {
            match self.tasks.pop_front() {
                Some(task) if aborted.covers(task.ticket, task.stamp) => unstarted.push(task),
                spared => self.tasks.extend(spared),
            }
        }
        let mut wakers = Vec::new();
        for (id, seat) in self.seats.iter() {
            if matches!(seat.duty, Duty::Busy { ticket, stamp } if aborted.covers(ticket, stamp)) {
                self.sweeps.entry(id).or_default().push(sweep.clone());
                wakers.extend(seat.waker.clone());
            }
        }
        (unstarted, wakers)
    }

    /// The runtime is shutting down. Returns the work that no worker will come for.
    pub(in crate::engine) fn abandon(&mut self) -> Option<(VecDeque<Task>, Vec<Waker>)> {
        let first_to_notice = !mem::replace(&mut self.runtime_is_dead, true);
        self.idle.clear();
        first_to_notice.then(|| (mem::take(&mut self.tasks), mem::take(&mut self.owed_wakes)))
    }
}
