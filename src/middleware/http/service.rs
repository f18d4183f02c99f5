//! The service of [`HttpLimitLayer`], and its response future.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::Held;
use super::request_pool::HttpRequestPool;
use super::timed_slot::TimedSlot;
use super::{DEFAULT_MAX_WAIT, HttpLimitBody, HttpLimitLayer, refusal, response};
use crate::SubmitError;
use crate::middleware::call::Call;
use crate::pool::Slot;

/// The service that [`HttpLimitLayer`] makes. Clones share the limit.
///
/// With the feature `tonic` it has the inner service's name, so tonic's `add_service` takes it.
#[derive(Clone, Debug)]
pub struct HttpLimit<S> {
    pub(super) inner: S,
    pub(super) layer: HttpLimitLayer,
}

impl<S, In, Out> Service<Request<In>> for HttpLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body,
{
    type Response = Response<HttpLimitBody<Out>>;
    type Error = S::Error;
    type Future = HttpLimitFuture<S, In>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (settings, inner) = (&self.layer.settings, self.inner.clone());
        // Taking a request apart copies it, so that is done only for the options that need it.
        let needs_parts =
            settings.bypass.is_some() || settings.select.is_some() || settings.expose_slot;
        let pool = if needs_parts {
            let (mut parts, body) = request.into_parts();
            let pool = HttpRequestPool::choose(settings, &mut parts);
            request = Request::from_parts(parts, body);
            pool
        } else {
            Some(HttpRequestPool::without_hooks(settings))
        };
        HttpLimitFuture {
            is_head: request.method() == Method::HEAD,
            call: Call::new(inner, request, pool, settings.location),
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for HttpLimit<S> {
    const NAME: &'static str = S::NAME;
}

pin_project! {
    /// The response future of [`HttpLimit`]. It holds no slot before its first poll or after its last.
    ///
    /// # Cancel safety
    ///
    /// Dropping it gives up the place in line, and the inner service is never called; or it drops
    /// the inner future and then frees the slot, which counts as cancelled.
    #[must_use = "futures do nothing unless polled"]
    pub struct HttpLimitFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        call: Call<S, Request<In>, HttpRequestPool>,
        is_head: bool,
    }
}

impl<S, In, Out> Future for HttpLimitFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<HttpLimitBody<Out>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Err(reason) = ready!(self.as_mut().call().poll_admission(cx, Some(DEFAULT_MAX_WAIT)))
        {
            return Poll::Ready(Ok(self.refuse(reason)));
        }
        let response = ready!(self.as_mut().call().poll_response(cx));
        let needs_inspection = |slot: &Slot<HttpRequestPool>| {
            slot.is_adaptive() || slot.pool_ref().settings().hold_through_body.is_some()
        };
        if self.as_mut().call().slot().as_ref().is_some_and(needs_inspection) {
            let response = response.map(|response| self.as_mut().inspect(response));
            self.call().complete();
            return Poll::Ready(response);
        }
        self.call().complete();
        Poll::Ready(response.map(|response| response.map(|body| HttpLimitBody::new(body, None))))
    }
}

impl<S: Service<Request<In>>, In> HttpLimitFuture<S, In> {
    #[inline]
    fn call(self: Pin<&mut Self>) -> Pin<&mut Call<S, Request<In>, HttpRequestPool>> {
        self.project().call
    }

    /// Reports the response to an adaptive pool. With `hold_through_body`, moves the slot into it.
    #[inline(never)]
    fn inspect<Out: Body>(
        self: Pin<&mut Self>,
        response: Response<Out>,
    ) -> Response<HttpLimitBody<Out>> {
        let this = self.project();
        let (head, body) = response.into_parts();
        let slot = this.call.slot();
        let max = slot.as_ref().and_then(|slot| {
            let settings = slot.pool_ref().settings();
            slot.report(|| response::head_feedback(&head, settings.overload_if.as_deref()));
            settings.hold_through_body
        });
        let held = max.and_then(|max| {
            let remaining = if *this.is_head { Some(0) } else { response::length(&head, &body) };
            let slot = slot.take_if(|_| remaining != Some(0))?;
            Some(Held { slot: TimedSlot::new(slot, max), remaining })
        });
        Response::from_parts(head, HttpLimitBody::new(body, held))
    }

    #[cold]
    fn refuse<Out>(mut self: Pin<&mut Self>, reason: SubmitError) -> Response<HttpLimitBody<Out>> {
        let slot = self.as_mut().call().slot().as_ref().expect("only a pool refuses");
        let settings = slot.pool_ref().settings().clone();
        let (parts, _) = self.call().end_refused().into_parts();
        let mut response = (settings.on_reject)(reason, &parts);
        refusal::conform(&mut response, &parts);
        response.map(HttpLimitBody::refusal)
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for HttpLimitFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpLimitFuture").finish_non_exhaustive()
    }
}
