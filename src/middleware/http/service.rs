//! The service of [`HttpLimitLayer`], and its response future.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::lease::Lease;
use super::{DEFAULT_MAX_WAIT, HttpLimitBody, HttpLimitLayer, Settings, refusal};
use crate::SubmitError;
use crate::middleware::call::{Call, Lane};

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
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let settings = &self.layer.settings;
        let (parts, body) = request.into_parts();
        let bypass = settings.bypass.as_ref().is_some_and(|bypass| bypass(&parts));
        let lane = Lane::choose(settings, bypass, || settings.select.as_ref()?(&parts));
        let request = Request::from_parts(parts, body);
        HttpLimitFuture { call: Call::new(self.inner.clone(), request, lane) }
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
        call: Call<S, Request<In>, Settings>,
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
        let streams = response.as_ref().is_ok_and(|response| !response.body().is_end_stream());
        let lease = if streams { self.as_mut().lease() } else { None };
        self.call().complete();
        Poll::Ready(response.map(|response| response.map(|body| HttpLimitBody::new(body, lease))))
    }
}

impl<S: Service<Request<In>>, In> HttpLimitFuture<S, In> {
    #[inline]
    fn call(self: Pin<&mut Self>) -> Pin<&mut Call<S, Request<In>, Settings>> {
        self.project().call
    }

    #[inline]
    fn lane(self: Pin<&mut Self>) -> Option<&Lane<Settings>> {
        self.call().slot().as_ref().map(|slot| slot.pool())
    }

    /// Takes the slot away for the response body, if the layer holds it that long.
    #[inline]
    fn lease(mut self: Pin<&mut Self>) -> Option<Lease> {
        let max = self.as_mut().lane()?.settings.hold_through_body?;
        Some(Lease::new(self.call().slot().take()?, max))
    }

    #[cold]
    fn refuse<Out>(mut self: Pin<&mut Self>, reason: SubmitError) -> Response<HttpLimitBody<Out>> {
        let settings = self.as_mut().lane().expect("only a pool refuses").settings.clone();
        let (parts, _) = self.call().abandon().into_parts();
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
