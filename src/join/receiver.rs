//! The owner's end of a completion, which knows the type of the results.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::error::JobError;
use crate::effect::Effects;
use crate::job::{Failure, FreeList, Header, Job};
use crate::scheduler::{Collected, CompletionId, Interest, Scheduler, State};

/// A job's result with its position. Dropping it passes a panic to the pool's handler.
pub(super) struct Finished<T> {
    pub(super) index: usize,
    pub(super) result: Result<T, Failure>,
}

impl<T> Finished<T> {
    #[inline]
    pub(super) fn open(self) -> Result<T, JobError> {
        self.result.map_err(|failure| JobError::received(failure, Some(self.index)))
    }
}

/// As a future, it gives the result of its only job.
pub(super) struct Receiver<T> {
    pub(super) scheduler: Arc<Scheduler>,
    /// From when its first job is accepted until it is closed.
    pub(super) completion: Option<CompletionId>,
    aborts_on_drop: bool,
    fails_fast: bool,
    /// `Job::into_result`, whose bound would otherwise be on every method of a handle.
    into_result: fn(Job, &FreeList) -> Result<T, Failure>,
}

impl<T> Receiver<T> {
    /// Dropping it detaches its jobs.
    #[inline]
    pub(super) fn new(scheduler: &Arc<Scheduler>) -> Self
    where
        T: 'static,
    {
        Self {
            scheduler: scheduler.clone(),
            completion: None,
            aborts_on_drop: false,
            fails_fast: false,
            into_result: Job::into_result,
        }
    }

    /// Makes dropping it abort its jobs and, if it `fails_fast`, the first failure too.
    pub(super) fn aborting(mut self, fails_fast: bool) -> Self {
        (self.aborts_on_drop, self.fails_fast) = (true, fails_fast);
        self
    }

    /// Has the result of a job, whose output is a `T`, come here as number `index`.
    #[inline]
    pub(super) fn attach(
        &mut self,
        index: usize,
    ) -> impl FnMut(&mut State, &mut Header, &mut Effects) {
        move |state, header, _| {
            let id = *self.completion.get_or_insert_with(|| state.open_completion(self.fails_fast));
            (header.completion, header.index) = (Some(id), index);
        }
    }

    #[inline]
    pub(super) fn unpack(&self, job: Job) -> Finished<T> {
        let index = job.header().index;
        Finished { index, result: (self.into_result)(job, &self.scheduler.free_list) }
    }

    pub(super) fn abort(&self) {
        if let Some(id) = self.completion {
            self.scheduler.update(|state, effects| state.abort_jobs_of(id, effects));
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.completion.is_none_or(|id| self.scheduler.read(|state| state.is_complete(id)))
    }
}

impl<T> Future for Receiver<T> {
    type Output = Finished<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<T>> {
        let id = self.completion.expect("`JobHandle` polled after completion");
        let mut collected = Collected::default();
        self.scheduler.update(|state, effects| {
            if state.collect(id, &mut collected, Some((cx.waker(), Interest::Count(1))), effects) {
                state.close_completion(id, &mut collected, effects);
            }
        });
        let Some(job) = collected.jobs.pop() else { return Poll::Pending };
        self.completion = None;
        Poll::Ready(self.unpack(job))
    }
}

impl<T> Drop for Receiver<T> {
    #[inline]
    fn drop(&mut self) {
        let (scheduler, Some(id)) = (&self.scheduler, self.completion) else { return };
        let mut unread = Collected::default();
        scheduler.update(|state, effects| {
            if self.aborts_on_drop {
                state.abort_jobs_of(id, effects);
            }
            state.close_completion(id, &mut unread, effects);
        });
        unread
            .jobs
            .into_iter()
            .for_each(|job| job.discard(&scheduler.panics, &scheduler.free_list));
    }
}
