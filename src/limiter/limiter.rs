//! The life of a request, from its arrival until its slots are free.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::deadlock::DeadlockDetector;
use super::entry::{EntryId, Position, State};
use super::fast_path::{FastPath, Loan};
use super::holders::{self, Hold};
use super::lease::{self, Grant, Leases, Usage};
use super::level::{Anchor, Condition, Kind, Level};
use super::max_waiting::MaxWaiting;
use super::policy::{Adaptive, Codel, Feedback, Sample};
use super::queue_space::QueueSpace;
use super::request::{Caller, LevelId, ROOT, Request, Ticket};
use super::tree::{Step, Tree};
use super::wait_queue::Rank;
use crate::stats::Outcome;
use crate::util::{Key, Signal};
use crate::{Stats, SubmitError};

/// A longer buffer of events is freed once it is empty.
const EVENTS_KEPT: usize = 256;

pub(crate) struct Options {
    pub(crate) capacity: usize,
    pub(crate) queue: usize,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) codel: Option<Codel>,
    pub(crate) adaptive: Option<Adaptive>,
    /// Whether to report [`Event::Waited`] and [`Event::Held`].
    pub(crate) measured: bool,
    /// Whether it is told of callers.
    pub(crate) tracked: bool,
}

/// What a caller may do now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// Take its slots.
    Acquire,
    /// Put its job in the queue.
    Enqueue,
    Wait,
    Refused(SubmitError),
}

/// Something for the limiter's user to do.
pub(crate) enum Event<J> {
    /// A queued job has its slots.
    Start(J, Ticket),
    /// A queued job is cancelled. Its ticket holds no slot, and is given back once it is dropped.
    Cancel(J, Ticket),
    /// A waiter should check again.
    Notify(Arc<Notify>),
    Fire(Signal),
    DropAnchor(Anchor),
    /// Work that had given up its slots has them back, or has ended and needs them no more.
    Returned(EntryId),
    /// The last queued job of the stream with this tag has got its slots.
    StreamEmptied {
        tag: Key,
    },
    /// The stream with this tag would deadlock. If it had no queued job to cancel, the deadlock
    /// lasts until its other jobs are aborted.
    StreamRefused {
        tag: Key,
        abort: bool,
    },
    Waited(LevelId, Duration),
    Held(LevelId, Duration),
}

/// `J` is an accepted job. After any change, the user takes events until there are none.
pub(crate) struct Limiter<J> {
    tree: Tree<J>,
    events: VecDeque<Event<J>>,
    /// The levels below the root whose signals and deadlocks are checked once nothing can move.
    settled: Vec<LevelId>,
    /// How many of those are known not to be deadlocked. One that changes is added again.
    not_deadlocked: usize,
    space: QueueSpace,
    waiters: MaxWaiting,
    deadlock: DeadlockDetector,
    leases: Leases,
    adaptive: Option<Box<Adaptive>>,
    /// A request has found the root full since `adaptive` was last told.
    saturated: bool,
    measured: bool,
    /// Whether it matters how long each slot is held.
    times_holds: bool,
    /// Who makes the request that comes next.
    caller: Option<Caller>,
    /// While the fast path is open.
    loan: Option<Loan>,
}

impl<J> Limiter<J> {
    pub(crate) fn new(options: Options) -> Self {
        let mut root = Level::new(options.capacity, Kind::Pool);
        root.max_waiting = options.max_waiting;
        Self {
            tree: Tree::new(root, options.codel),
            events: VecDeque::new(),
            settled: Vec::new(),
            not_deadlocked: 0,
            space: QueueSpace::new(options.queue),
            waiters: MaxWaiting::default(),
            deadlock: DeadlockDetector::default(),
            leases: Leases::default(),
            times_holds: options.measured || options.tracked || options.adaptive.is_some(),
            caller: None,
            adaptive: options.adaptive.map(Box::new),
            saturated: false,
            measured: options.measured,
            loan: None,
        }
    }

    /// Whether it has to be told the time before each change.
    pub(crate) fn needs_time(&self) -> bool {
        self.times_holds || self.tree.codel.is_some()
    }

