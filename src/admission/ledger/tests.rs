//! The ledger and the gate together, for what shows through a pool only as speed.

mod gate;
mod room;
mod rounds;
mod upkeep;

use std::iter;
use std::task::Waker;

use super::*;
use crate::SubmitError;
use crate::admission::{Admission, Chore, Priority, Ticket, holder};
use crate::stats::Outcome;

const HIGH: Claim = Claim { priority: Priority::High, ..Claim::PLAIN };
const LOW: Claim = Claim { priority: Priority::Low, ..Claim::PLAIN };
const HEAVY: Claim = Claim { weight: 2, ..Claim::PLAIN };

struct Rig {
    admission: Admission<()>,
    /// Of the last update.
    chores: Vec<Chore<()>>,
}

impl Rig {
    fn new(capacity: usize, queue: usize) -> Self {
        let rules = Rules {
            capacity,
            queue,
            max_waiting: None,
            codel: None,
            adaptive: None,
            measured: false,
        };
        let mut rig = Self { admission: Admission::new(rules), chores: Vec::new() };
        rig.update(|_| {});
        rig
    }

    /// A full pool, and the tickets for its slots.
    fn full(capacity: usize, queue: usize) -> (Self, Vec<Ticket>) {
        let mut rig = Self::new(capacity, queue);
        let tickets = iter::from_fn(|| rig.try_slot(Claim::PLAIN)).take(capacity).collect();
        (rig, tickets)
    }

    fn update<R>(&mut self, change: impl FnOnce(&mut Ledger<()>) -> R) -> R {
        let mut locked = self.admission.lock();
        let result = change(locked.ledger());
        self.chores = std::mem::take(&mut locked.publish().chores);
        result
    }

    fn arrive(
        &mut self,
        claim: Claim,
        want: Want<'_, ()>,
        waits: bool,
    ) -> Result<Answer, SubmitError> {
        let patience = waits.then_some(Patience { waker: Waker::noop(), max_wait: None });
        self.update(|ledger| ledger.arrive(1, claim, &mut None, want, patience))
    }

    fn try_slot(&mut self, claim: Claim) -> Option<Ticket> {
        match self.arrive(claim, Want::Slot, false) {
            Ok(Answer::Granted(ticket)) => Some(ticket),
            _ => None,
        }
    }

    fn try_queue(&mut self, claim: Claim) -> Option<Ticket> {
        match self.arrive(claim, Want::Job(&mut || ()), false) {
            Ok(Answer::Queued(ticket)) => Some(ticket),
            _ => None,
        }
    }

    /// Adds callers that wait with a job.
    fn wait(&mut self, claim: Claim, callers: usize) -> Vec<Ticket> {
        let wait = |_| match self.arrive(claim, Want::Job(&mut || ()), true) {
            Ok(Answer::Waiting(ticket, _)) => ticket,
            _ => panic!("the caller did not wait"),
        };
        (0..callers).map(wait).collect()
    }

    /// Frees slots and passes none on. Returns whether that is owed.
    fn free(&mut self, tickets: impl IntoIterator<Item = Ticket>) -> bool {
        self.update(|ledger| {
            let owing = tickets.into_iter().filter(|&slot| ledger.free(slot, Outcome::Completed));
            owing.count() > 0
        })
    }

    /// Settles for one round. Returns the waiters woken, and whether another round is owed.
    fn round(&mut self) -> (usize, bool) {
        let owed = self.update(|ledger| ledger.settle(Pace::InRounds));
        (self.chores.iter().filter(|chore| matches!(chore, Chore::Wake(_))).count(), owed)
    }

    /// The slots of the queued jobs that the last update started.
    fn started(&self) -> Vec<Ticket> {
        let started = self.chores.iter().filter_map(|chore| match chore {
            Chore::Start((), ticket) => Some(*ticket),
            _ => None,
        });
        started.collect()
    }

    fn subpool(&mut self, capacity: usize) -> Claim {
        Claim {
            level: self.update(|ledger| ledger.add_level(ROOT, capacity, false)),
            ..Claim::PLAIN
        }
    }
}
