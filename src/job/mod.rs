//! A user's future with its type erased, and the steps in which it ends.
//!
//! A job ends in two steps so that its slot can be freed in between: first it drops what it
//! captured, and only later does it deliver its result.

mod panic;
mod staged;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;
use stackfuture::StackFuture;
use tracing::{Instrument, Span};

pub(crate) use self::panic::{Panic, PanicHandler, PanicSink, catch};
use self::staged::{Staged, Step};
use crate::stats::Outcome;

/// A job of up to this many bytes needs no allocation. It leaves 128 for the user's future, and
/// keeps a worker within three of the 128-byte blocks that tokio allocates tasks in.
const INLINE: usize = 160;

/// Why a job gave no output.
pub(crate) enum Failure {
    Cancelled,
    Panicked(Box<Panic>),
}

/// The job's end of the line to whoever awaits its result.
pub(crate) trait Report<T>: Send + 'static {
    fn is_aborted(&self) -> bool;

    /// The job is suspended. An abort, even one that has just happened, must wake `worker`.
    fn suspended(&mut self, worker: &Waker);

    /// Whether anyone can still receive the result.
    fn is_awaited(&self) -> bool;

    /// Hands the result over. Returns the receiver to wake.
    fn deliver(&mut self, result: Result<T, Failure>) -> Option<Waker>;
}

/// For a job that nobody awaits.
pub(crate) struct Detached;

impl Report<()> for Detached {
    #[inline]
    fn is_aborted(&self) -> bool {
        false
    }

    #[inline]
    fn suspended(&mut self, _: &Waker) {}

    #[inline]
    fn is_awaited(&self) -> bool {
        false
    }

    fn deliver(&mut self, _: Result<(), Failure>) -> Option<Waker> {
        None
    }
}

/// A job has dropped what it captured.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    pub(crate) outcome: Outcome,
    has_result: bool,
}

pin_project! {
    /// Dropping a job that has not ended delivers nothing, which is right for a refused one.
    pub(crate) struct Job {
        #[pin]
        staged: StackFuture<'static, Step, INLINE>,
        blocks_thread: bool,
    }
}

impl Job {
    /// Nothing foreign runs in this call.
    #[inline]
    pub(crate) fn new<F, R>(future: F, report: R, span: Span) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        R: Report<F::Output>,
    {
        // Boxing first spares a debug build's stack the copies that each wrapper would make.
        if const { size_of::<F>() > INLINE } {
            Self::in_span(Box::pin(future), report, span)
        } else {
            Self::in_span(future, report, span)
        }
    }

    #[inline]
    fn in_span<F, R>(future: F, report: R, span: Span) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        R: Report<F::Output>,
    {
        let staged = if span.is_none() {
            StackFuture::from_or_box(Staged::new(future, report))
        } else {
            StackFuture::from_or_box(Staged::new(future.instrument(span), report))
        };
        Self { staged, blocks_thread: false }
    }

    /// Marks a job that ends in its first poll, which belongs on a blocking thread.
    pub(crate) fn blocking(self) -> Self {
        Self { blocks_thread: true, ..self }
    }

    #[inline]
    pub(crate) fn blocks_thread(&self) -> bool {
        self.blocks_thread
    }

    /// Polls the user's future. A panic ends the job.
    #[inline]
    pub(crate) fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        sink: &PanicSink,
    ) -> Poll<Ended> {
        match catch(|| self.as_mut().project().staged.poll(cx)) {
            Ok(poll) => poll.map(Step::into_ended),
            Err(payload) => Poll::Ready(self.fail(sink.failure(payload), sink)),
        }
    }

    /// Ends the job without polling the user's future again.
    pub(crate) fn fail(mut self: Pin<&mut Self>, mut failure: Failure, sink: &PanicSink) -> Ended {
        // Each try drops something, so there is an end to the panics.
        loop {
            match catch(|| staged::fail(self.as_mut().project().staged, failure)) {
                Ok(step) => return step.into_ended(),
                Err(payload) => failure = sink.failure(payload),
            }
        }
    }

    /// Delivers the result of a job that has ended. Returns the receiver to wake.
    #[inline]
    pub(crate) fn deliver(self: Pin<&mut Self>, ended: Ended, sink: &PanicSink) -> Option<Waker> {
        if !ended.has_result {
            return None;
        }
        sink.contain(|| staged::step(self.project().staged).into_receiver()).flatten()
    }
}
