//! Where the jobs of one handle, group or stream go when they end, with their results in them.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use smallvec::SmallVec;

use super::result_cell::ResultCell;
use crate::effect::{Effect, Effects};
use crate::job::Job;
use crate::limiter::EntryId;
use crate::shim::AtomicBool;
use crate::util::{Key, List};

pub(crate) type CompletionId = Key;

/// What a receiver wants to be woken for.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    /// This many results, or the last one, or a failure that ends the rest.
    Count(usize),
    /// The result of the job at this position.
    Index(usize),
}

/// What a receiver fetches, in one go.
#[derive(Default)]
pub(crate) struct Collected {
    /// In the order in which they ended.
    pub(crate) jobs: SmallVec<[Job; 1]>,
    /// It is a stream, and was refused because it would deadlock.
    pub(crate) would_deadlock: bool,
}

#[derive(Default)]
pub(super) struct Completion {
    /// A handle's result goes here, and `ready`, `any_ready` and `receiver` are not used.
    pub(super) cell: Option<ResultCell>,
    ready: Collected,
    /// Whether any job is `ready`, for a receiver that asks often and doesn't wait.
    any_ready: Option<Arc<AtomicBool>>,
    receiver: Option<(Waker, Interest)>,
    /// The jobs that have been accepted and have not ended.
    pub(super) unfinished: usize,
    /// Those of them that were cancelled in the queue, and have yet to be dropped.
    pub(super) cancelled: usize,
    /// Jobs from before this abort epoch are aborted.
    pub(super) aborted_at: u64,
    /// The first failure aborts the other jobs.
    pub(super) fails_fast: bool,
    /// It fails fast, and a job has failed.
    pub(super) has_failed: bool,
    /// The receiver has been dropped.
    pub(super) detached: bool,
    /// The workers of its jobs.
    pub(super) workers: List,
    /// Its queued jobs, and some that no longer are.
    pub(super) queued: Vec<EntryId>,
    /// Its entry in the limiter, if it is a stream that has needed one.
    pub(super) stream: Option<Key>,
}

impl Completion {
    /// Takes a job that has ended. Returns whether that woke the receiver.
    #[inline]
    pub(super) fn deliver(&mut self, job: Job, effects: &mut Effects) -> bool {
        let (index, ends_the_rest) = (job.header().index, self.fails_fast && job.header().failed);
        self.unfinished -= 1;
        // A receiver is not noted as blocked while it has jobs to drop, so it has to be polled again.
        let was_last_cancelled = job.header().cancelled && self.cancelled == 0;
        self.ready.jobs.push(job);
        if self.ready.jobs.len() == 1 {
            self.publish();
        }
        let wanted = self.receiver.as_ref().is_some_and(|(_, interest)| match *interest {
            Interest::Count(count) => {
                self.ready.jobs.len() >= count || self.unfinished == 0 || ends_the_rest
            }
            Interest::Index(awaited) => index == awaited || was_last_cancelled,
        });
        if wanted {
            self.wake_receiver(effects);
        }
        wanted
    }

    /// A flag that says, without the pool's lock, whether there is a job to collect.
    pub(super) fn watch(&mut self) -> Arc<AtomicBool> {
        self.any_ready.insert(Arc::new(AtomicBool::new(!self.ready.jobs.is_empty()))).clone()
    }

    #[inline]
    fn publish(&self) {
        if let Some(any_ready) = &self.any_ready {
            any_ready.store(!self.ready.jobs.is_empty(), Relaxed);
        }
    }

    /// Has the receiver woken for any result. With no job of its stream queued, slots may stand
    /// idle until it brings more.
    #[inline]
    pub(super) fn stop_batching(&mut self, effects: &mut Effects) {
        if let Some((_, Interest::Count(count))) = &mut self.receiver {
            *count = 1;
            if !self.ready.jobs.is_empty() {
                self.wake_receiver(effects);
            }
        }
    }

    /// Whether a job is about to end without needing a slot. A stream takes no more after an abort.
    pub(super) fn has_jobs_to_drop(&self) -> bool {
        self.cancelled > 0 || self.aborted_at > 0
    }

    pub(super) fn refuse(&mut self, effects: &mut Effects) {
        self.ready.would_deadlock = true;
        self.wake_receiver(effects);
    }

    #[inline]
    fn wake_receiver(&mut self, effects: &mut Effects) {
        effects.extend(self.receiver.take().map(|(waker, _)| Effect::WakeReceiver(waker)));
    }

    /// Swaps what has come with `empty`, so that neither side has to allocate again. Returns
    /// whether anything had.
    #[inline]
    pub(super) fn collect(&mut self, empty: &mut Collected) -> bool {
        let any = !self.ready.jobs.is_empty() || self.ready.would_deadlock;
        if any {
            mem::swap(&mut self.ready, empty);
            self.publish();
        }
        any
    }

    #[inline]
    pub(super) fn register(&mut self, waker: &Waker, interest: Interest, effects: &mut Effects) {
        match &mut self.receiver {
            Some((known, old)) if known.will_wake(waker) => *old = interest,
            receiver => {
                let old = receiver.replace((waker.clone(), interest));
                effects.extend(old.map(|(waker, _)| Effect::DropWaker(waker)));
            }
        }
    }

    #[inline]
    pub(super) fn detach(&mut self, effects: &mut Effects) {
        self.detached = true;
        effects.extend(self.receiver.take().map(|(waker, _)| Effect::DropWaker(waker)));
    }
}
