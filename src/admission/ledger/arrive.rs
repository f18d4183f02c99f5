//! A newcomer's claim: granted, queued, left to wait, or refused.

use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::{Entry, State};
use super::queue::Room;
use super::{Ledger, Pace};
use crate::SubmitError;
use crate::admission::holder::{self, PoolId};
use crate::admission::{Anchor, Claim, LevelId, ROOT, Ticket};
use crate::base::arena::Key;
use crate::base::shim;

/// What a slot is wanted for. A job is only taken from its caller if it is queued.
pub(crate) enum Want<'a, J> {
    /// A permit, a `run` or a request.
    Slot,
    Job(&'a mut dyn FnMut() -> J),
    /// A job of a stream, which bounds itself: it is queued whether or not there is room.
    Streamed(&'a mut dyn FnMut() -> J),
}

/// How a caller is prepared to wait.
pub(crate) struct Patience {
    /// Taken if the caller waits; whatever is left here is dropped outside the lock.
    pub(crate) waker: Option<Waker>,
    pub(crate) max_wait: Option<Duration>,
}

pub(crate) enum Answer {
    Granted(Ticket),
    Queued(Ticket),
    /// Ask again when woken, and at the deadline.
    Waiting(Ticket, Option<Instant>),
}

impl<J> Ledger<J> {
    pub(crate) fn arrive(
        &mut self,
        pool: PoolId,
        claim: Claim,
        anchor: &mut Option<Anchor>,
        want: &mut Want<'_, J>,
        patience: &mut Patience,
    ) -> Result<Answer, SubmitError> {
        self.gate_in_demand = claim.is_plain();
        if self.levels.is_closed(claim.level) {
            return Err(self.reject(claim.level, SubmitError::Closed));
        }
        loop {
            if self.is_clear_for(claim) {
                return Ok(Answer::Granted(self.grant_newcomer(claim, anchor.take())));
            }
            self.saturated |= !self.levels[ROOT].fits(claim);
            let room = match want {
                Want::Slot => None,
                Want::Job(_) => self.room_for(claim),
                Want::Streamed(_) => Some(Room::NotNeeded),
            };
            if let Some(room) = room {
                let key = self.open_entry(claim, anchor.take());
                return self.queue_newcomer(pool, key, room, want);
            }
            let may_wait = patience.waker.is_some();
            if may_wait && self.crowded(claim.level).is_none() {
                let key = self.open_entry(claim, anchor.take());
                self.start_waiting(key, !matches!(want, Want::Slot));
                self.block_holders(key, holder::block_current(pool));
                return self.ask_again(self.ticket(key), want, patience);
            }
            // Nobody is turned away while there are freed slots yet to be passed on.
            let refuse = self.unsettled.is_empty() && !(may_wait && self.displace_for(claim));
            if refuse {
                return Err(self.reject(claim.level, SubmitError::Overload));
            }
            self.settle(Pace::AtOnce);
        }
    }

    /// Counts a refusal, which is `Closed` if the level is.
    pub(crate) fn refuse(&mut self, level: LevelId, reason: SubmitError) -> SubmitError {
        let closed = self.levels.is_closed(level);
        self.reject(level, if closed { SubmitError::Closed } else { reason })
    }

    /// Counts a refusal.
    pub(crate) fn reject(&mut self, level: LevelId, reason: SubmitError) -> SubmitError {
        self.levels.for_path(level, |_, level| level.stats.rejected += 1);
        reason
    }

    /// Whether a newcomer can have its slots at every level right now.
    fn is_clear_for(&self, claim: Claim) -> bool {
        self.levels.path(claim.level).all(|(_, level)| {
            let may_pass = || claim.is_ordinary() && level.may_be_passed();
            !level.paused
                && level.fits(claim)
                && (!level.line.precedes(claim.priority) || may_pass())
        })
    }

    fn grant_newcomer(&mut self, claim: Claim, anchor: Option<Anchor>) -> Ticket {
        let mut entry = Entry::new(self.next_serial(), claim, State::Running, anchor);
        self.levels.for_path(claim.level, |id, level| {
            level.passing.passed(level.line.precedes(claim.priority).into());
            level.stats.accepted += 1;
            entry.take_slots(id, level);
        });
        if !self.needs_record(claim) {
            return Ticket::counted(entry.serial);
        }
        let key = self.entries.insert(entry);
        self.start_running(key)
    }

    fn open_entry(&mut self, claim: Claim, anchor: Option<Anchor>) -> Key {
        let mut entry = Entry::new(self.next_serial(), claim, State::WantsSlot, anchor);
        entry.since = self.is_measured().then(shim::now);
        self.entries.insert(entry)
    }

    pub(super) fn ticket(&self, key: Key) -> Ticket {
        Ticket::recorded(self.entries[key].serial, key)
    }
}
