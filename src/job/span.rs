//! The `tracing` span that a job takes from its submitter.
//!
//! A span keeps its parent open. If each job opens a span and submits the next job inside it, the
//! chain would grow without end, and closing it would overflow the stack. So after some generations
//! a job is given the span from which its chain began.

use std::cell::RefCell;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tracing::instrument::Instrumented;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, Span};

use crate::shim::thread_local;

/// The most jobs in a row whose spans can be children of one another.
const MAX_GENERATIONS: u32 = 32;

thread_local! {
    /// The ancestry of the job that this thread is polling.
    static ANCESTRY: RefCell<Ancestry> = const { RefCell::new(Ancestry::NONE) };
}

#[inline]
pub(crate) fn current_span() -> Option<Span> {
    // With no subscriber, the level is a much quicker way to learn that there is no span.
    (LevelFilter::current() != LevelFilter::OFF).then(Span::current).filter(|span| !span.is_none())
}

/// A job's place in a chain of jobs, each of which was submitted by the one before.
struct Ancestry {
    /// 1 for a job that was submitted from outside any job.
    generation: u32,
    /// The span that a chain is cut back to. It is set from the second generation on, so that most
    /// jobs need not clone a span.
    origin: Option<Span>,
}

impl Ancestry {
    const NONE: Self = Self { generation: 0, origin: None };

    fn swap_with_current(&mut self) {
        _ = ANCESTRY.try_with(|current| mem::swap(self, &mut current.borrow_mut()));
    }
}

pub(crate) struct InheritedSpan {
    span: Span,
    ancestry: Ancestry,
}

impl InheritedSpan {
    /// For a job that is submitted now.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        current_span().map(Self::inherit)
    }

    fn inherit(span: Span) -> Self {
        let parent = ANCESTRY.try_with(|parent| {
            let parent = parent.borrow();
            (parent.generation, parent.origin.clone())
        });
        let (span, generation, origin) = match parent.unwrap_or((0, None)) {
            (0, _) => (span, 1, None),
            (_, None) => (span.clone(), 2, Some(span)),
            (MAX_GENERATIONS.., Some(origin)) => (origin.clone(), 2, Some(origin)),
            (generation, origin) => (span, generation + 1, origin),
        };
        Self { span, ancestry: Ancestry { generation, origin } }
    }

    pub(super) fn around<F>(self, future: F) -> InSpan<F> {
        InSpan { future: future.instrument(self.span), ancestry: self.ancestry }
    }
}

pin_project! {
    pub(super) struct InSpan<F> {
        #[pin]
        future: Instrumented<F>,
        ancestry: Ancestry,
    }
}

impl<F: Future> Future for InSpan<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        struct SwapBack<'a>(&'a mut Ancestry);

        impl Drop for SwapBack<'_> {
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }

        let this = self.project();
        this.ancestry.swap_with_current();
        let _swap_back = SwapBack(this.ancestry);
        this.future.poll(cx)
    }
}
