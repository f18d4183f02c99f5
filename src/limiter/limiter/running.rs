//! Work that has its slots, from the grant until they are free.

use std::mem;

use smallvec::SmallVec;

use super::{Event, Limiter};
use crate::Stats;
use crate::limiter::entry::{EntryId, Position, State};
use crate::limiter::policy::{Feedback, Sample};
use crate::limiter::request::{ROOT, Request, Ticket};
use crate::stats::Outcome;
use crate::util::Key;

impl<J> Limiter<J> {
    /// Acts on an entry that has just got its slots at every level.
    #[inline]
    pub(super) fn grant(&mut self, key: Key) -> Option<Event<J>> {
        let entry = &mut self.tree.entries[key];
        let request = entry.request;
        let (job, ticket) = match &mut entry.state {
            State::Queued(_) => (self.take_queued(key, State::Granted), self.start_running(key)),
            // The slots pass to the first job, and the stream's entry queues again for the rest.
            State::Stream(jobs) => {
                let (job, since, caller) = jobs.pop_front().expect("an empty stream has no place");
                let (has_more, clamped) = (!jobs.is_empty(), entry.clamped.take());
                entry.position = Position::Outside;
                if has_more {
                    self.tree.rejoin(key);
                } else {
                    self.events.extend(
                        entry.completion.map(|completion| Event::StreamEmptied { completion }),
                    );
                }
                let mut ticket = Ticket(None);
                if !self.needs_no_entry(request) {
                    let own = self.tree.insert(request, State::Granted);
                    let entry = &mut self.tree.entries[own];
                    (entry.position, entry.clamped, entry.since) =
                        (Position::Holds, clamped, since);
                    entry.caller = caller;
                    ticket = self.start_running(own);
                }
                (job, ticket)
            }
            State::Returning => return Some(self.finish_return(key)),
            _ => {
                self.stop_waiting(key);
                let entry = &mut self.tree.entries[key];
                (entry.state, entry.moved) = (State::Granted, self.tree.now);
                return entry.notify.take().map(Event::Notify);
            }
        };
        self.tree.update_path(request.level, |level| level.stats.queued -= 1);
        Some(Event::Start(job, ticket))
    }

    #[inline]
    pub(super) fn start_running(&mut self, key: Key) -> Ticket {
        if self.needs_no_entry(self.tree.entries[key].request) {
            self.tree.remove(key);
            return Ticket(None);
        }
        let entry = &mut self.tree.entries[key];
        entry.state = State::Running;
        let arrived = mem::replace(&mut entry.since, self.tree.now);
        if let (true, Some(arrived), Some(now)) = (self.measured, arrived, self.tree.now) {
            self.events.push_back(Event::Waited(entry.request.level, now - arrived));
        }
        Ticket(Some(key))
    }

    /// Frees the slots of work that has ended.
    #[inline(always)]
    pub(crate) fn release(&mut self, ticket: Ticket, outcome: Outcome) {
        let Some(key) = ticket.0 else {
            let stats = &mut self.tree.levels[ROOT].stats;
            stats.running -= 1;
            stats.count(outcome);
            return self.tree.mark_dirty(ROOT);
        };
        self.release_entry(key, outcome);
    }

    fn release_entry(&mut self, key: Key, outcome: Outcome) {
        let entry = &self.tree.entries[key];
        if !matches!(entry.state, State::Cancelled) {
            let without_slots = usize::from(!matches!(entry.state, State::Running));
            self.tree.update_path(entry.request.level, |level| {
                level.stats.count(outcome);
                level.without_slots -= without_slots;
            });
            self.deadlock.unblock(&mut self.tree, key);
            if without_slots > 0 {
                self.events.push_back(Event::Returned(self.tree.id_of(key)));
            }
            self.deadlock.forget_holder(&mut self.tree, key);
            if self.times_holds {
                self.time_hold(key, outcome);
            }
            self.tree.give_back(key);
        }
        self.tree.mark_path_dirty(self.tree.entries[key].request.level);
        self.remove(key);
    }

