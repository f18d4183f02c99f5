//! The owning pointer to a job, from when it is boxed until its result is taken.

use std::any::TypeId;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::cell::{BoxedCell, Cell, Header};
use super::free_list::FreeList;
use super::panic::{Failure, PanicSink};
use super::span::InheritedSpan;
use super::task::{Classify, Ending, Stage, Task};
use super::waker::JobWaker;
use crate::stats::Outcome;

/// Whether `F` is so large that it must be boxed before it is wrapped: a debug build copies it on
/// the stack for each wrapper.
pub(crate) const fn needs_own_box<F>() -> bool {
    size_of::<F>() > 8 * 1024
}

pub(crate) struct Job(BoxedCell);

impl Job {
    /// Runs no foreign code, so it may be called under the pool's lock.
    #[inline(always)]
    pub(crate) fn new<F, C>(future: F, span: Option<InheritedSpan>, free: &FreeList) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        C: Classify<F::Output>,
    {
        if const { needs_own_box::<F>() } {
            Self::in_span::<_, C>(Box::pin(future), span, free)
        } else {
            Self::in_span::<_, C>(future, span, free)
        }
    }

    #[inline(always)]
    fn in_span<F, C>(future: F, span: Option<InheritedSpan>, free: &FreeList) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        C: Classify<F::Output>,
    {
        match span {
            None => Self::boxed::<_, C>(future, free),
            Some(span) => Self::boxed::<_, C>(span.around(future), free),
        }
    }

    #[inline(always)]
    fn boxed<F, C>(future: F, free: &FreeList) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        C: Classify<F::Output>,
    {
        let mut source = Stage::<F, C>::new(future);
        let reused = free.take(TypeId::of::<Stage<F, C>>());
        let mut job = Self(reused.unwrap_or_else(|| Cell::boxed(Stage::<F, C>::Empty)));
        *job.header_mut() = Header::default();
        job.task().refill(&mut source);
        job
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        self.0.header()
    }

    #[inline]
    pub(crate) fn header_mut(&mut self) -> &mut Header {
        self.0.as_mut().header_mut()
    }

    /// Where its worker keeps the waker between polls.
    #[inline]
    pub(crate) fn waker(&mut self) -> &mut Option<JobWaker> {
        self.0.as_mut().waker()
    }

    #[inline]
    fn task(&mut self) -> Pin<&mut dyn Task> {
        self.0.as_mut().task()
    }

    /// Once this is ready, what the job captured has been dropped.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, sink: &PanicSink) -> Poll<Outcome> {
        self.task().poll(cx, sink).map(|ending| self.record_ending(ending))
    }

    /// Ends the job without polling its future again.
    #[cold]
    pub(crate) fn cancel(&mut self, sink: &PanicSink) -> Outcome {
        let ending = self.task().cancel(sink);
        *self.waker() = None;
        self.record_ending(ending)
    }

    #[inline]
    fn record_ending(&mut self, (outcome, failed): Ending) -> Outcome {
        self.header_mut().failed = failed;
        outcome
    }

    /// The result of a job that has ended, and whose output is a `T`.
    #[inline]
    pub(crate) fn into_result<T: 'static>(mut self, free: &FreeList) -> Result<T, Failure> {
        let mut result = None;
        self.task().take_result(&mut result);
        free.put(self.0);
        result.expect("the job has ended")
    }

    /// Drops the result of a job that has ended. If it is a panic, it goes to `sink`.
    #[inline]
    pub(crate) fn discard(mut self, sink: &PanicSink, free: &FreeList) {
        self.task().clear(sink);
        free.put(self.0);
    }
}
