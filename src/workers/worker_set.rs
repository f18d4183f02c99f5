//! The workers of one runtime, and the work that waits for them.

use std::collections::{TryReserveError, VecDeque};
use std::mem;

use super::idle_stack::IdleStack;
use crate::effect::{Effect, Effects};
use crate::job::Job;
use crate::shim::Runtime;
use crate::util::Signal;

/// A longer run queue is freed once it is empty.
const MAX_KEPT_CAPACITY: usize = 4096;

/// Reading the clock around every poll would cost a job that suspends a fifth of its speed.
const JOBS_PER_TIMING: u8 = 16;

/// The memory of a set, which `prealloc` reserves ahead.
#[derive(Default)]
pub(super) struct Buffers {
    pub(super) idle: IdleStack,
    pub(super) run_queue: VecDeque<Job>,
}

impl Buffers {
    pub(super) fn preallocated(capacity: usize) -> Result<Self, TryReserveError> {
        let mut run_queue = VecDeque::new();
        run_queue.try_reserve_exact(capacity)?;
        Ok(Self { idle: IdleStack::preallocated(capacity)?, run_queue })
    }
}

pub(super) enum Reaper {
    Absent,
    /// It has no signal once it has been told to stop.
    Running(Option<Signal>),
    /// The runtime has no timers.
    Failed,
}

// What changes with every job comes first, so that few cache lines pass from thread to thread.
#[repr(C)]
pub(super) struct WorkerSet {
    /// Jobs that have their slots, and no worker yet.
    pub(super) run_queue: VecDeque<Job>,
    /// Workers that have been woken or spawned, and have not been polled since.
    pub(super) notified: usize,
    /// Jobs that are to run here once they have a slot. While there are any, one worker stays, so
    /// that they are cancelled if the runtime shuts down.
    pub(super) expected: usize,
    jobs_started: u8,
    /// The last job that was timed was quick.
    jobs_are_quick: bool,
    pub(super) has_lifo_slots: bool,
    pub(super) shut_down: bool,
    pub(super) idle: IdleStack,
    /// Wakes that the next worker to end its poll will send.
    pub(super) deferred: Vec<Effect>,
    /// Each thread can hide one task in its LIFO slot. So of this many notified workers, one can be
    /// stolen, or else every thread is busy and has one to run next.
    pub(super) cover: usize,
    /// How many there are, without those that are exiting.
    pub(super) workers: usize,
    pub(super) exiting: usize,
    pub(super) reaper: Reaper,
    pub(super) runtime: Runtime,
    max_kept_capacity: usize,
}

impl WorkerSet {
    pub(super) fn new(runtime: &Runtime, Buffers { idle, run_queue }: Buffers) -> Self {
        Self {
            runtime: runtime.clone(),
            has_lifo_slots: !runtime.is_current_thread(),
            cover: runtime.threads(),
            notified: 0,
            idle,
            max_kept_capacity: run_queue.capacity().max(MAX_KEPT_CAPACITY),
            run_queue,
            deferred: Vec::new(),
            workers: 0,
            exiting: 0,
            expected: 0,
            reaper: Reaper::Absent,
            shut_down: false,
            jobs_are_quick: false,
            jobs_started: 0,
        }
    }

    /// Whether any job or wake waits for a worker.
    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.run_queue.is_empty() || !self.deferred.is_empty()
    }

    /// Whether work that is left in the backlog will be reached without another wake. A backlog
    /// only ever begins under full cover, and keeps it until it is empty.
    #[inline]
    pub(super) fn is_covered(&self) -> bool {
        self.has_backlog() || self.notified >= self.cover
    }

    /// Notes how long a job took, if that is known, and returns whether the jobs before it were
    /// quick. Only then may its worker go straight on to another.
    #[inline]
    pub(super) fn note_speed(&mut self, was_quick: Option<bool>) -> bool {
        let were_quick = self.jobs_are_quick;
        self.jobs_are_quick = was_quick.unwrap_or(were_quick);
        were_quick
    }

    /// Whether to time the job that starts now.
    #[inline]
    pub(super) fn times_next_job(&mut self) -> bool {
        self.jobs_started = self.jobs_started.wrapping_add(1);
        !self.jobs_are_quick || self.jobs_started % JOBS_PER_TIMING == 0
    }

    #[inline]
    pub(super) fn pop_job(&mut self) -> Option<Job> {
        let job = self.run_queue.pop_front();
        if self.run_queue.is_empty() && self.run_queue.capacity() > self.max_kept_capacity {
            self.run_queue = VecDeque::new();
        }
        job
    }

    #[inline]
    pub(super) fn defer_wakes(&mut self, effects: &mut Effects) {
        let mut others = Effects::default();
        effects.drain(|effect| {
            if effect.can_be_deferred() { self.deferred.push(effect) } else { others.push(effect) }
        });
        mem::swap(effects, &mut others);
    }

    #[inline]
    pub(super) fn send_deferred_wakes(&mut self, effects: &mut Effects) {
        if !self.deferred.is_empty() {
            effects.prepend(&mut self.deferred);
        }
    }

    /// How many workers it has beyond `keep`.
    #[inline]
    pub(super) fn surplus(&self, keep: usize) -> usize {
        self.workers.saturating_sub(keep.max(usize::from(self.expected > 0)))
    }

    pub(super) fn is_unused(&self) -> bool {
        self.workers + self.exiting + self.expected == 0
            && !matches!(self.reaper, Reaper::Running(_))
    }
}
