//! Levels that share their capacity with other processes, and use only the slots leased to them.
//!
//! A task outside the limiter obtains the lease. It reads the level's [`Usage`], answers with a
//! [`Grant`], and is notified when the usage has changed in a way that can't wait.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::entry::State;
use super::level::{Condition, Level};
use super::request::{LevelId, Request};
use super::tree::Tree;
use crate::util::Key;

/// What a level may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Grant {
    /// The capacity of all the processes together.
    pub(crate) capacity: usize,
    pub(crate) slots: usize,
    /// From then on it has no slot.
    pub(crate) deadline: Instant,
    /// The slots last reported as blocked wait for slots that are blocked in other processes.
    pub(crate) deadlocked: bool,
}

/// What a level uses and wants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub(crate) running: usize,
    /// The most slots that it had a use for since the last reading.
    pub(crate) demand: usize,
    /// The most slots that one request wanted in that time. If any are `blocked`, it is those plus
    /// what the head of the wait queue wants.
    pub(crate) minimum: usize,
    /// The slots in use, if the holder of each waits for another.
    pub(crate) blocked: usize,
    /// One of those waits can be refused. A wait to have slots back can't.
    pub(crate) can_refuse: bool,
    /// Work is waiting for a slot now.
    pub(crate) has_queue: bool,
    /// A caller has been refused one since the last reading.
    pub(crate) has_refused: bool,
    /// It is closed and idle. Reading this ends the lease.
    pub(crate) drained: bool,
}

/// The state of one level's lease.
#[derive(Default)]
pub(super) struct Lease {
    pub(super) slots: usize,
    /// Nobody will renew it again.
    pub(super) abandoned: bool,
    deadline: Option<Instant>,
    deadlocked: bool,
    last_read: Usage,
    notify: Arc<Notify>,
    // The rest starts afresh at each reading.
    notified: bool,
    /// The most slots that there was a use for.
    peak: usize,
    /// The most slots that one request wanted.
    heaviest: usize,
    /// The slots that refused callers wanted, in all.
    refused: usize,
}

impl Lease {
    pub(super) fn new(notify: Arc<Notify>) -> Self {
        Self { notify, ..Self::default() }
    }

    /// There is a use for `total` slots, and one request wants `slots` of them.
    #[cold]
    pub(super) fn note_demand(&mut self, total: usize, slots: usize) {
        (self.peak, self.heaviest) = (self.peak.max(total), self.heaviest.max(slots));
    }
}

/// The leases that hold, by deadline.
#[derive(Default)]
pub(super) struct Leases(BTreeSet<(Instant, LevelId)>);

impl Leases {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn first_expired(&self, now: Instant) -> Option<LevelId> {
        self.0.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }

    /// Replaces the lease of `id`, or ends it.
    pub(super) fn set<J>(&mut self, tree: &mut Tree<J>, id: LevelId, grant: Option<Grant>) {
        self.forget(tree, id);
        self.0.extend(grant.map(|grant| (grant.deadline, id)));
        let level = &mut tree.levels[id];
        level.stats.capacity = grant.map_or(level.stats.capacity, |grant| grant.capacity);
        let (slots, blocked) = (grant.map_or(0, |grant| grant.slots), level.blocked);
        let lease = lease_of(level);
        (lease.slots, lease.deadline) = (slots, grant.map(|grant| grant.deadline));
        // The grant judges the last reading, which may be out of date.
        lease.deadlocked =
            grant.is_some_and(|grant| grant.deadlocked) && lease.last_read.blocked == blocked;
        tree.recall_down_to(id, slots);
        tree.note_new_setting(id);
    }

    /// Takes `id` out of the index, if it is there.
    #[inline]
    pub(super) fn forget<J>(&mut self, tree: &Tree<J>, id: LevelId) {
        if let Some(deadline) = tree.levels[id].lease.as_ref().and_then(|lease| lease.deadline) {
            self.0.remove(&(deadline, id));
        }
    }

    /// The usage of `id` since the last reading.
    pub(super) fn read<J>(&mut self, tree: &mut Tree<J>, id: LevelId) -> Usage {
        let usage = measure(tree, id, usize::MAX);
        let lease = lease_of(&mut tree.levels[id]);
        (lease.last_read, lease.notified, lease.deadlocked) = (usage, false, false);
        (lease.peak, lease.heaviest, lease.refused) = (0, 0, 0);
        if usage.drained {
            self.set(tree, id, None);
        }
        usage
    }
}

