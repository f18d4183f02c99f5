//! What a caller is told, and its time as a waiter.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Event, Limiter, Verdict};
use crate::SubmitError;
use crate::limiter::entry::{EntryId, Position, State};
use crate::limiter::max_waiting::MaxWaiting;
use crate::limiter::plain_queue::{Place, WaiterStatus};
use crate::limiter::request::{LevelId, ROOT, Request, Ticket, WaiterId};
use crate::util::Key;

impl<J> Limiter<J> {
    // Newcomers.

    #[inline(always)]
    pub(crate) fn check(&mut self, request: Request, has_job: bool) -> Verdict {
        if self.tree.is_clear_for(request) {
            return Verdict::Acquire;
        }
        if self.tree.is_closed(request.level) {
            return Verdict::Refused(SubmitError::Closed);
        }
        if self.adaptive.is_some() {
            self.saturated |= !self.tree.levels[ROOT].fits(request.weight);
        }
        if has_job && self.space.admits(&self.tree, request.level) {
            Verdict::Enqueue
        } else {
            Verdict::Wait
        }
    }

    /// After the verdict `Acquire`.
    #[inline]
    pub(crate) fn acquire(&mut self, request: Request) -> Ticket {
        if self.needs_no_entry(request) {
            let stats = &mut self.tree.levels[ROOT].stats;
            stats.running += 1;
            stats.accepted += 1;
            return Ticket(None);
        }
        let key = self.insert(request, State::Granted);
        self.tree.take_all_slots(key);
        self.acquire_entry(key)
    }

    /// After the verdict `Enqueue`. A job that `needs_id` gets one, with which it can be cancelled.
    #[inline]
    pub(crate) fn enqueue(&mut self, request: Request, job: J, needs_id: bool) -> Option<EntryId> {
        if !needs_id && self.is_plain(request) {
            self.tree.plain.push(Place::Job(job));
            self.tree.levels[ROOT].space_used += 1;
            self.count_queued(ROOT);
            return None;
        }
        let key = self.insert(request, State::Queued(job));
        let id = self.tree.id_of(key);
        self.space.take(&mut self.tree, request.level);
        self.count_queued(request.level);
        self.start_climb(key);
        Some(id)
    }

    /// After the verdict `Wait`. `None` if there is no place for one more waiter.
    #[inline]
    pub(crate) fn wait(&mut self, request: Request, has_job: bool) -> Option<WaiterId> {
        // The plain queue gives out queue space by position, so each waiter in it has to want some.
        if !self.is_plain(request) || (self.space.exists() && !has_job) {
            return self.wait_in_tree(request, has_job).map(WaiterId::Entry);
        }
        MaxWaiting::full_level(&self.tree, ROOT).is_none().then(|| {
            self.tree.levels[ROOT].stats.waiting += 1;
            WaiterId::Plain(self.tree.plain.push(Place::Waiter(None)))
        })
    }

    fn wait_in_tree(&mut self, request: Request, has_job: bool) -> Option<Key> {
        self.end_plain_queue();
        while let Some(full) = MaxWaiting::full_level(&self.tree, request.level) {
            self.refuse(self.waiters.victim(&self.tree, full, request)?, SubmitError::Overload);
        }
        let key = self.insert(request, State::Waiting);
        self.tree.entries[key].has_job = has_job;
        self.start_waiting(key);
        if self.tree.is_dirty() {
            // A displaced waiter may have left slots free. They go out in order, and only once the
            // caller can be notified.
            self.tree.join_own_level(key);
        } else {
            self.start_climb(key);
        }
        Some(key)
    }

