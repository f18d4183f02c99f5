//! The typed half of a job: first its future, and then its result.

use std::any::Any;
use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::panic::{Failure, PanicSink, catch};
use crate::stats::Outcome;

/// Says whether a job's output is a failure, which makes `try_for_each` abort its other jobs.
pub(crate) trait Classify<T>: Send + 'static {
    fn is_failure(output: &T) -> bool;
}

/// Any output is a success.
pub(crate) struct AnyOutput;

impl<T> Classify<T> for AnyOutput {
    fn is_failure(_: &T) -> bool {
        false
    }
}

/// Only `Ok` is a success.
pub(crate) struct OkOutput;

impl<T, E> Classify<Result<T, E>> for OkOutput {
    fn is_failure(output: &Result<T, E>) -> bool {
        output.is_err()
    }
}

/// How a job ended, and whether that is a failure.
pub(super) type Ending = (Outcome, bool);

/// Nothing unwinds out of these methods.
pub(super) trait Task: Any + Send {
    /// Moves `source`, which is of this task's own type, into this empty one.
    fn refill(self: Pin<&mut Self>, source: &mut dyn Any);

    /// Once this is ready, the future has been dropped.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>, sink: &PanicSink) -> Poll<Ending>;

    /// Drops the future without polling it again.
    fn cancel(self: Pin<&mut Self>, sink: &PanicSink) -> Ending;

    /// Moves the result into `target`, an `Option<Result<Output, Failure>>`.
    fn take_result(self: Pin<&mut Self>, target: &mut dyn Any);

    /// Drops the result, if it is still there.
    fn clear(self: Pin<&mut Self>, sink: &PanicSink);
}

pin_project! {
    #[project = PinnedStage]
    #[project_replace = OwnedStage]
    pub(super) enum Stage<F: Future, C> {
        Running { #[pin] future: F, classify: PhantomData<C> },
        Finished { result: Result<F::Output, Failure> },
        Empty,
    }
}

impl<F: Future, C: Classify<F::Output>> Stage<F, C> {
    #[inline]
    pub(super) fn new(future: F) -> Self {
        Self::Running { future, classify: PhantomData }
    }

    /// Drops the future and stores the result. If that drop panics, the first panic is the result.
    #[inline]
    fn end(
        mut self: Pin<&mut Self>,
        mut result: Result<F::Output, Failure>,
        sink: &PanicSink,
    ) -> Ending {
        if let Err(payload) = catch(|| self.set(Self::Empty)) {
            let mut unused = Err(sink.failure(payload));
            if !matches!(result, Err(Failure::Panicked(_))) {
                mem::swap(&mut result, &mut unused);
            }
            sink.contain(|| drop(unused));
        }
        let ending = match &result {
            Ok(output) => (Outcome::Completed, C::is_failure(output)),
            Err(Failure::Panicked(_)) => (Outcome::Panicked, true),
            Err(Failure::Cancelled) => (Outcome::Cancelled, true),
        };
        self.set(Self::Finished { result });
        ending
    }
}

impl<F, C> Task for Stage<F, C>
where
    F: Future<Output: Send> + Send + 'static,
    C: Classify<F::Output>,
{
    fn refill(mut self: Pin<&mut Self>, source: &mut dyn Any) {
        let source: &mut Self = source.downcast_mut().expect("a box is reused for its own type");
        // Always true. It shows the compiler that there is nothing to drop, so that the future is
        // copied straight into place.
        if let Self::Empty = &*self {
            self.set(mem::replace(source, Self::Empty));
        }
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>, sink: &PanicSink) -> Poll<Ending> {
        let PinnedStage::Running { future, .. } = self.as_mut().project() else {
            unreachable!("a job that has ended is not polled")
        };
        let result = match catch(|| future.poll(cx)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(payload) => Err(sink.failure(payload)),
        };
        Poll::Ready(self.end(result, sink))
    }

    fn cancel(self: Pin<&mut Self>, sink: &PanicSink) -> Ending {
        self.end(Err(Failure::Cancelled), sink)
    }

    fn take_result(self: Pin<&mut Self>, target: &mut dyn Any) {
        if let OwnedStage::Finished { result } = self.project_replace(Self::Empty) {
            *target.downcast_mut().expect("a result is taken as its own type") = Some(result);
        }
    }

    fn clear(mut self: Pin<&mut Self>, sink: &PanicSink) {
        sink.contain(|| self.set(Self::Empty));
    }
}
