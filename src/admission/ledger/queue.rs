//! The queue: room for jobs to be accepted before they have a slot.
//!
//! Queued jobs stand in the levels' lines like everyone else. The room is shared by the whole tree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::entry::{Entry, State};
use super::{Ledger, Pace};
use crate::admission::policy::Passing;
use crate::admission::{Chore, Claim, Priority, ROOT, Ticket};
use crate::base::arena::Key;
use crate::stats::Outcome;

/// A longer queue gives its memory back when it drains.
const LONGEST_KEPT: usize = 4096;

pub(super) struct Queue {
    limit: usize,
    /// Taken by queued jobs or set aside for waiters.
    used: usize,
    /// The waiters that want room, in the order they get it.
    applicants: BTreeMap<(Reverse<Priority>, u64), Key>,
    passing: Passing,
}

/// On what terms a newcomer's job is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Spare,
    /// Ahead of waiters that want the same room.
    Passing,
    NotNeeded,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: 0, applicants: BTreeMap::new(), passing: Passing::default() }
    }

    /// How many jobs and waiters to keep memory for. Nobody fills a very long queue again and again.
    pub(super) fn usual_len(&self) -> usize {
        if self.limit <= LONGEST_KEPT { 2 * self.limit } else { 0 }
    }

    pub(super) fn exists(&self) -> bool {
        self.limit > 0
    }

    pub(super) fn add_applicant<J>(&mut self, entry: &Entry<J>, key: Key) {
        self.applicants.insert((Reverse(entry.claim.priority), entry.serial), key);
    }

    /// Ends the application of `entry`, or takes back its room.
    pub(super) fn forget<J>(&mut self, entry: &Entry<J>) {
        match entry.state {
            State::WantsRoom => {
                self.applicants.remove(&(Reverse(entry.claim.priority), entry.serial));
                if self.applicants.is_empty() {
                    self.passing.served();
                }
            }
            State::HasRoom | State::Queued { takes_room: true } => self.used -= 1,
            _ => {}
        }
    }
}

impl<J> Ledger<J> {
    /// Takes a job out of the queue, if it is still there, and counts it as cancelled.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) -> Option<J> {
        let key = ticket.entry()?;
        let entry = self.entries.get(key)?;
        let job = (entry.serial == ticket.serial() && entry.state.is_queued())
            .then(|| self.cancel_queued(key));
        self.settle(Pace::AtOnce);
        job
    }

    /// Withdraws every queued job that is `unwanted`, oldest first.
    pub(crate) fn withdraw_all(&mut self, unwanted: impl Fn(&Self, Claim, &J) -> bool) -> Vec<J> {
        let mut keys = Vec::new();
        if self.stats(ROOT).queued > 0 {
            keys.extend(self.entries.iter().filter_map(|(key, entry)| {
                unwanted(self, entry.claim, entry.job.as_ref()?).then_some(key)
            }));
        }
        keys.sort_unstable_by_key(|&key| self.entries[key].serial);
        let jobs = keys.into_iter().map(|key| self.cancel_queued(key)).collect();
        self.settle(Pace::AtOnce);
        jobs
    }

    fn cancel_queued(&mut self, key: Key) -> J {
        let home = self.entries[key].claim.level;
        self.levels.for_path(home, |_, level| level.stats.count(Outcome::Cancelled));
        self.give_back(key);
        let job = self.stop_queueing(key);
        self.close_entry(key);
        job
    }

    pub(super) fn room_for(&self, claim: Claim) -> Option<Room> {
        let Queue { limit, used, applicants, passing, .. } = &self.queue;
        if used == limit {
            return None;
        }
        let first = match applicants.first_key_value() {
            Some(((Reverse(first), _), _)) if limit - used <= applicants.len() => *first,
            _ => return Some(Room::Spare),
        };
        if claim.priority > first {
            return Some(Room::Spare);
        }
        let may_pass = claim.is_ordinary() && claim.priority == first && passing.passes_left() > 0;
        may_pass.then_some(Room::Passing)
    }

    /// Accepts a newcomer's job into the queue.
    pub(super) fn queue_newcomer(&mut self, key: Key, room: Room, job: J) {
        self.queue.passing.passed((room == Room::Passing).into());
        self.start_queueing(key, job, room != Room::NotNeeded);
        self.climb(key, Some(self.entries[key].claim.level), room == Room::Passing);
    }

    /// Puts a waiter's job in the room set aside for it, at the waiter's place in line.
    pub(super) fn queue_waiter(&mut self, key: Key, job: J) {
        let level = self.entries[key].line.expect("a waiter stands in a line");
        self.levels[level].line.remove(&mut self.entries, key);
        self.stop_waiting(key, State::HasRoom);
        self.start_queueing(key, job, true);
        self.levels[level].line.insert_by_rank(&mut self.entries, key);
    }

    fn start_queueing(&mut self, key: Key, job: J, takes_room: bool) {
        self.queue.used += usize::from(takes_room);
        let entry = &mut self.entries[key];
        (entry.state, entry.job) = (State::Queued { takes_room }, Some(job));
        self.levels.for_path(entry.claim.level, |_, level| {
            level.stats.accepted += 1;
            level.stats.queued += 1;
        });
    }

    /// Takes the job of an entry that is in no line any more.
    pub(super) fn stop_queueing(&mut self, key: Key) -> J {
        self.unblock_holders(key);
        let entry = &self.entries[key];

        self.queue.forget(entry);
        self.levels.for_path(entry.claim.level, |_, level| level.stats.queued -= 1);
        if self.stats(ROOT).queued == 0 && self.is_winding_down() {
            self.effects.chores.push(Chore::ReviewWorkers);
        }
        self.entries[key].job.take().expect("the entry is queued")
    }

    /// Sets room aside for waiters. Returns whether there is room and a waiter left.
    #[inline]
    pub(super) fn offer_room(&mut self, pace: Pace) -> bool {
        let mut round = None;
        while let Some((_, &key)) = self.queue.applicants.first_key_value() {
            let (queue, entry) = (&mut self.queue, &mut self.entries[key]);
            if queue.used == queue.limit {
                queue.passing.missed();
                break;
            }
            if pace == Pace::InRounds
                && !queue.passing.admits_one(&mut round, queue.limit - queue.used)
            {
                return true;
            }
            queue.forget(entry);
            queue.passing.served();
            queue.used += 1;
            entry.state = State::HasRoom;
            self.unblock_holders(key);
            self.wake(key);
        }
        self.queue.passing.caught_up();
        false
    }
}