    fn time_hold(&mut self, key: Key, outcome: Outcome) {
        let entry = &self.tree.entries[key];
        let (Some(granted), Some(now)) = (entry.since, self.tree.now) else { return };
        if self.measured {
            self.events.push_back(Event::Held(entry.request.level, now - granted));
        }
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| !entry.is_idle) {
            let root = &mut self.tree.levels[ROOT];
            let sample = Sample {
                granted,
                now,
                in_use: root.stats.running,
                weight: entry.slots_at(ROOT),
                completed: outcome == Outcome::Completed,
                feedback: entry.feedback,
                saturated: mem::take(&mut self.saturated) || !root.queue.is_empty(),
            };
            root.stats.capacity = adaptive.record(sample, root.stats.capacity);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) {
        if let Some(span) = self.tree.entries[key].caller.take().and_then(|caller| caller.span) {
            self.events.push_back(Event::Drop(span));
        }
        if let Some(anchor) = self.tree.remove(key) {
            self.events.push_back(Event::Drop(anchor));
        }
    }

    /// Passes on what running work has learnt of the backend, if the capacity is adaptive.
    pub(crate) fn report(&mut self, ticket: Ticket, feedback: Feedback) {
        let (Some(key), Some(adaptive)) = (ticket.0, &mut self.adaptive) else { return };
        let entry = &mut self.tree.entries[key];
        entry.feedback = entry.feedback.max(feedback);
        if let (Feedback::Overloaded, Some(now)) = (feedback, self.tree.now) {
            let weight = entry.slots_at(ROOT);
            let Stats { capacity, running, .. } = &mut self.tree.levels[ROOT].stats;
            *capacity = adaptive.push_back(now, weight, *running, *capacity);
            self.tree.mark_dirty(ROOT);
        }
    }

    /// Times a hold from now on. `adaptive` is not told of one that ends idle.
    #[cfg(feature = "tower")]
    pub(crate) fn restart_hold(&mut self, ticket: Ticket, is_idle: bool) {
        if let Some(key) = ticket.0 {
            let entry = &mut self.tree.entries[key];
            (entry.since, entry.is_idle) = (self.tree.now, is_idle);
        }
    }

    /// The entry of running work, which is made now if its slot was only counted.
    pub(crate) fn entry_of(&mut self, ticket: &mut Ticket) -> EntryId {
        let key = *ticket.0.get_or_insert_with(|| {
            self.end_plain_queue();
            let key = self.tree.insert(Request::DEFAULT, State::Running);
            self.tree.entries[key].position = Position::Holds;
            key
        });
        self.tree.id_of(key)
    }

    /// The fewest slots that a ticket holds at any level.
    pub(crate) fn slots(&self, ticket: Ticket) -> usize {
        let Some(entry) = ticket.0.map(|key| &self.tree.entries[key]) else { return 1 };
        self.tree
            .path(entry.request.level)
            .map(|(id, _)| entry.slots_at(id))
            .fold(usize::MAX, usize::min)
    }

    /// Moves `slots` of a ticket's slots to a new ticket, which counts as accepted work.
    pub(crate) fn split(&mut self, ticket: &mut Ticket, slots: usize) -> Option<Ticket> {
        let left = self.slots(*ticket).checked_sub(slots)?;
        let old = self.entry_of(ticket).key;
        let request = self.tree.entries[old].request;
        let new = self.tree.insert(Request { weight: slots, ..request }, State::Running);
        // At levels that did not clamp its weight, it holds more than it has left.
        let held = |(id, _)| (id, self.tree.entries[old].slots_at(id) - slots);
        let held: SmallVec<[_; 4]> = self.tree.path(request.level).map(held).collect();
        let entry = &mut self.tree.entries[old];
        if slots > 0 {
            entry.request.weight = left;
        }
        held.into_iter().for_each(|(id, slots)| entry.set_slots_at(id, slots));
        let (since, caller) = (entry.since, entry.caller.clone());
        let entry = &mut self.tree.entries[new];
        (entry.position, entry.since, entry.caller) = (Position::Holds, since, caller);
        self.tree.update_path(request.level, |level| level.stats.accepted += 1);
        Some(Ticket(Some(new)))
    }
}
