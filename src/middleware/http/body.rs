//! The response body of [`HttpLimit`](super::HttpLimit).

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::lease::Lease;

pin_project! {
    /// The response body of [`HttpLimit`](super::HttpLimit): the inner service's, with its frames,
    /// trailers and size unchanged, or else the text of a refusal. The default is empty.
    ///
    /// With [`hold_through_body`](super::HttpLimitLayer::hold_through_body) it holds the request's
    /// slot. Dropping it before its end frees the slot, which counts as cancelled.
    pub struct HttpLimitBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = PinnedSource]
    enum Source<B> {
        // The body is declared first, so that it is dropped before the slot is free.
        Inner { #[pin] body: B, lease: Option<Lease> },
        Refusal { text: Bytes },
    }
}

impl<B> HttpLimitBody<B> {
    #[inline]
    pub(super) fn new(body: B, lease: Option<Lease>) -> Self {
        Self { source: Source::Inner { body, lease } }
    }

    pub(super) fn refusal(text: Bytes) -> Self {
        Self { source: Source::Refusal { text } }
    }
}

impl<B: Body<Data: From<Bytes>>> Body for HttpLimitBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        match self.project().source.project() {
            PinnedSource::Inner { mut body, lease } => {
                let Some(held) = lease else { return body.poll_frame(cx) };
                let frame = ready!(held.hold(|| body.as_mut().poll_frame(cx)));
                // A server need not poll again after trailers, an error or the last data.
                let more = matches!(&frame, Some(Ok(frame)) if frame.is_data());
                if let Some(lease) = lease.take_if(|_| !more || body.is_end_stream()) {
                    lease.complete();
                }
                Poll::Ready(frame)
            }
            PinnedSource::Refusal { text } => {
                Poll::Ready((!text.is_empty()).then(|| Ok(Frame::data(mem::take(text).into()))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Inner { body, .. } => body.is_end_stream(),
            Source::Refusal { text } => text.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Inner { body, .. } => body.size_hint(),
            Source::Refusal { text } => SizeHint::with_exact(text.len() as u64),
        }
    }
}

impl<B> Default for HttpLimitBody<B> {
    fn default() -> Self {
        Self::refusal(Bytes::new())
    }
}

impl<B> fmt::Debug for HttpLimitBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpLimitBody").finish_non_exhaustive()
    }
}
