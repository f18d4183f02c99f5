//! The life of a waiter: it joins, asks again when woken, and leaves with or without a slot.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::State;
use super::level::Crowd;
use super::{Answer, Ledger, Pace, Patience, Want};
use crate::SubmitError;
use crate::admission::{Chore, Claim, LevelId, ROOT, Ticket};
use crate::base::arena::Key;
use crate::base::shim;

impl<J> Ledger<J> {
    /// Tells a waiter where it stands. Any answer but `Waiting` uses up its ticket.
    pub(crate) fn ask_again(
        &mut self,
        ticket: Ticket,
        want: Want<'_, J>,
        patience: Patience<'_>,
    ) -> Result<Answer, SubmitError> {
        let key = ticket.entry().expect("a waiter has an entry");
        let home = self.entries[key].claim.level;
        match (self.entries[key].state, want) {
            (State::Chosen, _) => {
                self.levels.for_path(home, |_, level| level.stats.accepted += 1);
                Ok(Answer::Granted(self.start_running(key)))
            }
            (State::HasRoom, Want::Job(job)) => {
                self.queue_waiter(key, job());
                Ok(Answer::Queued(ticket))
            }
            (State::Refused(reason), _) => {
                self.close_entry(key);
                Err(self.reject(home, reason))
            }
            _ => self.keep_waiting(key, patience).map_err(|reason| {
                self.leave(ticket);
                self.reject(home, reason)
            }),
        }
    }

    /// A waiter gives up. Whatever was set aside for it goes to the next.
    pub(crate) fn leave(&mut self, ticket: Ticket) {
        let key = ticket.entry().expect("a waiter has an entry");
        self.turn_away(key, SubmitError::Closed);
        self.close_entry(key);
        self.settle(Pace::AtOnce);
    }

    #[inline]
    fn keep_waiting(&mut self, key: Key, patience: Patience<'_>) -> Result<Answer, SubmitError> {
        let mut deadline = None;
        if patience.max_wait.is_some() || self.codel.is_some() {
            let now = shim::now();
            let arrived = *self.entries[key].since.get_or_insert(now);
            deadline = self.review(arrived, now, patience.max_wait)?;
        }
        let waker = &mut self.entries[key].waker;
        if !waker.as_ref().is_some_and(|known| known.will_wake(patience.waker)) {
            if let Some(old) = waker.replace(patience.waker.clone()) {
                self.effects.chores.push(Chore::DropWaker(old));
            }
        }
        Ok(Answer::Waiting(self.ticket(key), deadline))
    }

    /// Refuses a waiter that has waited too long, or says when to look again.
    fn review(
        &mut self,
        arrived: Instant,
        now: Instant,
        max_wait: Option<&Duration>,
    ) -> Result<Option<Instant>, SubmitError> {
        let timeout = max_wait.and_then(|wait| arrived.checked_add(*wait));
        if timeout.is_some_and(|timeout| now >= timeout) {
            return Err(SubmitError::Timeout);
        }
        if self.codel.as_mut().is_some_and(|codel| codel.sheds(arrived, now)) {
            return Err(SubmitError::Overload);
        }
        let review = self.codel.as_ref().and_then(|codel| codel.next_review(arrived));
        Ok(timeout.into_iter().chain(review).min())
    }

    /// The waiters of the nearest level, from `level` upwards, that can take no more of them.
    pub(super) fn crowded(&self, level: LevelId) -> Option<&Crowd> {
        self.levels.path(level).find_map(|(_, level)| {
            level.crowd.as_deref().filter(|crowd| level.stats.waiting >= crowd.limit)
        })
    }

    /// Turns away a waiter of lower priority to make a place for `claim`, if there is one.
    pub(super) fn displace_for(&mut self, claim: Claim) -> bool {
        match self.crowded(claim.level).and_then(|crowd| crowd.waiters.first_key_value()) {
            Some((&(priority, _), &key)) if priority < claim.priority => {
                self.turn_away(key, SubmitError::Overload);
                self.wake(key);
                true
            }
            _ => false,
        }
    }

    pub(super) fn start_waiting(&mut self, key: Key, has_job: bool) {
        let entry = &mut self.entries[key];
        let (claim, serial) = (entry.claim, entry.serial);
        if let Some(codel) = &mut self.codel {
            codel.line_grew(*entry.since.insert(shim::now()));
        }
        if has_job && self.queue.exists() {
            entry.state = State::WantsRoom;
            self.queue.add_applicant(entry, key);
        }
        self.levels.for_path(claim.level, |_, level| {
            level.stats.waiting += 1;
            if let Some(crowd) = &mut level.crowd {
                crowd.waiters.insert((claim.priority, Reverse(serial)), key);
            }
        });

        self.climb(key, Some(claim.level), false);
    }

    /// Takes a waiter that is in no line off the books of waiters.
    pub(super) fn stop_waiting(&mut self, key: Key, next: State) {
        self.unblock_holders(key);
        let entry = &mut self.entries[key];
        self.queue.forget(entry);
        entry.state = next;
        self.levels.for_path(entry.claim.level, |_, level| {
            level.stats.waiting -= 1;
            if let Some(crowd) = &mut level.crowd {
                crowd.waiters.remove(&(entry.claim.priority, Reverse(entry.serial)));
            }
        });
        if let (Some(codel), 0) = (&mut self.codel, self.levels[ROOT].stats.waiting) {
            codel.line_emptied();
        }
    }

    /// Takes back what a waiter has. It learns `reason` when it asks again.
    pub(super) fn turn_away(&mut self, key: Key, reason: SubmitError) {
        let refused = State::Refused(reason);
        match self.entries[key].state {
            State::Refused(_) => {}
            State::Chosen => {
                self.give_back(key);
                self.entries[key].state = refused;
            }
            _ => {
                self.give_back(key);
                self.stop_waiting(key, refused);
            }
        }
    }

    pub(super) fn wake(&mut self, key: Key) {
        if let Some(waker) = self.entries[key].waker.take() {
            self.effects.chores.push(Chore::Wake(waker));
        }
    }
}
