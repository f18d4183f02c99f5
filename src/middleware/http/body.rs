//! The response body of [`HttpLimit`](super::HttpLimit).

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::response;
use super::timed_slot::TimedSlot;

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
        Inner { #[pin] body: B, held: Option<Held> },
        Refusal { text: Bytes },
    }
}

/// The slot of a body that has not ended.
pub(super) struct Held {
    pub(super) slot: TimedSlot,
    /// The bytes still to come, if their number is known.
    pub(super) remaining: Option<u64>,
}

impl Held {
    /// Whether a server has to poll again after `frame`. It need not after trailers, an error or
    /// the last of the announced bytes.
    fn continues_after<E>(&mut self, frame: &Option<Result<Frame<impl Buf>, E>>) -> bool {
        let Some(Ok(frame)) = frame else { return false };
        let Some(data) = frame.data_ref() else { return false };
        self.remaining = self.remaining.map(|bytes| bytes.saturating_sub(data.remaining() as u64));
        self.remaining != Some(0)
    }
}

impl<B> HttpLimitBody<B> {
    #[inline]
    pub(super) fn new(body: B, held: Option<Held>) -> Self {
        Self { source: Source::Inner { body, held } }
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
            PinnedSource::Inner { mut body, held } => {
                let Some(Held { slot, .. }) = held else { return body.poll_frame(cx) };
                let poll_frame = || body.as_mut().poll_frame(cx);
                let frame = ready!(slot.hold(poll_frame, response::frame_feedback));
                let has_ended =
                    |held: &mut Held| !held.continues_after(&frame) || body.is_end_stream();
                if let Some(held) = held.take_if(has_ended) {
                    held.slot.complete();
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
