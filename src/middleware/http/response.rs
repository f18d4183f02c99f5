//! What a response of the inner service says about its length, and tells an adaptive pool.

use std::task::Poll;

use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame};

use crate::limiter::Feedback;

/// The gRPC statuses that stand for a 429 or a 5xx: `UNKNOWN`, `DEADLINE_EXCEEDED`,
/// `RESOURCE_EXHAUSTED`, `UNIMPLEMENTED`, `INTERNAL`, `UNAVAILABLE` and `DATA_LOSS`.
const GRPC_FAILURES: [&str; 7] = ["2", "4", "8", "12", "13", "14", "15"];

/// How many bytes of `body` a server sends, if that is known.
pub(super) fn length(head: &Parts, body: &impl Body) -> Option<u64> {
    let has_no_content = matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if has_no_content || head.status.is_informational() || body.is_end_stream() {
        return Some(0);
    }
    let announced = || head.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    announced().or_else(|| body.size_hint().exact())
}

pub(super) fn head_feedback(
    head: &Parts,
    overload_if: Option<&(impl Fn(&Parts) -> bool + ?Sized)>,
) -> Feedback {
    if overload_if.is_some_and(|is_overload| is_overload(head)) {
        Feedback::Overloaded
    } else if head.status.is_server_error() || head.status == StatusCode::TOO_MANY_REQUESTS {
        Feedback::Failed
    } else {
        grpc_feedback(&head.headers)
    }
}

pub(super) fn frame_feedback<D, E>(frame: &Poll<Option<Result<Frame<D>, E>>>) -> Feedback {
    match frame {
        Poll::Ready(Some(Ok(frame))) => frame.trailers_ref().map_or(Feedback::None, grpc_feedback),
        Poll::Ready(Some(Err(_))) => Feedback::Failed,
        Poll::Ready(None) | Poll::Pending => Feedback::None,
    }
}

/// A failed gRPC call is a 200, with its status in the headers or the trailers.
fn grpc_feedback(fields: &HeaderMap) -> Feedback {
    match fields.get("grpc-status") {
        Some(status) if GRPC_FAILURES.iter().any(|failure| status == failure) => Feedback::Failed,
        _ => Feedback::None,
    }
}