/// A caller that was refused is demand, if a lease was the first thing in its way.
#[cold]
pub(super) fn note_refusal<J>(tree: &mut Tree<J>, request: Request) {
    let is_full = |level: &Level| !level.fits(request.weight) || !level.queue.is_empty();
    let full = tree.path(request.level).find(|(_, level)| is_full(level));
    let Some((id, level)) = full.filter(|(_, level)| level.lease.is_some()) else { return };
    if !tree.is_paused(request.level) {
        let slots = level.slots_for(request.weight);
        let lease = lease_of(&mut tree.levels[id]);
        lease.refused = lease.refused.saturating_add(slots);
        lease.note_demand(0, slots);
        tree.mark_dirty(id);
    }
}

/// The wait queue of the leased level `id` can move no further. Returns whom to notify, if anyone.
pub(super) fn whom_to_notify<J>(tree: &mut Tree<J>, id: LevelId) -> Option<Arc<Notify>> {
    // This runs for every job, so it looks no further than the head of the queue.
    let usage = measure(tree, id, 1);
    let lease = lease_of(&mut tree.levels[id]);
    let (last, slots) = (lease.last_read, lease.slots);
    let is_urgent = usage.demand > last.demand.max(slots)
        || usage.minimum > last.minimum.max(slots)
        || usage.running.max(slots) != last.running.max(slots)
        || (usage.blocked, usage.drained) != (last.blocked, last.drained);
    (is_urgent && !mem::replace(&mut lease.notified, true)).then(|| lease.notify.clone())
}

/// Whether a level from that of `request` up to `top` could move with more slots leased to it. Then
/// `request` does not wait for the holders at `top`.
pub(super) fn withholds_slots<J>(tree: &Tree<J>, request: Key, top: LevelId) -> bool {
    let depth = tree.levels[top].depth;
    let path = tree.path(tree.entries[request].request.level).map(|(_, level)| level);
    path.take_while(|level| level.depth >= depth).any(|level| {
        let (Some(lease), Some(head)) = (&level.lease, level.queue.head()) else { return false };
        let free = level.stats.capacity.saturating_sub(level.stats.running);
        !lease.deadlocked && level.slots_for(tree.entries[head].request.weight) <= free
    })
}

/// Adds the present state of `id` to its peaks, counting at most `entries` of its wait queue.
fn measure<J>(tree: &mut Tree<J>, id: LevelId, entries: usize) -> Usage {
    let level = &tree.levels[id];
    let (running, capacity) = (level.stats.running, level.stats.capacity);
    let started = running - level.reserved;
    let (entries, mut total) =
        if tree.is_paused(id) { (0, started) } else { (entries.min(capacity), running) };
    let mut head_slots = 0;
    for key in level.queue.iter(|key| &tree.entries[key].in_wait_queue).take(entries) {
        let entry = &tree.entries[key];
        let slots = level.slots_for(entry.request.weight);
        let jobs = if let State::Stream(jobs) = &entry.state { jobs.len() } else { 1 };
        let at_once = tree.levels[entry.request.level].stats.capacity.max(slots);
        total = total.saturating_add(slots.saturating_mul(jobs).min(at_once));
        if head_slots == 0 {
            head_slots = slots;
        }
    }
    let blocked = if head_slots > 0 && level.blocked == running { running } else { 0 };
    let drained = tree.is_closed(id) && level.meets(Condition::Idle);
    let reachable = tree.reachable_capacity(id);

    let lease = lease_of(&mut tree.levels[id]);
    lease.note_demand(total.saturating_add(lease.refused), head_slots);
    let minimum = if blocked > 0 { blocked + head_slots } else { lease.heaviest };
    // Slots that an ancestor has no room for are better used by another process.
    let demand = lease.peak.min(reachable).max(started).max(minimum);
    let (has_queue, has_refused) = (head_slots > 0, lease.refused > 0);
    Usage { running, demand, minimum, blocked, can_refuse: false, has_queue, has_refused, drained }
}

pub(super) fn lease_of(level: &mut Level) -> &mut Lease {
    level.lease.as_mut().expect("the level is leased")
}