    /// Counts a refusal that is returned to a caller.
    pub(crate) fn count_refusal(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| level.stats.rejected += 1);
    }

    #[inline]
    fn insert(&mut self, request: Request, state: State<J>) -> Key {
        self.end_plain_queue();
        let key = self.tree.insert(request, state);
        if self.caller.is_some() {
            self.tree.entries[key].caller = self.caller.take();
        }
        key
    }

    /// Whether the root's count is all the record that `request` needs while it runs.
    #[inline]
    pub(super) fn needs_no_entry(&self, request: Request) -> bool {
        request.is_one_root_slot() && !self.times_holds
    }

    #[inline]
    pub(super) fn count_queued(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| {
            level.stats.accepted += 1;
            level.stats.queued += 1;
        });
    }

    #[inline]
    pub(super) fn start_climb(&mut self, key: Key) {
        if self.tree.climb(key, Some(self.tree.entries[key].request.level)) {
            let event = self.grant(key);
            self.events.extend(event);
        }
    }

    // Waiters.

    #[inline]
    fn find(&self, waiter: WaiterId) -> WaiterStatus {
        match waiter {
            WaiterId::Entry(key) => WaiterStatus::Entry(key),
            WaiterId::Plain(number) => self.tree.plain.find(number),
        }
    }

    /// The entry of a waiter, which is made now if it is still in the plain queue.
    pub(crate) fn entry_of_waiter(&mut self, waiter: WaiterId) -> Option<Key> {
        if let WaiterStatus::Waiting(_) = self.find(waiter) {
            self.end_plain_queue();
        }
        if let WaiterStatus::Entry(key) = self.find(waiter) { Some(key) } else { None }
    }

    #[inline]
    pub(crate) fn check_waiter(&self, waiter: WaiterId) -> Verdict {
        match self.find(waiter) {
            WaiterStatus::Granted => Verdict::Acquire,
            WaiterStatus::Waiting(ahead) if ahead < self.tree.levels[ROOT].space_used => {
                Verdict::Enqueue
            }
            WaiterStatus::Waiting(_) => Verdict::Wait,
            WaiterStatus::Revoked => Verdict::Refused(SubmitError::Closed),
            WaiterStatus::Entry(key) => match self.tree.entries[key].state {
                State::Granted => Verdict::Acquire,
                State::HasSpace => Verdict::Enqueue,
                State::Refused(reason) => Verdict::Refused(reason),
                _ => Verdict::Wait,
            },
        }
    }

    /// After the verdict `Wait`. The waiter is to check again when it is notified, and at the time
    /// that is returned, if any. The error is that CoDel sheds it.
    #[inline]
    pub(crate) fn keep_waiting(
        &mut self,
        waiter: WaiterId,
        notify: &Arc<Notify>,
    ) -> Result<Option<Instant>, SubmitError> {
        let key = match self.find(waiter) {
            WaiterStatus::Entry(key) => key,
            WaiterStatus::Waiting(ahead) => {
                if let Place::Waiter(unset @ None) = self.tree.plain.at(ahead) {
                    *unset = Some(notify.clone());
                }
                return Ok(None);
            }
            WaiterStatus::Granted | WaiterStatus::Revoked => {
                unreachable!("the verdict was to wait")
            }
        };
        let entry = &mut self.tree.entries[key];
        entry.notify.get_or_insert_with(|| notify.clone());
        let adaptive = self.adaptive.as_deref().zip(self.tree.now);
        let in_trial_grace = adaptive.is_some_and(|(adaptive, now)| adaptive.in_trial_grace(now));
        self.tree.check_codel(key, in_trial_grace)
    }

    /// After the verdict `Acquire`.
    #[inline]
    pub(crate) fn acquire_waiter(&mut self, waiter: WaiterId) -> Ticket {
        if let WaiterStatus::Entry(key) = self.find(waiter) {
            return self.acquire_entry(key);
        }
        self.tree.plain.forget_grant();
        self.tree.levels[ROOT].stats.accepted += 1;
        Ticket(None)
    }

    #[inline]
    fn acquire_entry(&mut self, key: Key) -> Ticket {
        let level = self.tree.entries[key].request.level;
        self.tree.update_path(level, |level| level.stats.accepted += 1);
        self.start_running(key)
    }

    /// Like `enqueue`, for a waiter. The job keeps the waiter's place.
    pub(crate) fn enqueue_waiter(
        &mut self,
        waiter: WaiterId,
        job: J,
        needs_id: bool,
    ) -> Option<EntryId> {
        if let (WaiterStatus::Waiting(ahead), false) = (self.find(waiter), needs_id) {
            *self.tree.plain.at(ahead) = Place::Job(job);
            self.tree.levels[ROOT].stats.waiting -= 1;
            self.count_queued(ROOT);
            return None;
        }
        let key = self.entry_of_waiter(waiter).expect("the waiter has queue space");
        self.waiters.count(&mut self.tree, key, false);
        let entry = &mut self.tree.entries[key];
        entry.state = State::Queued(job);
        let level = entry.request.level;
        if let Position::Waits(id) = entry.position {
            self.tree.lose_waiter(id);
        }
        self.count_queued(level);
        Some(self.tree.id_of(key))
    }

    /// A waiter gives up, or has learnt of its refusal. What it was given goes to the next.
    pub(crate) fn leave(&mut self, waiter: WaiterId) {
        if let Some(key) = self.entry_of_waiter(waiter) {
            self.withdraw_waiter(key);
            self.remove(key);
        } else if let WaiterStatus::Granted = self.find(waiter) {
            self.tree.plain.forget_grant();
            self.tree.levels[ROOT].stats.running -= 1;
            self.tree.mark_dirty(ROOT);
        }
    }

    pub(super) fn refuse(&mut self, key: Key, reason: SubmitError) {
        self.withdraw_waiter(key);
        self.tree.entries[key].state = State::Refused(reason);
        self.notify(key);
    }

    fn withdraw_waiter(&mut self, key: Key) {
        self.tree.give_back(key);
        if self.tree.entries[key].is_waiter() {
            self.stop_waiting(key);
        }
    }

    #[inline]
    pub(super) fn start_waiting(&mut self, key: Key) {
        self.waiters.count(&mut self.tree, key, true);
        if self.space.exists() && self.tree.entries[key].has_job {
            self.space.add_waiter(&mut self.tree, key);
        }
    }

    #[inline]
    pub(super) fn stop_waiting(&mut self, key: Key) {
        self.deadlock.unblock(&mut self.tree, key);
        self.waiters.count(&mut self.tree, key, false);
        self.space.remove_waiter(&mut self.tree, key);
        let entry = &self.tree.entries[key];
        if let (State::HasSpace, level) = (&entry.state, entry.request.level) {
            self.space.give_back(&mut self.tree, level);
        }
    }

    #[inline]
    pub(super) fn notify(&mut self, key: Key) {
        if let Some(notify) = self.tree.entries[key].notify.take() {
            self.events.push_back(Event::Notify(notify));
        }
    }
}
