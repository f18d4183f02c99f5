//! Work that awaits its own pool, with its slots or without them.

use super::{Event, Limiter};
use crate::limiter::entry::{EntryId, State};
use crate::limiter::request::Ticket;
use crate::limiter::wait_queue::Rank;
use crate::util::Key;

impl<J> Limiter<J> {
    /// The work of `holder` waits for a waiter or a stream, with its slots or inside `without_slot`.
    pub(crate) fn block(&mut self, holder: &mut Ticket, request: Key, without_slots: bool) {
        if matches!(self.tree.entries[request].state, State::Waiting | State::Stream(_)) {
            let holder = self.entry_of(holder);
            self.note_wait(holder, request, without_slots);
        }
    }

    /// Like `block`, where what it waits for is work inside it that waits to have its slots back.
    pub(crate) fn block_on_return(
        &mut self,
        holder: &mut Ticket,
        inner: EntryId,
        without_slots: bool,
    ) {
        let holder = self.entry_of(holder);
        if holder != inner {
            self.note_wait(holder, inner.key, without_slots);
        }
    }

    fn note_wait(&mut self, holder: EntryId, request: Key, without_slots: bool) {
        if without_slots {
            self.deadlock.block_without_slots(&mut self.tree, holder, request);
        } else {
            self.deadlock.block(&mut self.tree, holder.key, request);
        }
    }

    /// Nobody waits for `stream` any more.
    #[inline]
    pub(crate) fn unblock(&mut self, stream: Key) {
        self.deadlock.unblock(&mut self.tree, stream);
    }

    // Work that gives up its slots for a while. These do nothing once it has ended.

    /// Whether work is without its slots.
    pub(crate) fn is_without_slots(&self, id: EntryId) -> bool {
        self.tree
            .find(id)
            .is_some_and(|key| !matches!(self.tree.entries[key].state, State::Running))
    }

    pub(crate) fn give_up_slots(&mut self, id: EntryId) {
        let Some(key) = self.tree.find(id).filter(|_| !self.is_without_slots(id)) else { return };
        self.tree.give_back(key);
        self.deadlock.recount(&mut self.tree, key);
        let entry = &mut self.tree.entries[key];
        (entry.state, entry.moved) = (State::WithoutSlots, self.tree.now);
        let level = entry.request.level;
        self.tree.update_path(level, |level| level.without_slots += 1);
    }

    /// Asks for the slots again, ahead of everyone else.
    pub(crate) fn ask_for_slots_back(&mut self, id: EntryId) {
        let Some(entry) = self.tree.find(id).map(|key| &mut self.tree.entries[key]) else { return };
        if let State::WithoutSlots = entry.state {
            (entry.state, entry.rank) = (State::Returning, Rank::RETURNING);
            let level = entry.request.level;
            self.deadlock.note_return(id.key);
            self.start_climb(id.key);
            // This may be what completes a deadlock.
            self.tree.mark_path_dirty(level);
        }
    }

    /// Takes the slots back at once, over the limit if need be.
    pub(crate) fn take_slots_back(&mut self, id: EntryId) {
        if self.is_without_slots(id) {
            self.tree.give_back(id.key);
            self.tree.take_all_slots(id.key);
            let event = self.finish_return(id.key);
            self.events.push_back(event);
        }
    }

    pub(super) fn finish_return(&mut self, key: Key) -> Event<J> {
        let entry = &mut self.tree.entries[key];
        entry.state = State::Running;
        // The time without slots is not part of the hold.
        if let (Some(since), Some(left), Some(now)) = (&mut entry.since, entry.moved, self.tree.now)
        {
            *since += now - left;
        }
        let level = entry.request.level;
        self.tree.update_path(level, |level| level.without_slots -= 1);
        self.deadlock.unblock(&mut self.tree, key);
        self.deadlock.recount(&mut self.tree, key);
        Event::Returned(self.tree.id_of(key))
    }
}