    /// Callers may read the clock in one order and get here in another, so time never goes back.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.tree.now = self.tree.now.max(Some(now));
    }

    #[inline]
    pub(crate) fn stats(&self, level: LevelId) -> &Stats {
        &self.tree.levels[level].stats
    }

    /// Comes first under the lock: it makes the counts exact.
    #[inline]
    pub(crate) fn close_fast_path(&mut self, fast_path: &FastPath) {
        if self.loan.is_some() {
            self.repay(fast_path);
        }
    }

    #[inline(never)]
    fn repay(&mut self, fast_path: &FastPath) {
        let Some((taken, freed)) = self.loan.take().map(|loan| fast_path.close(loan)) else {
            return;
        };
        let stats = &mut self.tree.levels[ROOT].stats;
        stats.accepted += taken;
        stats.completed += freed;
        // Either count alone may outgrow a `usize`, but the slots in use never do.
        stats.running = stats.running.wrapping_add(taken.wrapping_sub(freed) as usize);
    }

    /// Comes last under the lock, if at all. It opens only if a free slot is all that decides.
    pub(crate) fn open_fast_path(&mut self, fast_path: &FastPath) {
        let root = &self.tree.levels[ROOT];
        let is_simple = !(root.closed || root.paused || root.is_watched() || self.times_holds);
        let free = root.stats.capacity.checked_sub(root.stats.running).filter(|_| is_simple);
        self.loan = free.map(|free| fast_path.open(free));
    }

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
        if self.is_only_counted(request) {
            let stats = &mut self.tree.levels[ROOT].stats;
            stats.running += 1;
            stats.accepted += 1;
            return Ticket(None);
        }
        let key = self.insert(request, State::Granted);
        self.tree.take_all_slots(key);
        self.acquire_waiter(key)
    }

    /// After the verdict `Enqueue`.
    #[inline]
    pub(crate) fn enqueue(&mut self, request: Request, job: J) -> EntryId {
        let key = self.insert(request, State::Queued(job));
        let id = self.tree.id_of(key);
        self.space.take(&mut self.tree, request.level);
        self.count_queued(request.level);
        self.enter(key);
        id
    }

    /// After the verdict `Wait`. `None` if there is no place for one more waiter.
    #[inline]
    pub(crate) fn wait(&mut self, request: Request, has_job: bool) -> Option<Key> {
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
            self.enter(key);
        }
        Some(key)
    }

    /// Counts a refusal that is returned to a caller.
    pub(crate) fn count_refusal(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| level.stats.rejected += 1);
    }

    #[inline]
    fn insert(&mut self, request: Request, state: State<J>) -> Key {
        let key = self.tree.insert(request, state);
        if self.caller.is_some() {
            self.tree.entries[key].caller = self.caller.take();
        }
        key
    }

    #[inline]
    fn is_only_counted(&self, request: Request) -> bool {
        request.is_one_root_slot() && !self.times_holds
    }

    #[inline]
    fn count_queued(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| {
            level.stats.accepted += 1;
            level.stats.queued += 1;
        });
    }

    #[inline]
    fn enter(&mut self, key: Key) {
        if self.tree.climb(key, Some(self.tree.entries[key].request.level)) {
            let event = self.grant(key);
            self.events.extend(event);
        }
    }

    // Waiters.

    #[inline]
    pub(crate) fn check_waiter(&self, key: Key) -> Verdict {
        match self.tree.entries[key].state {
            State::Granted => Verdict::Acquire,
            State::HasSpace => Verdict::Enqueue,
            State::Refused(reason) => Verdict::Refused(reason),
            _ => Verdict::Wait,
        }
    }

    /// After the verdict `Wait`. The waiter is to check again when it is notified, and at the time
    /// that is returned, if any. The error is that CoDel sheds it.
    #[inline]
    pub(crate) fn keep_waiting(
        &mut self,
        key: Key,
        notify: &Arc<Notify>,
    ) -> Result<Option<Instant>, SubmitError> {
        let entry = &mut self.tree.entries[key];
        entry.notify.get_or_insert_with(|| notify.clone());
        let is_on_trial = |(adaptive, now): (&Adaptive, _)| adaptive.is_on_trial(now);
        self.tree.review(key, self.adaptive.as_deref().zip(self.tree.now).is_some_and(is_on_trial))
    }

    /// After the verdict `Acquire`.
    #[inline]
    pub(crate) fn acquire_waiter(&mut self, key: Key) -> Ticket {
        let level = self.tree.entries[key].request.level;
        self.tree.update_path(level, |level| level.stats.accepted += 1);
        self.start_running(key)
    }

    /// After the verdict `Enqueue`. The job keeps the waiter's place.
    pub(crate) fn enqueue_waiter(&mut self, key: Key, job: J) -> EntryId {
        self.waiters.count(&mut self.tree, key, false);
        let entry = &mut self.tree.entries[key];
        entry.state = State::Queued(job);
        let level = entry.request.level;
        if let Position::Waits(id) = entry.position {
            self.tree.lose_waiter(id);
        }
        self.count_queued(level);
        self.tree.id_of(key)
    }

    /// A waiter gives up, or has learnt of its refusal. What it was given goes to the next.
    pub(crate) fn leave(&mut self, key: Key) {
        self.withdraw_waiter(key);
        self.remove(key);
    }

    fn refuse(&mut self, key: Key, reason: SubmitError) {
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
    fn start_waiting(&mut self, key: Key) {
        self.waiters.count(&mut self.tree, key, true);
        if self.space.exists() && self.tree.entries[key].has_job {
            self.space.add_waiter(&mut self.tree, key);
        }
    }

    #[inline]
    fn stop_waiting(&mut self, key: Key) {
        self.deadlock.unblock(&mut self.tree, key);
        self.waiters.count(&mut self.tree, key, false);
        self.space.remove_waiter(&mut self.tree, key);
        let entry = &self.tree.entries[key];
        if let (State::HasSpace, level) = (&entry.state, entry.request.level) {
            self.space.give_back(&mut self.tree, level);
        }
    }

    #[inline]
    fn notify(&mut self, key: Key) {
        if let Some(notify) = self.tree.entries[key].notify.take() {
            self.events.push_back(Event::Notify(notify));
        }
    }

    // Queued jobs and streams.

    /// A stream bounds its own jobs, so they take no queue space.
    pub(crate) fn open_stream(&mut self, request: Request, tag: Key) -> Key {
        let key = self.tree.insert(request, State::Stream(Box::default()));
        self.tree.entries[key].tag = Some(tag);
        key
    }

    /// Queues a job behind the other jobs of `stream`.
    #[inline]
    pub(crate) fn enqueue_streamed(&mut self, stream: Key, job: J) {
        let entry = &mut self.tree.entries[stream];
        let State::Stream(jobs) = &mut entry.state else { unreachable!("the entry is a stream") };
        jobs.push_back((job, self.tree.now, self.caller.take()));
        let (level, is_first) = (entry.request.level, jobs.len() == 1);
        self.count_queued(level);
        if is_first {
            self.tree.rejoin(stream);
        }
    }

    #[inline]
    pub(crate) fn has_queued(&self, stream: Key) -> bool {
        self.tree.entries[stream].position != Position::Outside
    }

    pub(crate) fn close_stream(&mut self, stream: Key) {
        self.cancel(stream, |_| true);
        self.deadlock.unblock(&mut self.tree, stream);
        self.remove(stream);
    }

    /// Whether `id` is still a queued job.
    pub(crate) fn queued(&self, id: EntryId) -> Option<Key> {
        self.tree.find(id).filter(|&key| matches!(self.tree.entries[key].state, State::Queued(_)))
    }

    /// Cancels the queued jobs at `top` and below that are `unwanted`. Returns how many they were.
    pub(crate) fn cancel_within(&mut self, top: LevelId, unwanted: impl Fn(&J) -> bool) -> usize {
        if self.stats(top).queued == 0 {
            return 0;
        }
        self.tree.entries_within(top).into_iter().map(|key| self.cancel(key, &unwanted)).sum()
    }

    /// Cancels the queued jobs of one entry that are `unwanted`. Returns how many they were.
    pub(crate) fn cancel(&mut self, key: Key, unwanted: impl Fn(&J) -> bool) -> usize {
        let entry = &mut self.tree.entries[key];
        let request = entry.request;
        let count = match &mut entry.state {
            State::Queued(job) if unwanted(job) => {
                let job = self.take_queued(key, State::Cancelled);
                self.tree.give_back(key);
                self.events.push_back(Event::Cancel(job, Ticket(Some(key))));
                1
            }
            State::Stream(jobs) => {
                let (cancelled, kept): (VecDeque<_>, _) =
                    mem::take(&mut **jobs).into_iter().partition(|(job, ..)| unwanted(job));
                **jobs = kept;
                if jobs.is_empty() {
                    self.tree.give_back(key);
                }
                let count = cancelled.len();
                for (job, _, caller) in cancelled {
                    let own = self.tree.insert(request, State::Cancelled);
                    self.tree.entries[own].caller = caller;
                    self.events.push_back(Event::Cancel(job, Ticket(Some(own))));
                }
                count
            }
            _ => return 0,
        };
        self.tree.update_path(request.level, |level| {
            level.stats.queued -= count;
            level.stats.cancelled += count as u64;
        });
        count
    }

    #[inline]
    fn take_queued(&mut self, key: Key, next: State<J>) -> J {
        let entry = &mut self.tree.entries[key];
        let (State::Queued(job), level) =
            (mem::replace(&mut entry.state, next), entry.request.level)
        else {
            unreachable!("the entry is a queued job")
        };
        self.space.give_back(&mut self.tree, level);
        job
    }

    // Running work.

    /// Acts on an entry that has just got its slots at every level.
    #[inline]
    fn grant(&mut self, key: Key) -> Option<Event<J>> {
        let entry = &mut self.tree.entries[key];
        let request = entry.request;
        let (job, ticket) = match &mut entry.state {
            State::Queued(_) => (self.take_queued(key, State::Granted), self.start_running(key)),
            State::Stream(jobs) => {
                let (job, since, caller) = jobs.pop_front().expect("an empty stream has no place");
                let (has_more, clamped) = (!jobs.is_empty(), entry.clamped.take());
                entry.position = Position::Outside;
                if has_more {
                    self.tree.rejoin(key);
                } else {
                    self.events.extend(entry.tag.map(|tag| Event::StreamEmptied { tag }));
                }
                let mut ticket = Ticket(None);
                if !self.is_only_counted(request) {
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
    fn start_running(&mut self, key: Key) -> Ticket {
        if self.is_only_counted(self.tree.entries[key].request) {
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
            let released = usize::from(!matches!(entry.state, State::Running));
            self.tree.update_path(entry.request.level, |level| {
                level.stats.count(outcome);
                level.released -= released;
            });
            self.deadlock.unblock(&mut self.tree, key);
            if released > 0 {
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
    fn remove(&mut self, key: Key) {
        if let Some(span) = self.tree.entries[key].caller.take().and_then(|caller| caller.span) {
            self.events.push_back(Event::DropAnchor(span));
        }
        if let Some(anchor) = self.tree.remove(key) {
            self.events.push_back(Event::DropAnchor(anchor));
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
        entry.request.weight = left;
        held.into_iter().for_each(|(id, slots)| entry.set_slots_at(id, slots));
        let (since, caller) = (entry.since, entry.caller.clone());
        let entry = &mut self.tree.entries[new];
        (entry.position, entry.since, entry.caller) = (Position::Holds, since, caller);
        self.tree.update_path(request.level, |level| level.stats.accepted += 1);
        Some(Ticket(Some(new)))
    }

    /// The work of `holder` waits for a waiter or a stream.
    pub(crate) fn block(&mut self, holder: &mut Ticket, request: Key) {
        if matches!(self.tree.entries[request].state, State::Waiting | State::Stream(_)) {
            let holder = self.entry_of(holder).key;
            self.deadlock.block(&mut self.tree, holder, request);
        }
    }

    /// Like `block`, inside `without_slot`.
    pub(crate) fn block_without_slots(&mut self, holder: &mut Ticket, request: Key) {
        if matches!(self.tree.entries[request].state, State::Waiting | State::Stream(_)) {
            let holder = self.entry_of(holder);
            self.deadlock.block_without_slots(&mut self.tree, holder, request);
        }
    }

    /// The work of `holder` waits for work inside it, which waits to have its slots back.
    pub(crate) fn block_on_return(&mut self, holder: &mut Ticket, inner: EntryId) {
        let holder = self.entry_of(holder).key;
        if holder != inner.key {
            self.deadlock.block(&mut self.tree, holder, inner.key);
        }
    }

    /// Nobody waits for `stream` any more.
    #[inline]
    pub(crate) fn unblock(&mut self, stream: Key) {
        self.deadlock.unblock(&mut self.tree, stream);
    }

    // Work that gives up its slots for a while. These do nothing once it has ended.

    /// Whether work is without its slots.
    pub(crate) fn is_released(&self, id: EntryId) -> bool {
        self.tree
            .find(id)
            .is_some_and(|key| !matches!(self.tree.entries[key].state, State::Running))
    }

    pub(crate) fn give_up_slots(&mut self, id: EntryId) {
        let Some(key) = self.tree.find(id).filter(|_| !self.is_released(id)) else { return };
        self.tree.give_back(key);
        self.deadlock.recount(&mut self.tree, key);
        let entry = &mut self.tree.entries[key];
        (entry.state, entry.moved) = (State::Released, self.tree.now);
        let level = entry.request.level;
        self.tree.update_path(level, |level| level.released += 1);
    }

    /// Asks for the slots again, ahead of everyone else.
    pub(crate) fn ask_for_slots_back(&mut self, id: EntryId) {
        let Some(entry) = self.tree.find(id).map(|key| &mut self.tree.entries[key]) else { return };
        if let State::Released = entry.state {
            (entry.state, entry.rank) = (State::Returning, Rank::RETURNING);
            let level = entry.request.level;
            self.enter(id.key);
            // This may be what completes a deadlock.
            self.tree.mark_path_dirty(level);
        }
    }

    /// Takes the slots back at once, over the limit if need be.
    pub(crate) fn take_slots_back(&mut self, id: EntryId) {
        if self.is_released(id) {
            self.tree.give_back(id.key);
            self.tree.take_all_slots(id.key);
            let event = self.finish_return(id.key);
            self.events.push_back(event);
        }
    }

    fn finish_return(&mut self, key: Key) -> Event<J> {
        let entry = &mut self.tree.entries[key];
        entry.state = State::Running;
        // The time without slots is not part of the hold.
        if let (Some(since), Some(left), Some(now)) = (&mut entry.since, entry.moved, self.tree.now)
        {
            *since += now - left;
        }
        let level = entry.request.level;
        self.tree.update_path(level, |level| level.released -= 1);
        self.deadlock.unblock(&mut self.tree, key);
        self.deadlock.recount(&mut self.tree, key);
        Event::Returned(self.tree.id_of(key))
    }

    // Jobs, as far as aborts and drains concern them.

    #[inline]
    fn level_of(&self, ticket: Ticket) -> LevelId {
        ticket.0.map_or(ROOT, |key| self.tree.entries[key].request.level)
    }

    #[inline]
    pub(crate) fn add_job(&mut self, level: LevelId) {
        self.tree.update_path(level, |level| level.jobs += 1);
    }

    /// `epoch` is the abort epoch in which the job was accepted, or last found not to be aborted.
    #[inline]
    pub(crate) fn remove_job(&mut self, ticket: Ticket, epoch: u64) {
        self.tree.update_path(self.level_of(ticket), |level| {
            level.jobs -= 1;
            if epoch < level.aborted_at {
                level.aborted_jobs -= 1;
            }
        });
    }

    /// Notes which worker runs a job, for an abort of its level.
    #[inline]
    pub(crate) fn set_worker(&mut self, ticket: Ticket, worker: Key) {
        if let Some(key) = ticket.0 {
            self.tree.entries[key].tag = Some(worker);
        }
    }

    /// Aborts the jobs at `top` and below that were accepted before `epoch` began.
    pub(crate) fn abort(&mut self, top: LevelId, epoch: u64) {
        let level = &mut self.tree.levels[top];
        (level.aborted_at, level.aborted_jobs) = (epoch, level.jobs);
        self.cancel_within(top, |_| true);
    }

    pub(crate) fn is_aborted(&self, ticket: Ticket, epoch: u64) -> bool {
        self.tree.path(self.level_of(ticket)).any(|(_, level)| epoch < level.aborted_at)
    }

    /// The workers of the jobs at `top` and below, which must not be the root.
    pub(crate) fn workers_within(&self, top: LevelId) -> impl Iterator<Item = Key> {
        let entries = self.tree.entries_within(top).into_iter().map(|key| &self.tree.entries[key]);
        entries
            .filter(|entry| !matches!(entry.state, State::Stream(_)))
            .filter_map(|entry| entry.tag)
    }

    // Seeing inside.

    /// Says who makes the request that comes next. Returns the last caller, if it made none.
    #[inline]
    pub(crate) fn set_caller(&mut self, caller: Option<Caller>) -> Option<Caller> {
        mem::replace(&mut self.caller, caller)
    }

    /// The caller that was set takes over the slots of `ticket`, and the one before it is set.
    pub(crate) fn swap_caller(&mut self, ticket: Ticket) {
        if let Some(key) = ticket.0 {
            mem::swap(&mut self.tree.entries[key].caller, &mut self.caller);
        }
    }

    pub(crate) fn holders(&self, level: LevelId) -> Vec<Hold> {
        holders::within(&self.tree, level)
    }

    pub(crate) fn find_overdue(&mut self, age: Duration) -> (Vec<Hold>, Option<Instant>) {
        holders::find_overdue(&mut self.tree, age)
    }

    pub(crate) fn overdue(&self) -> usize {
        self.tree.overdue
    }

    /// The measured subpools from `level` upwards, and the root.
    pub(crate) fn measured_levels(&self, level: LevelId) -> impl Iterator<Item = LevelId> {
        self.tree.path(level).filter(|(id, level)| level.measured || *id == ROOT).map(|(id, _)| id)
    }

    /// A measured subpool whose figures may have changed since it was last returned.
    pub(crate) fn next_changed_level(&mut self) -> Option<LevelId> {
        self.tree.changed.pop().inspect(|&id| self.tree.levels[id].changed = false)
    }

    // Levels.

    #[inline]
    pub(crate) fn add_level(&mut self, parent: LevelId, level: Level) -> LevelId {
        self.tree.add_level(parent, level)
    }

    /// Nothing refers to `level` any more: no handle, child or entry.
    pub(crate) fn remove_level(&mut self, level: LevelId) {
        self.leases.forget(&self.tree, level);
        self.tree.remove_level(level);
    }

    /// Sets those of a key's bounds that are given.
    pub(crate) fn set_bounds(
        &mut self,
        id: LevelId,
        waiting: Option<usize>,
        queued: Option<usize>,
    ) {
        let level = &mut self.tree.levels[id];
        (level.max_waiting, level.max_queued) =
            (waiting.or(level.max_waiting), queued.or(level.max_queued));
        self.space.reorder(&self.tree, id);
        self.tree.mark_dirty(ROOT);
    }

    /// The most slots that work at `level` can have, given its ancestors.
    #[inline]
    pub(crate) fn reachable_capacity(&self, level: LevelId) -> usize {
        self.tree.reachable_capacity(level)
    }

    pub(crate) fn free(&self, level: LevelId) -> usize {
        self.tree.levels[level].free()
    }

    /// The most slots that the root can have until it is next tuned.
    pub(crate) fn highest_capacity(&self) -> usize {
        self.adaptive.as_ref().map_or(self.stats(ROOT).capacity, |adaptive| adaptive.highest())
    }

    pub(crate) fn tune(&mut self, id: LevelId, capacity: usize) {
        let adaptive = self.adaptive.as_mut().filter(|_| id == ROOT);
        self.tree.levels[id].stats.capacity = adaptive.map_or(capacity, |it| it.tune(capacity));
        self.settings_changed(id);
    }

    pub(crate) fn pause(&mut self, id: LevelId) {
        self.tree.set_paused(id, true);
        self.tree.recall_down_to(id, 0);
        self.settings_changed(id);
    }

    pub(crate) fn resume(&mut self, top: LevelId) {
        if self.tree.levels[top].paused {
            self.tree.set_paused(top, false);
            self.tree.subtree(top).into_iter().for_each(|id| self.settings_changed(id));
        }
    }

    /// Nobody has a handle to resume `id` with, unless it is a key that can be got again.
    pub(crate) fn resume_unless_remembered(&mut self, id: LevelId) {
        if !matches!(self.tree.levels[id].kind, Kind::Key { remembered: true, .. }) {
            self.resume(id);
        }
    }

    pub(crate) fn is_paused(&self, level: LevelId) -> bool {
        self.tree.is_paused(level)
    }

    pub(crate) fn close(&mut self, top: LevelId) {
        self.tree.levels[top].closed = true;
        for key in self.tree.entries_within(top) {
            if let State::Waiting | State::HasSpace | State::Granted = self.tree.entries[key].state
            {
                self.refuse(key, SubmitError::Closed);
            }
        }
        for id in self.tree.subtree(top) {
            self.tree.set_paused(id, false);
            self.events.extend(self.tree.levels[id].on_close.take().map(Event::Fire));
            self.settings_changed(id);
        }
    }

    pub(crate) fn reopen(&mut self, id: LevelId) {
        let level = &mut self.tree.levels[id];
        level.closed = level.lease.as_ref().is_some_and(|lease| lease.abandoned);
        self.settings_changed(id);
    }

    #[inline]
    pub(crate) fn is_closed(&self, level: LevelId) -> bool {
        self.tree.is_closed(level)
    }

    /// Undoes the settings of a key. With a `capacity` it starts afresh from that. Without one it
    /// goes back to its first, and no later setting keeps it in the tree.
    pub(crate) fn reset_key(&mut self, id: LevelId, capacity: Option<usize>) {
        let level = &mut self.tree.levels[id];
        let Kind::Key { first_capacity, .. } = level.kind else { return };
        let first_capacity = capacity.unwrap_or(first_capacity);
        level.kind = Kind::Key { first_capacity, remembered: capacity.is_some() };
        (level.stats.capacity, level.closed) = (first_capacity, false);
        self.resume(id);
        self.settings_changed(id);
    }

    fn settings_changed(&mut self, id: LevelId) {
        self.tree.update_path(id, |_| {});
        self.tree.mark_path_dirty(id);
        self.events.extend(self.tree.levels[id].review_anchor().map(Event::DropAnchor));
    }

    /// A signal for when `condition` is next met at `id`, unless it is met now.
    pub(crate) fn watch(&mut self, id: LevelId, condition: Condition) -> Option<Signal> {
        let level = &mut self.tree.levels[id];
        if level.meets(condition) {
            return None;
        }
        let signals = level.signals.get_or_insert_default();
        Some(signals[condition as usize].get_or_insert_default().clone())
    }

    /// A signal for when `id` or an ancestor is next closed, unless one is now.
    pub(crate) fn watch_close(&mut self, id: LevelId) -> Option<Signal> {
        (!self.is_closed(id)).then(|| self.tree.levels[id].on_close.get_or_insert_default().clone())
    }

    #[inline]
    fn fire(&mut self, id: LevelId) {
        if self.tree.levels[id].signals.is_some() {
            self.fire_signals(id);
        }
    }

    fn fire_signals(&mut self, id: LevelId) {
        let level = &mut self.tree.levels[id];
        let Some(mut signals) = level.signals.take() else { return };
        for (signal, condition) in signals.iter_mut().zip(Condition::ALL) {
            self.events.extend(signal.take_if(|_| level.meets(condition)).map(Event::Fire));
        }
        level.signals = signals.iter().any(Option::is_some).then_some(signals);
    }

    // Leased levels.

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

    // What follows from a change.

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
                if self.events.is_empty() && self.events.capacity() > EVENTS_KEPT {
                    self.events = VecDeque::new();
                }
                return Some(event);
            }
            if !self.tree.is_dirty() {
                return None;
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
                Step::Settled(ROOT) => self.review(),
                Step::Settled(id) => {
                    let level = &self.tree.levels[id];
                    if level.signals.is_some() || level.blocked > 0 {
                        self.settled.push(id);
                    }
                    if level.lease.is_some() {
                        self.events.extend(lease::review(&mut self.tree, id).map(Event::Notify));
                    }
                }
            }
        }
    }

    /// No wait queue can move. Gives out queue space, breaks a deadlock, or else fires signals.
    #[inline]
    fn review(&mut self) {
        while let Some(key) = self.space.offer(&mut self.tree) {
            self.tree.entries[key].state = State::HasSpace;
            self.deadlock.unblock(&mut self.tree, key);
            self.notify(key);
        }
        if !self.deadlock.is_empty() && !self.tree.is_dirty() && self.break_deadlock() {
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

    /// Refuses one request if any level that has changed is deadlocked. Only one, because that
    /// may set several levels moving.
    fn break_deadlock(&mut self) -> bool {
        let victim = |id: &LevelId| self.deadlock.victim(&self.tree, *id);
        let unchecked = &self.settled[self.not_deadlocked..];
        self.not_deadlocked += unchecked.iter().take_while(|id| victim(id).is_none()).count();
        let Some(key) = victim(self.settled.get(self.not_deadlocked).unwrap_or(&ROOT)) else {
            return false;
        };
        match self.tree.entries[key].tag {
            // A return is never refused.
            _ if matches!(self.tree.entries[key].state, State::Returning) => {
                if self.tree.force(key) {
                    let event = self.finish_return(key);
                    self.events.push_back(event);
                }
            }
            Some(tag) => {
                let abort = self.cancel(key, |_| true) == 0;
                self.deadlock.unblock(&mut self.tree, key);
                self.events.push_back(Event::StreamRefused { tag, abort });
            }
            None => self.refuse(key, SubmitError::WouldDeadlock),
        }
        true
    }
}
