//! The results of a group or a stream, from their arrival until they are taken.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use super::finished::{Finished, Unpack};
use crate::pool::Attach;
use crate::scheduler::{Collected, CompletionId, Interest, Scheduler, State};
use crate::shim::AtomicBool;

/// Dropping it aborts its jobs.
pub(super) struct Inbox<T> {
    /// In the order in which the jobs ended.
    pub(super) results: VecDeque<Finished<T>>,
    /// A job has failed.
    pub(super) any_failed: bool,
    /// The limiter has refused its stream, to break a deadlock.
    pub(super) would_deadlock: bool,
    scheduler: Arc<Scheduler>,
    /// Set when its first job is accepted.
    completion: Option<CompletionId>,
    /// The first failure aborts the other jobs.
    fails_fast: bool,
    unpack: Unpack<T>,
    /// Empty, except between a visit to the pool's lock and the call of `unpack` that follows it.
    /// The mutex only makes it `Sync`.
    collected: Mutex<Collected>,
    unfinished: usize,
    /// Says without the lock whether there are results. Set by the first `try_fetch`.
    any_ready: Option<Arc<AtomicBool>>,
}

impl<T> Inbox<T> {
    pub(super) fn new(scheduler: &Arc<Scheduler>, fails_fast: bool) -> Self
    where
        T: 'static,
    {
        Self {
            results: VecDeque::new(),
            any_failed: false,
            would_deadlock: false,
            scheduler: scheduler.clone(),
            completion: None,
            fails_fast,
            unpack: Finished::unpack,
            collected: Mutex::default(),
            unfinished: 0,
            any_ready: None,
        }
    }

    /// The jobs whose results have not come.
    #[inline]
    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Routes a job's result here, at position `index`. Its output must be a `T`. To save locking
    /// again, this also collects the jobs that have ended, so the caller must `unpack` afterwards.
    #[inline]
    pub(super) fn attach(&mut self, index: usize) -> impl Attach {
        move |state, header, effects| {
            let id = *self.completion.get_or_insert_with(|| state.open_completion(self.fails_fast));
            (header.completion, header.index) = (Some(id), index);
            self.unfinished += 1;
            state.collect(id, unlocked(&mut self.collected), None, effects);
        }
    }

    /// Returns whether any results or a refusal have come, and fetches them. If not, `receiver` is
    /// registered to be woken. `under_lock` gets the same answer, before the lock is released.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        receiver: Option<(&Waker, Interest)>,
        under_lock: impl FnOnce(&mut State, CompletionId, bool),
    ) -> bool {
        let Some(id) = self.completion else { return false };
        let any = self.scheduler.update(|state, effects| {
            let any = state.collect(id, unlocked(&mut self.collected), receiver, effects);
            under_lock(state, id, any);
            any
        });
        self.unpack();
        any
    }

    /// Fetches the results that have come. It takes the pool's lock only if there are any.
    #[inline]
    pub(super) fn try_fetch(&mut self) {
        if self.any_ready.as_ref().is_none_or(|any_ready| any_ready.load(Relaxed)) {
            let mut any_ready = self.any_ready.take();
            self.fetch(None, |state, id, _| {
                any_ready.get_or_insert_with(|| state.watch_completion(id));
            });
            self.any_ready = any_ready;
        }
    }

    /// Moves the results out of the jobs that were collected, whose boxes can then be reused.
    #[inline]
    pub(super) fn unpack(&mut self) {
        let collected = unlocked(&mut self.collected);
        self.would_deadlock |= std::mem::take(&mut collected.would_deadlock);
        if !collected.jobs.is_empty() {
            self.unfinished -= collected.jobs.len();
            for job in collected.jobs.drain(..) {
                self.any_failed |= job.header().failed;
                self.results.push_back((self.unpack)(job, &self.scheduler.free_list));
            }
        }
    }

    pub(super) fn abort(&self) {
        if let Some(id) = self.completion {
            self.scheduler.update(|state, effects| state.abort_jobs_of(id, effects));
        }
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        let (scheduler, Some(id)) = (&self.scheduler, self.completion) else { return };
        let mut unread = Collected::default();
        scheduler.update(|state, effects| {
            state.abort_jobs_of(id, effects);
            state.collect(id, &mut unread, None, effects);
            state.close_completion(id, effects);
        });
        for job in unread.jobs {
            job.discard(&scheduler.panics, &scheduler.free_list);
        }
    }
}

#[inline]
fn unlocked(collected: &mut Mutex<Collected>) -> &mut Collected {
    collected.get_mut().unwrap_or_else(PoisonError::into_inner)
}
