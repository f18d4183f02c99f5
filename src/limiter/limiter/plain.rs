//! Serving the plain queue, and moving its requests into the tree.

use super::{Event, Limiter};
use crate::limiter::entry::State;
use crate::limiter::plain_queue::Place;
use crate::limiter::request::{Priority, ROOT, Request, Ticket};

impl<J> Limiter<J> {
    /// Whether `request` can join the plain queue.
    #[inline]
    pub(super) fn is_plain(&self, request: Request) -> bool {
        self.needs_no_entry(request)
            && request.priority == Priority::Normal
            && self.tree.codel.is_none()
            && self.tree.entries.is_empty()
    }

    /// Gives a free slot to the head of the plain queue, or else queue space to the first waiter that
    /// has none. The places that have space are the first `space_used`.
    #[inline]
    pub(super) fn serve_plain_queue(&mut self) -> Option<Event<J>> {
        let (queue, root) = (&mut self.tree.plain, &mut self.tree.levels[ROOT]);
        while !queue.is_empty() {
            let notify = if root.free() > 0 && !root.paused {
                root.stats.running += 1;
                root.space_used = root.space_used.saturating_sub(1);
                match queue.pop()? {
                    Place::Job(job) => {
                        root.stats.queued -= 1;
                        return Some(Event::Start(job, Ticket(None)));
                    }
                    Place::Waiter(notify) => {
                        root.stats.waiting -= 1;
                        notify
                    }
                }
            } else if root.space_used < self.space.limit().min(queue.len()) {
                root.space_used += 1;
                let Place::Waiter(notify) = queue.at(root.space_used - 1) else {
                    unreachable!("a job has its space")
                };
                notify.take()
            } else {
                break;
            };
            if let Some(notify) = notify {
                return Some(Event::Notify(notify));
            }
        }
        None
    }

    /// Gives each request in the plain queue an entry. It comes before any other entry is made or
    /// looked for.
    #[inline]
    pub(super) fn end_plain_queue(&mut self) {
        if !self.tree.plain.is_empty() {
            self.move_plain_queue();
        }
    }

    #[cold]
    fn move_plain_queue(&mut self) {
        let root = &mut self.tree.levels[ROOT];
        let with_space = root.space_used;
        // Each is counted again below.
        root.stats.waiting = 0;
        for (index, (expected, place)) in self.tree.plain.drain().enumerate() {
            let (state, notify) = match place {
                Place::Job(job) => (State::Queued(job), None),
                Place::Waiter(notify) if index < with_space => (State::HasSpace, notify),
                Place::Waiter(notify) => (State::Waiting, notify),
            };
            let key = self.tree.insert(Request::DEFAULT, state);
            assert_eq!(key, expected);
            let entry = &mut self.tree.entries[key];
            (entry.notify, entry.has_job) = (notify, self.space.exists());
            match entry.state {
                State::Waiting => self.start_waiting(key),
                State::HasSpace => self.waiters.count(&mut self.tree, key, true),
                _ => {}
            }
            self.tree.join_own_level(key);
        }
    }
}
