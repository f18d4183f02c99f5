//! A newcomer's claim: granted, queued, left to wait, or refused.

use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::Entry;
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
#[derive(Clone, Copy)]
pub(crate) struct Patience<'a> {
    pub(crate) waker: &'a Waker,
    pub(crate) max_wait: Option<&'a Duration>,
}

pub(crate) enum Answer {
    Granted(Ticket),
    Queued(Ticket),
    /// Ask again when woken, and at the deadline.
    Waiting(Ticket, Option<Instant>),
}

impl<J> Ledger<J> {
    /// `anchor` is taken if it is needed; what is left there is dropped outside the lock.
    #[inline]
    pub(crate) fn arrive(
        &mut self,
        pool: PoolId,
        claim: Claim,
        anchor: &mut Option<Anchor>,
        mut want: Want<'_, J>,
        patience: Option<Patience<'_>>,
    ) -> Result<Answer, SubmitError> {
        self.gate_in_demand = claim.is_plain();
        if self.levels.is_closed(claim.level) {
            return Err(self.reject(claim.level, SubmitError::Closed));
        }
        let mut displaced = false;
        let answer = loop {
            if self.is_clear_for(claim) {
                break Ok(Answer::Granted(self.grant_newcomer(claim, anchor.take())));
            }
            self.saturated |= !self.levels[ROOT].fits(claim);
            let room = if matches!(want, Want::Job(_)) { self.room_for(claim) } else { None };
            match (&mut want, room, patience) {
                (Want::Streamed(job), ..) => {
                    // The consumer of a stream waits for its jobs as surely as a waiter does.
                    let holders = holder::block_current(pool);
                    if holders.is_empty() || self.unsettled.is_empty() {
                        break self.queue_streamed(claim, anchor, job, holders);
                    }
                }
                (Want::Job(job), Some(room), _) => {
                    break Ok(self.accept_queued(claim, anchor.take(), room, job(), Vec::new()));
                }
                (.., Some(patience)) if self.crowded(claim.level).is_none() => {
                    let key = self.open_entry(claim, anchor.take());
                    self.start_waiting(key, !matches!(want, Want::Slot));
                    self.block_holders(key, holder::block_current(pool));
                    break self.ask_again(self.ticket(key), want, patience);
                }
                // Nobody is turned away while there are freed slots yet to be passed on.
                _ if !self.unsettled.is_empty() => {}
                _ if patience.is_some() && self.displace_for(claim) => {
                    displaced = true;
                    continue;
                }
                _ => break Err(self.reject(claim.level, SubmitError::Overload)),
            }
            self.settle(Pace::AtOnce);
        };
        // Only now, so that the newcomer has the first right to what the displaced waiter had.
        if displaced {
            self.settle(Pace::AtOnce);
        }
        answer
    }

    fn queue_streamed(
        &mut self,
        claim: Claim,
        anchor: &mut Option<Anchor>,
        job: &mut dyn FnMut() -> J,
        holders: Vec<Ticket>,
    ) -> Result<Answer, SubmitError> {
        if self.would_block_all(claim, &holders) {
            return Err(self.reject(claim.level, SubmitError::WouldDeadlock));
        }
        Ok(self.accept_queued(claim, anchor.take(), Room::NotNeeded, job(), holders))
    }

    fn accept_queued(
        &mut self,
        claim: Claim,
        anchor: Option<Anchor>,
        room: Room,
        job: J,
        holders: Vec<Ticket>,
    ) -> Answer {
        let key = self.open_entry(claim, anchor);
        let ticket = self.ticket(key);
        self.queue_newcomer(key, room, job);
        self.block_holders(key, holders);
        Answer::Queued(ticket)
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
    #[inline]
    fn is_clear_for(&self, claim: Claim) -> bool {
        self.levels.path(claim.level).all(|(_, level)| {
            let may_pass = || claim.is_ordinary() && level.may_be_passed();
            !level.paused
                && level.fits(claim)
                && (!level.line.precedes(claim.priority) || may_pass())
        })
    }

    fn grant_newcomer(&mut self, claim: Claim, anchor: Option<Anchor>) -> Ticket {
        let key = self.open_entry(claim, anchor);
        let entry = &mut self.entries[key];
        self.levels.for_path(claim.level, |id, level| {
            level.passing.passed(level.line.precedes(claim.priority).into());
            level.stats.accepted += 1;
            entry.take_slots(id, level);
        });
        self.start_running(key)
    }

    #[inline]
    fn open_entry(&mut self, claim: Claim, anchor: Option<Anchor>) -> Key {
        let since = self.is_measured().then(shim::now);
        let serial = self.next_serial();
        self.entries.insert(Entry::new(serial, claim, since, anchor))
    }

    pub(super) fn ticket(&self, key: Key) -> Ticket {
        Ticket::recorded(self.entries[key].serial, key)
    }
}
