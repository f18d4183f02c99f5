//! The idle stack, and the ways in which workers end.

use std::task::Waker;

use tokio::time::Instant;

use super::roster::{Duty, Roster, SeatId};
use super::visit::Next;
use crate::base::shim;
use crate::engine::Engine;

/// A longer hand-off queue gives its memory back when it drains.
const MOST_JOBS_KEPT: usize = 4096;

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
    #[inline]
    pub(super) fn go_idle(&mut self, seat: SeatId, engine: &Engine) -> Next {
        if self.jobs.capacity() > self.preallocated.max(MOST_JOBS_KEPT) {
            self.jobs.shrink_to(self.preallocated);
        }
        if self.has_surplus(engine) {
            self.dismiss(seat);
            return Next::Leave;
        }
        self.seats[seat].duty = Duty::Idle;
        self.idle.push_back((seat, shim::now()));
        self.see_to_expiry(engine)
    }

    pub(super) fn stay_idle(&mut self, seat: SeatId, engine: &Engine) -> Next {
        if self.has_surplus(engine) {
            self.idle.retain(|(idle, _)| *idle != seat);
            self.dismiss(seat);
            return Next::Leave;
        }
        self.see_to_expiry(engine)
    }

    fn dismiss(&mut self, seat: SeatId) {
        self.seats[seat].duty = Duty::Dismissed;
        self.workers -= 1;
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

    #[inline]
    fn lacks_reaper(&self, engine: &Engine) -> bool {
        matches!(self.reaper, Reaper::None)
            && engine.staffing.expiry.is_some()
            && self.has_expirable(engine)
    }

    #[inline]
    fn see_to_expiry(&mut self, engine: &Engine) -> Next {
        if !self.lacks_reaper(engine) {
            return Next::Idle;
        }
        self.reaper = Reaper::Running(None);
        Next::IdleAndStartReaper
    }

    /// Dismisses idle workers, oldest first, while `unwanted` says so of the time they went idle.
    fn dismiss_while(&mut self, unwanted: impl Fn(&Self, Instant) -> bool) -> Vec<Waker> {
        let mut dismissed = Vec::new();
        while let Some(&(id, _)) = self.idle.front().filter(|(_, since)| unwanted(self, *since)) {
            self.idle.pop_front();
            self.dismiss(id);
            dismissed.extend(self.seats[id].waker.take());
        }
        if self.idle.len() <= self.idle.capacity() / 4 {
            self.idle.shrink_to(self.preallocated);
        }
        dismissed
    }

    /// Dismisses the surplus. Returns the tasks to wake, so that they end or start a reaper.
    pub(super) fn review_workers(&mut self, engine: &Engine) -> Vec<Waker> {
        let mut wakers = self.dismiss_while(|roster, _| roster.has_surplus(engine));
        if let (false, Reaper::Running(reaper)) = (self.has_expirable(engine), &mut self.reaper) {
            wakers.extend(reaper.take());
        }
        if let (true, Some(&(seat, _))) = (self.lacks_reaper(engine), self.idle.front()) {
            wakers.extend(self.seats[seat].waker.clone());
        }
        wakers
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

    /// Removes a seat. Returns whether it was the last.
    pub(super) fn vacate(&mut self, seat: SeatId) -> bool {
        // Any other duty means a dead runtime, where the other counts no longer matter.
        if !matches!(self.seats.remove(seat).duty, Duty::Dismissed | Duty::Blocking) {
            self.workers -= 1;
        }
        self.seats.is_empty()
    }
}
