//! The receiving end of one job's result.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::finished::{Finished, Unpack};
use crate::effect::Effects;
use crate::pool::Attach;
use crate::scheduler::{CompletionId, ResultCell, Scheduler, State};

/// A future of the job's result. Dropping it detaches the job.
pub(super) struct Receiver<T> {
    scheduler: Arc<Scheduler>,
    /// `Some` from when the job is accepted until its result is taken. The id is stale once the
    /// cell is filled.
    job: Option<(CompletionId, ResultCell)>,
    unpack: Unpack<T>,
}

impl<T> Receiver<T> {
    #[inline]
    pub(super) fn new(scheduler: &Arc<Scheduler>) -> Self
    where
        T: 'static,
    {
        Self { scheduler: scheduler.clone(), job: None, unpack: Finished::unpack }
    }

    /// Routes a job's result here, at position `index`. Its output must be a `T`.
    #[inline]
    pub(super) fn attach(&mut self, index: usize) -> impl Attach {
        move |state, header, _| {
            let cell = ResultCell::new();
            let id = state.open_completion_for(cell.clone());
            (header.completion, header.index, self.job) = (Some(id), index, Some((id, cell)));
        }
    }

    pub(super) fn abort(&self) {
        self.unless_finished(State::abort_jobs_of);
    }

    pub(super) fn is_finished(&self) -> bool {
        self.job.as_ref().is_none_or(|(_, cell)| cell.is_filled())
    }

    #[inline]
    fn unless_finished(&self, change: fn(&mut State, CompletionId, &mut Effects)) {
        let Some((id, cell)) = &self.job else { return };
        self.scheduler.update(|state, effects| {
            if !cell.is_filled() {
                change(state, *id, effects);
            }
        });
    }
}

impl<T> Future for Receiver<T> {
    type Output = Finished<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<T>> {
        let (_, cell) = self.job.as_ref().expect("`JobHandle` polled after completion");
        let job = ready!(cell.poll(cx.waker()));
        self.job.take().into_iter().for_each(|(_, cell)| cell.recycle());
        Poll::Ready((self.unpack)(job, &self.scheduler.free_list))
    }
}

impl<T> Drop for Receiver<T> {
    #[inline]
    fn drop(&mut self) {
        self.unless_finished(State::close_completion);
        if let Some(unread) = self.job.take().and_then(|(_, cell)| cell.close()) {
            unread.discard(&self.scheduler.panics, &self.scheduler.free_list);
        }
    }
}
