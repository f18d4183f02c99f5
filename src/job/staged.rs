//! The typed half of a job. A future is all that can be stored inline, so each step is a poll.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::{Failure, Report};
use crate::base::shim::thread_local;
use crate::stats::Outcome;

thread_local! {
    /// The argument that `poll` has no room for. It is taken in the same call that sets it, so
    /// the cell needs no destructor and works even while its thread ends.
    static FAILURE: Cell<Option<ManuallyDrop<Failure>>> = const { Cell::new(None) };
}

pub(super) enum Step {
    Ended(Outcome),
    Delivered(Option<Waker>),
}

impl Step {
    #[inline]
    pub(super) fn into_outcome(self) -> Outcome {
        let Self::Ended(outcome) = self else { unreachable!("a job ends before it delivers") };
        outcome
    }

    #[inline]
    pub(super) fn into_receiver(self) -> Option<Waker> {
        let Self::Delivered(waker) = self else { unreachable!("a job ends only once") };
        waker
    }
}

/// Takes a step that does not poll the user's future.
#[inline]
pub(super) fn step(staged: Pin<&mut impl Future<Output = Step>>) -> Step {
    match staged.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(step) => step,
        Poll::Pending => unreachable!("only the user's future is ever pending"),
    }
}

pub(super) fn fail(staged: Pin<&mut impl Future<Output = Step>>, failure: Failure) -> Step {
    FAILURE.with(|cell| cell.set(Some(ManuallyDrop::new(failure))));
    step(staged)
}

pin_project! {
    pub(super) struct Staged<F: Future, R> {
        #[pin]
        future: Option<F>,
        result: Option<Result<F::Output, Failure>>,
        report: R,
    }
}

impl<F: Future, R> Staged<F, R> {
    #[inline]
    pub(super) fn new(future: F, report: R) -> Self {
        Self { future: Some(future), result: None, report }
    }
}

impl<F: Future, R: Report<F::Output>> Future for Staged<F, R> {
    type Output = Step;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Step> {
        let mut this = self.project();
        let result = match (FAILURE.with(Cell::take), this.future.as_mut().as_pin_mut()) {
            (Some(failure), _) => Err(ManuallyDrop::into_inner(failure)),
            (None, Some(_)) if this.report.is_aborted() => Err(Failure::Cancelled),
            (None, Some(future)) => match future.poll(cx) {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => {
                    this.report.suspended(cx.waker());
                    return Poll::Pending;
                }
            },
            (None, None) => {
                let receiver = this.result.take().and_then(|result| this.report.deliver(result));
                return Poll::Ready(Step::Delivered(receiver));
            }
        };

        // Any of the drops below may panic, which brings us back here with that failure. They
        // happen one at a time, with the rest stored, so that no two panics can meet.
        if !matches!(this.result, Some(Err(Failure::Panicked(_)))) {
            drop(this.result.replace(result));
        } else {
            drop(result);
        }
        this.future.set(None);
        let outcome = match this.result {
            Some(Err(Failure::Panicked(_))) => Outcome::Panicked,
            Some(Err(Failure::Cancelled)) => Outcome::Cancelled,
            _ => Outcome::Completed,
        };
        if !this.report.is_awaited() {
            drop(this.result.take());
        }
        Poll::Ready(Step::Ended(outcome))
    }
}
