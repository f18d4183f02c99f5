//! One request in `Limit` or `HttpLimit`: it takes a slot, and then calls the inner service.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::SubmitError;
use crate::limiter::Feedback;
use crate::pool::{PoolRef, Slot};

pin_project! {
    pub(super) struct Call<S, Request, P>
    where
        S: Service<Request>,
        P: PoolRef,
    {
        // Declared first, so that it is dropped before the slot is free.
        #[pin]
        stage: Stage<S, Request, S::Future>,
        slot: Option<Slot<P>>,
    }
}

impl<S: Service<Request>, Request, P: PoolRef> Call<S, Request, P> {
    #[inline]
    pub(super) fn new(
        service: S,
        request: Request,
        pool: Option<P>,
        location: &'static Location<'static>,
    ) -> Self {
        Self {
            slot: pool.map(|pool| Slot::new(pool, location)),
            stage: Stage::Unsent { service, request: Some(request) },
        }
    }

    /// Ready once the request has its slot, or at once if it bypasses the limit.
    #[inline]
    pub(super) fn poll_admission(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        default_wait: Option<Duration>,
    ) -> Poll<Result<(), SubmitError>> {
        let Some(slot) = self.slot() else { return Poll::Ready(Ok(())) };
        // As with tower's own limit, a free slot costs none of tokio's cooperative budget.
        if slot.is_held() || slot.take_on_fast_path() {
            return Poll::Ready(Ok(()));
        }
        slot.poll_acquire(cx, default_wait)
    }

    /// Drives the inner service for an admitted request. The slot is still held afterwards.
    #[inline]
    pub(super) fn poll_response(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S::Response, S::Error>> {
        let this = self.project();
        match this.slot {
            Some(slot) => poll_holding(slot, || this.stage.poll(cx)),
            None => this.stage.poll(cx),
        }
    }

    /// Frees the slot of a request that has its response.
    #[inline]
    pub(super) fn complete(self: Pin<&mut Self>) {
        let slot = self.slot();
        if let Some(slot) = slot {
            slot.complete();
        }
        *slot = None;
    }

    /// Gives back a request that was refused, and drops its clone of the service.
    #[cold]
    pub(super) fn end_refused(self: Pin<&mut Self>) -> Request {
        let this = self.project();
        *this.slot = None;
        match this.stage.project_replace(Stage::Done) {
            OwnedStage::Unsent { request: Some(request), .. } => request,
            _ => unreachable!("a refused request was never sent"),
        }
    }

    /// `None` if the request bypasses the limit, or has ended.
    #[inline]
    pub(super) fn slot(self: Pin<&mut Self>) -> &mut Option<Slot<P>> {
        self.project().slot
    }
}

/// Polls the inner service as the holder of `slot`, and reports its error to the pool.
#[inline]
pub(super) fn poll_holding<T, E>(
    slot: &mut Slot<impl PoolRef>,
    poll: impl FnOnce() -> Poll<Result<T, E>>,
) -> Poll<Result<T, E>> {
    let poll = slot.hold(poll);
    if let Poll::Ready(Err(_)) = poll {
        slot.report(|| Feedback::Failed);
    }
    poll
}

pin_project! {
    #[project = PinnedStage]
    #[project_replace = OwnedStage]
    enum Stage<S, Request, F> {
        Unsent { service: S, request: Option<Request> },
        Sent { #[pin] future: F },
        Done,
    }
}

impl<S: Service<Request>, Request> Future for Stage<S, Request, S::Future> {
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let PinnedStage::Unsent { service, request } = self.as_mut().project() {
            if let Err(error) = ready!(service.poll_ready(cx)) {
                self.set(Self::Done);
                return Poll::Ready(Err(error));
            }
            let future = service.call(request.take().expect("a request is sent once"));
            self.set(Self::Sent { future });
        }
        let PinnedStage::Sent { future } = self.as_mut().project() else {
            panic!("a response future was polled after completion");
        };
        let response = future.poll(cx);
        if response.is_ready() {
            self.set(Self::Done);
        }
        response
    }
}
