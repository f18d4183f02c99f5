//! The idle stack, and the ways in which workers end.

use std::task::Waker;

use tokio::time::Instant;

use super::roster::{Duty, Roster, WorkerId};
use super::visit::{Next, Wakes};
use crate::base::shim;
use crate::engine::Engine;

#[derive(Default)]
pub(super) enum Reaper {
    #[default]
    None,
    Running(Option<Waker>),
    /// It could not make a timer, and neither would the next.
    Unavailable,
}

/// The result of the reaper's round.
pub(in crate::engine) struct Reaping {
    pub(in crate::engine) dismissed: Vec<Waker>,
    /// When to come back. `None` ends the reaper.
    pub(in crate::engine) next: Option<Instant>,
}

impl Roster {
    pub(super) fn go_idle(&mut self, id: WorkerId, wakes: Wakes, engine: &Engine) -> Next {
        if self.has_surplus(engine) {
            self.set_duty(id, Duty::Dismissed);
            return Next::Leave(wakes);
        }
        self.idle.push_back((id, shim::now()));
        Next::Idle { wakes, start_reaper: self.needs_new_reaper(engine) }
    }

    pub(super) fn stay_idle(&mut self, id: WorkerId, engine: &Engine) -> Next {
        let wakes = Vec::new().into_iter().chain(None);
        if self.has_surplus(engine) {
            self.idle.retain(|(idle, _)| *idle != id);
            return self.go_idle(id, wakes, engine);
        }
        Next::Idle { wakes, start_reaper: self.needs_new_reaper(engine) }
    }

    /// The last worker stays while jobs are queued, to cancel them if their runtime shuts down.
    fn fewest_workers(engine: &Engine) -> usize {
        usize::from(engine.admission.notices.has_queued())
    }

    fn has_surplus(&self, engine: &Engine) -> bool {
        let notices = &engine.admission.notices;
        self.workers
            > if notices.winding_down() {
                Self::fewest_workers(engine)
            } else {
                notices.most_slots()
            }
    }

    fn has_expirable(&self, engine: &Engine) -> bool {
        !self.idle.is_empty()
            && self.workers > engine.staffing.min_workers
            && !engine.admission.notices.winding_down()
    }

    fn needs_new_reaper(&mut self, engine: &Engine) -> bool {
        let needed = matches!(self.reaper, Reaper::None)
            && engine.staffing.expiry.is_some()
            && self.has_expirable(engine);
        if needed {
            self.reaper = Reaper::Running(None);
        }
        needed
    }

    /// Dismisses idle workers, oldest first, while `unwanted` says so of the time they went idle.
    fn dismiss_while(&mut self, unwanted: impl Fn(&Self, Instant) -> bool) -> Vec<Waker> {
        let mut dismissed = Vec::new();
        while let Some(&(id, _)) = self.idle.front().filter(|(_, since)| unwanted(self, *since)) {
            self.idle.pop_front();
            self.set_duty(id, Duty::Dismissed);
            dismissed.extend(self.seats[id].waker.take());
        }
        if self.idle.len() <= self.idle.capacity() / 4 {
            self.idle.shrink_to(self.preallocated);
        }
        dismissed
    }

    /// Returns the tasks to wake so that they end, the reaper included if it has nothing left to do.
    pub(super) fn dismiss_surplus(&mut self, engine: &Engine) -> Vec<Waker> {
        let mut dismissed = self.dismiss_while(|roster, _| roster.has_surplus(engine));
        if let (false, Reaper::Running(waker)) = (self.has_expirable(engine), &mut self.reaper) {
            dismissed.extend(waker.take());
        }
        dismissed
    }

    pub(in crate::engine) fn reap(&mut self, reaper: &Waker, engine: &Engine) -> Reaping {
        let now = shim::now();
        let expires = |since: Instant| since.checked_add(engine.staffing.expiry?);
        let dismissed = self.dismiss_while(|roster, since| {
            roster.has_expirable(engine)
                && roster.workers > Self::fewest_workers(engine)
                && expires(since).is_some_and(|expires| expires <= now)
        });
        let oldest = self.idle.front().filter(|_| self.has_expirable(engine));
        // An overdue worker is the last one, staying for queued jobs.
        let next =
            oldest.and_then(|&(_, since)| expires(since).filter(|due| *due > now).or(expires(now)));
        self.reaper =
            if next.is_some() { Reaper::Running(Some(reaper.clone())) } else { Reaper::None };
        Reaping { dismissed, next }
    }

    pub(in crate::engine) fn lose_reaper(&mut self) {
        self.reaper = Reaper::Unavailable;
    }

    /// A worker's task has ended.
    pub(in crate::engine) fn vacate(&mut self, id: WorkerId) {
        self.set_duty(id, Duty::Dismissed);
        self.seats.remove(id);
        if self.seats.is_empty() && self.tasks.is_empty() {
            self.tasks.shrink_to(self.preallocated);
        }
    }
}
