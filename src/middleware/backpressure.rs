//! The layer that takes its slot in `poll_ready`.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use pin_project_lite::pin_project;
use tokio::task::coop;
use tower_layer::Layer;
use tower_service::Service;

use super::BoxError;
use super::call::poll_holding;
use crate::pool::{Slot, poll_and_drop};
use crate::{Pool, SubmitError};

/// Makes a service ready only once it has a slot, from
/// [`LimitLayer::backpressure`](super::LimitLayer::backpressure).
#[derive(Clone, Debug)]
pub struct BackpressureLayer {
    /// Cloning an `Arc` takes half the atomic operations of cloning a `Pool`.
    pub(super) pool: Arc<Pool>,
    pub(super) location: &'static Location<'static>,
}

impl<S> Layer<S> for BackpressureLayer {
    type Service = Backpressure<S>;

    #[inline]
    fn layer(&self, inner: S) -> Backpressure<S> {
        Backpressure::new(inner, Slot::new(self.pool.clone(), self.location))
    }
}

/// The service that [`BackpressureLayer`] makes. Clones share the limit, and start unready.
///
/// From `poll_ready` until `call` it holds a place in line or a slot. Dropping it gives up either,
/// and a slot that was never used counts as completed, as a [`Permit`](crate::Permit) does.
/// [`Pool::shutdown`], [`Pool::release_timeout`] and [`Pool::wait_idle`] wait for that slot, so drop
/// an idle `Balance` before them.
///
/// # Panics
///
/// `call` panics unless `poll_ready` has returned `Ready(Ok(()))` since the last call.
pub struct Backpressure<S> {
    inner: S,
    slot: Slot<Arc<Pool>>,
    /// Kept for the next `call`, because tower discards a service whose `poll_ready` fails.
    refusal: Option<SubmitError>,
}

impl<S> Backpressure<S> {
    #[inline]
    fn new(inner: S, slot: Slot<Arc<Pool>>) -> Self {
        Self { inner, slot, refusal: None }
    }
}

impl<S, Request> Service<Request> for Backpressure<S>
where
    S: Service<Request, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BackpressureFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.refusal.is_some() {
            // A balancer polls again just before it calls, and the refusal may be stale by then.
            // The pool is checked first, because the inner service keeps what it reserves.
            if self.slot.is_free()
                && self.inner.poll_ready(cx).map_err(Into::into)?.is_ready()
                && self.slot.take_if_free()
            {
                self.refusal = None;
                self.slot.set_idle(true);
            }
            return Poll::Ready(Ok(()));
        }
        if !self.slot.is_held() {
            // Yielding for tokio's budget here would make a `LoadShed` refuse with slots free.
            if let Err(reason) = ready!(self.slot.poll_ticket(cx, None)) {
                self.refusal = Some(reason);
                return Poll::Ready(Ok(()));
            }
            self.slot.set_idle(true);
        }
        self.slot.hold(|| self.inner.poll_ready(cx)).map_err(|error| {
            self.slot.complete();
            error.into()
        })
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        if let Some(reason) = self.refusal.take() {
            return BackpressureFuture { state: State::Refused { reason } };
        }
        assert!(self.slot.is_held(), "`poll_ready` must succeed before each `call`");
        let next = self.slot.another();
        let mut slot = mem::replace(&mut self.slot, next);
        slot.set_idle(false);
        let future = Some(slot.hold(|| self.inner.call(request)));
        BackpressureFuture { state: State::Called { future, slot } }
    }
}

impl<S: Clone> Clone for Backpressure<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.slot.another())
    }
}

impl<S: fmt::Debug> fmt::Debug for Backpressure<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backpressure")
            .field("inner", &self.inner)
            .field("pool", self.slot.pool_ref())
            .finish_non_exhaustive()
    }
}

pin_project! {
    /// The response future of [`Backpressure`]. It holds the slot until its last poll.
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the inner future and then frees the slot, which counts as cancelled.
    #[must_use = "futures do nothing unless polled"]
    pub struct BackpressureFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = PinnedState]
    enum State<F> {
        // The future is declared first, so that it is dropped before the slot is free.
        Called { #[pin] future: Option<F>, slot: Slot<Arc<Pool>> },
        Refused { reason: SubmitError },
    }
}

impl<F, Response, Error> Future for BackpressureFuture<F>
where
    F: Future<Output = Result<Response, Error>>,
    Error: Into<BoxError>,
{
    type Output = Result<Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            PinnedState::Called { future, slot } => {
                let response = ready!(poll_holding(slot, || poll_and_drop(future, cx)));
                slot.complete();
                Poll::Ready(response.map_err(Into::into))
            }
            PinnedState::Refused { reason } => {
                // Without a yield, a caller that retries in a loop would starve the slots' holders.
                ready!(coop::poll_proceed(cx)).made_progress();
                Poll::Ready(Err((*reason).into()))
            }
        }
    }
}

impl<F> fmt::Debug for BackpressureFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackpressureFuture").finish_non_exhaustive()
    }
}
