//! What the limiter does when a lease is renewed, or ends.

use tokio::time::Instant;

use super::Limiter;
use crate::limiter::entry::State;
use crate::limiter::lease::{self, Grant, Usage};
use crate::limiter::request::{LevelId, ROOT, Request};

impl<J> Limiter<J> {
    pub(crate) fn is_leased(&self, level: LevelId) -> bool {
        self.tree.levels[level].lease.is_some()
    }

    /// Whether `expire_leases` has to be called before each change.
    #[inline]
    pub(crate) fn holds_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    #[inline(never)]
    pub(crate) fn expire_leases(&mut self, now: Instant) {
        while let Some(id) = self.leases.first_expired(now) {
            self.end_lease(id);
        }
    }

    pub(crate) fn renew_lease(&mut self, id: LevelId, grant: Grant, now: Instant) {
        self.leases.set(&mut self.tree, id, Some(grant));
        self.expire_leases(now);
    }

    /// Closes `id` for good, and cancels the jobs that would wait for ever.
    pub(crate) fn abandon_lease(&mut self, id: LevelId) {
        lease::lease_of(&mut self.tree.levels[id]).abandoned = true;
        self.cancel_within(id, |_| true);
        self.close(id);
    }

    fn end_lease(&mut self, id: LevelId) {
        self.leases.set(&mut self.tree, id, None);
        // A waiter can learn of its slots any time later, so it goes back to the front.
        for key in self.tree.entries_within(id).into_iter().rev() {
            if let state @ State::Granted = &mut self.tree.entries[key].state {
                *state = State::Waiting;
                self.start_waiting(key);
                self.tree.recall(key, id);
            }
        }
    }

    pub(crate) fn read_usage(&mut self, id: LevelId) -> Usage {
        let usage = self.leases.read(&mut self.tree, id);
        Usage { can_refuse: usage.blocked > 0 && self.deadlock.can_refuse(&self.tree, id), ..usage }
    }

    /// A caller found no room, and could not wait.
    pub(crate) fn note_no_room(&mut self, request: Request) {
        if request.level != ROOT {
            lease::note_refusal(&mut self.tree, request);
        }
    }
}
