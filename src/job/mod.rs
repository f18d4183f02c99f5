//! A user's future with its type erased, and the steps in which it ends.
//!
//! A job ends in two steps so that its slot can be freed in between: first it drops what it
//! captured, and only later does it deliver its result.

mod panic;
mod spares;
mod staged;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;
use stackfuture::StackFuture;
use tracing::{Instrument, Span};

pub(crate) use self::panic::{Panic, PanicHandler, PanicSink, catch};
pub(crate) use self::spares::Spares;
use self::staged::{Staged, Step};
use crate::admission::Ticket;
use crate::stats::Outcome;

/// What fits in a cell: 128 bytes of the user's future, and room for a small result.
const INLINE: usize = 152;

/// Such a future is best boxed at once: in a debug build, each wrapper copies it on the stack.
pub(crate) const fn needs_box<F>() -> bool {
    size_of::<F>() > INLINE
}

/// Why a job gave no output.
pub(crate) enum Failure {
    Cancelled,
    Panicked(Box<Panic>),
}

/// The job's end of the line to whoever awaits its result.
pub(crate) trait Report<T>: Send + 'static {
    const KIND: Kind = Kind::Awaited;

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
    const KIND: Kind = Kind::Detached;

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

/// What a job takes from the pool and the place where it is made.
pub(crate) struct Origin<'a> {
    pub(crate) spares: &'a Spares,
    pub(crate) span: Option<Span>,
}

/// One word, so that it is cheap to pass along. Dropping a job that has not ended delivers
/// nothing, which is right for a refused one.
pub(crate) struct Job(Pin<Box<Cell>>);

pin_project! {
    // The label shares a cache line with the start of the future.
    #[repr(C)]
    struct Cell {
        label: Label,
        #[pin]
        staged: Option<StackFuture<'static, Step, INLINE>>,
    }
}

impl Cell {
    const EMPTY: Self =
        Self { label: Label { ticket: None, stamp: 0, kind: Kind::Detached }, staged: None };
}

/// What the pool notes about a job.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    /// Its slot, once it has one.
    pub(crate) ticket: Option<Ticket>,
    /// Aborts up to this one do not concern it.
    pub(crate) stamp: u64,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Detached,
    Awaited,
    /// Awaited, and ends in its first poll, which belongs on a blocking thread.
    Blocking,
}

impl Job {
    /// Nothing foreign runs in this call.
    #[inline]
    pub(crate) fn new<F, R>(future: F, report: R, origin: Origin<'_>) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        R: Report<F::Output>,
    {
        if const { needs_box::<F>() } {
            Self::in_span(Box::pin(future), report, origin)
        } else {
            Self::in_span(future, report, origin)
        }
    }

    #[inline]
    fn in_span<F, R>(future: F, report: R, Origin { spares, span }: Origin<'_>) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        R: Report<F::Output>,
    {
        let mut cell = spares.take();
        let mut fields = cell.as_mut().project();
        fields.label.kind = R::KIND;
        match span {
            None => fields.staged.set(Some(StackFuture::from_or_box(Staged::new(future, report)))),
            Some(span) => {
                let future = future.instrument(span);
                fields.staged.set(Some(StackFuture::from_or_box(Staged::new(future, report))));
            }
        }
        Self(cell)
    }

    #[inline]
    pub(crate) fn label(&self) -> &Label {
        &self.0.label
    }

    #[inline]
    pub(crate) fn label_mut(&mut self) -> &mut Label {
        self.0.as_mut().project().label
    }

    /// The slot of a job that has one.
    #[inline]
    pub(crate) fn ticket(&self) -> Ticket {
        self.label().ticket.expect("the job has a slot")
    }

    /// Polls the user's future. Once this is ready, what the job captured has been dropped.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, sink: &PanicSink) -> Poll<Outcome> {
        match catch(|| self.staged().poll(cx).map(Step::into_outcome)) {
            Ok(poll) => poll,
            Err(payload) => Poll::Ready(self.fail(sink.failure(payload), sink)),
        }
    }

    /// Ends the job without polling the user's future again.
    #[cold]
    pub(crate) fn fail(&mut self, mut failure: Failure, sink: &PanicSink) -> Outcome {
        // Each try drops something, so there is an end to the panics.
        loop {
            match catch(|| staged::fail(self.staged(), failure)) {
                Ok(step) => return step.into_outcome(),
                Err(payload) => failure = sink.failure(payload),
            }
        }
    }

    /// Delivers the result of a job that has ended. Returns the receiver to wake.
    #[inline(always)]
    pub(crate) fn deliver(mut self, sink: &PanicSink, spares: &Spares) -> Option<Waker> {
        let receiver = match self.label().kind {
            Kind::Detached => None,
            _ => sink.contain(|| staged::step(self.staged()).into_receiver()).flatten(),
        };
        sink.contain(|| self.0.as_mut().project().staged.set(None));
        spares.put(self.0);
        receiver
    }

    #[inline]
    fn staged(&mut self) -> Pin<&mut impl Future<Output = Step>> {
        self.0.as_mut().project().staged.as_pin_mut().expect("a job's cell is full")
    }
}
