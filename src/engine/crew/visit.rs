//! What a worker does next, decided each time it comes to the roster.

use std::mem;
use std::pin::Pin;
use std::task::Waker;

use super::roster::{Call, Duty, Hiring, Roster, Sweep, WorkerId};
use crate::engine::Engine;
use crate::engine::task::{Errand, Task};

/// A task that a job wakes waits in the LIFO slot through the worker's next job. So workers only
/// go straight from one job to the next once this many in a row have been quick.
const TRUSTED_STREAK: u32 = 32;

/// A longer hand-off queue gives its memory back when it drains.
const LONGEST_KEPT: usize = 2048;

/// What a worker brings to the roster.
pub(in crate::engine) struct Visit<'a> {
    pub(in crate::engine) id: WorkerId,
    pub(in crate::engine) waker: &'a Waker,
    /// Left by its last job, or by its last round of settling.
    pub(in crate::engine) errand: Errand,
    /// It has to give up its thread before it starts a job.
    pub(in crate::engine) must_yield: bool,
    /// It has just settled the ledger.
    pub(in crate::engine) settled: bool,
    /// Its jobs have kept the thread for long.
    pub(in crate::engine) slow: bool,
}

pub(in crate::engine) enum Next {
    /// Run the task that is now in the worker's place.
    Run(Option<Call>),
    /// Take this task to a blocking thread.
    Offload(Box<Option<Task>>, Option<Call>),
    /// Settle the ledger, and visit again.
    Settle,
    /// Go to the back of the runtime's queue, as a standby.
    Yield(Option<Call>, Wakes),
    Idle {
        wakes: Wakes,
        start_reaper: bool,
    },
    Leave(Wakes),
}

/// The receivers of results to wake. A worker's own needs no allocation.
pub(in crate::engine) type Wakes =
    std::iter::Chain<std::vec::IntoIter<Waker>, std::option::IntoIter<Waker>>;

impl Roster {
    /// The aborts that waited for this worker's last job. To be dropped outside the lock.
    #[inline]
    pub(in crate::engine) fn take_sweeps(&mut self, id: WorkerId) -> Option<Vec<Sweep>> {
        if self.sweeps.is_empty() {
            return None;
        }
        let sweeps = self.sweeps.remove(&id);
        if self.sweeps.is_empty() {
            self.sweeps.shrink_to_fit();
        }
        sweeps
    }

    #[inline]
    pub(in crate::engine) fn visit(
        &mut self,
        mut visit: Visit<'_>,
        place: Pin<&mut Option<Task>>,
        hiring: Hiring,
        engine: &Engine,
    ) -> Next {
        let seat = &mut self.seats[visit.id];
        seat.waker.get_or_insert_with(|| visit.waker.clone());
        let from_job = match seat.duty {
            Duty::Busy { .. } => true,
            Duty::Called | Duty::Standby => false,
            // A stale wake, or the first poll of a worker that was hired ahead of need.
            Duty::Idle => return self.stay_idle(visit.id, engine),
            Duty::Dismissed => return Next::Leave(Vec::new().into_iter().chain(None)),
        };
        // In no list while it decides.
        self.set_duty(visit.id, Duty::Idle);
        if from_job {
            self.quick_streak = if visit.slow { 0 } else { self.quick_streak.saturating_add(1) };
            visit.must_yield |= self.quick_streak < TRUSTED_STREAK;
        }
        self.owes_settle |= visit.errand.settle;
        let may_start = !visit.must_yield && !self.tasks.is_empty();

        // Errands wake tasks, after which the worker must yield. Leaving them to a standby lets it
        // go on, and lets one wake cover many jobs.
        if self.owes_settle || visit.errand.wake.is_some() || !self.owed_wakes.is_empty() {
            if may_start && from_job && self.standbys > 0 {
                self.owed_wakes.extend(visit.errand.wake);
                return self.start(visit.id, place, None);
            }
            return self.pause(visit, engine);
        }
        if !may_start {
            return self.pause(visit, engine);
        }
        if self.standbys > 0 || self.tasks.len() == 1 {
            return self.start(visit.id, place, None);
        }

        // The job may suspend, compute or block, and others wait behind it.
        if hiring.single_threaded {
            let call = self.call_from(None, hiring);
            return self.start(visit.id, place, call);
        }
        // Whoever is called runs next on this thread, while this worker can be stolen.
        let call = self.call(hiring).map(|(_, call)| call);
        if call.is_none() && !from_job {
            return self.start(visit.id, place, None);
        }
        self.set_duty(visit.id, Duty::Standby);
        Next::Yield(call, self.take_wakes(None))
    }

    #[inline]
    fn start(
        &mut self,
        id: WorkerId,
        mut place: Pin<&mut Option<Task>>,
        call: Option<Call>,
    ) -> Next {
        let task = self.tasks.front().expect("a task waits");
        let blocks_thread = task.job.blocks_thread();
        self.set_duty(id, Duty::Busy { ticket: task.ticket, stamp: task.stamp });
        let next = if blocks_thread {
            Next::Offload(Box::new(self.tasks.pop_front()), call)
        } else {
            place.set(self.tasks.pop_front());
            Next::Run(call)
        };
        if self.tasks.is_empty() && self.tasks.capacity() > LONGEST_KEPT {
            self.tasks.shrink_to(self.preallocated.max(LONGEST_KEPT));
        }
        next
    }

    /// The worker starts no job for now, so it does the errands.
    fn pause(&mut self, visit: Visit<'_>, engine: &Engine) -> Next {
        if self.owes_settle && !visit.settled {
            self.owes_settle = false;
            self.owed_wakes.extend(visit.errand.wake);
            self.set_duty(visit.id, Duty::Standby);
            return Next::Settle;
        }
        let wakes = self.take_wakes(visit.errand.wake);
        if self.owes_settle || !self.tasks.is_empty() {
            self.set_duty(visit.id, Duty::Standby);
            return Next::Yield(None, wakes);
        }
        self.go_idle(visit.id, wakes, engine)
    }

    pub(super) fn take_wakes(&mut self, own: Option<Waker>) -> Wakes {
        mem::take(&mut self.owed_wakes).into_iter().chain(own)
    }
}
