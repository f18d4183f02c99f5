//! What follows from a change: slots and queue space are given out, and deadlocks are broken.

use std::collections::VecDeque;

use super::{Event, Limiter};
use crate::SubmitError;
use crate::limiter::entry::State;
use crate::limiter::lease;
use crate::limiter::request::{LevelId, ROOT};
use crate::limiter::tree::Step;

/// A longer buffer of events is freed once it is empty.
const MAX_KEPT_CAPACITY: usize = 256;

impl<J> Limiter<J> {
    /// Whether `next_event` may have any.
    #[inline]
    pub(crate) fn has_changed(&self) -> bool {
        self.tree.is_dirty() || !self.events.is_empty()
    }

    /// Gives out whatever slots and queue space are free, in order, until there is something to do.
    #[inline(always)]
    pub(crate) fn next_event(&mut self) -> Option<Event<J>> {
        loop {
            if let Some(event) = self.events.pop_front() {
                if self.events.is_empty() && self.events.capacity() > MAX_KEPT_CAPACITY {
                    self.events = VecDeque::new();
                }
                return Some(event);
            }
            if !self.tree.is_dirty() {
                return None;
            }
            if let Some(event) = self.serve_plain_queue() {
                return Some(event);
            }
            match self.tree.step() {
                Step::Granted(key) => {
                    if let Some(event) = self.grant(key) {
                        return Some(event);
                    }
                }
                // Each wait queue has its own CoDel, so the waiter needs a new time for its review.
                Step::Moved(key) if self.tree.codel.is_some() => self.notify(key),
                Step::Moved(_) => {}
                Step::Settled(ROOT) => self.finish_dispatch(),
                Step::Settled(id) => {
                    let level = &self.tree.levels[id];
                    if level.signals.is_some() || level.blocked > 0 {
                        self.settled.push(id);
                    }
                    if level.lease.is_some() {
                        self.events
                            .extend(lease::whom_to_notify(&mut self.tree, id).map(Event::Notify));
                    }
                }
            }
        }
    }

    /// No wait queue can move. Gives out queue space, breaks a deadlock, or else fires signals.
    #[inline]
    fn finish_dispatch(&mut self) {
        while let Some(key) = self.space.offer(&mut self.tree) {
            self.tree.entries[key].state = State::HasSpace;
            self.deadlock.unblock(&mut self.tree, key);
            self.notify(key);
        }
        if !self.deadlock.is_empty() && !self.tree.is_dirty() && self.break_deadlock() {
            // Another pass has to follow, and `mark_dirty` would skip a root that is not watched.
            self.tree.levels[ROOT].dirty = true;
        }
        if !self.tree.is_dirty() {
            while let Some(id) = self.settled.pop() {
                self.not_deadlocked = 0;
                self.fire(id);
            }
            self.fire(ROOT);
        }
    }

    /// Refuses or forces one request if any level that has changed is deadlocked. Only one, because
    /// that may set several levels moving.
    fn break_deadlock(&mut self) -> bool {
        let victim = |id: &LevelId| self.deadlock.victim(&self.tree, *id);
        let unchecked = &self.settled[self.not_deadlocked..];
        self.not_deadlocked += unchecked.iter().take_while(|id| victim(id).is_none()).count();
        let id = *self.settled.get(self.not_deadlocked).unwrap_or(&ROOT);
        let Some(key) = victim(&id) else { return false };
        match self.tree.entries[key].completion {
            // Work that wants its slots back is never refused.
            _ if self.tree.entries[key].is_returning() => {
                if self.tree.force(key, id) {
                    let event = self.finish_return(key);
                    self.events.push_back(event);
                }
            }
            Some(completion) => {
                let abort = self.cancel(key, |_| true) == 0;
                self.deadlock.unblock(&mut self.tree, key);
                self.events.push_back(Event::StreamRefused { completion, abort });
            }
            None => self.refuse(key, SubmitError::WouldDeadlock),
        }
        true
    }
}
