//! The default responses to refused requests.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use crate::SubmitError;

const GRPC_MEDIA_TYPES: [&str; 3] =
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
const RESOURCE_EXHAUSTED: u16 = 8;
const UNAVAILABLE: u16 = 14;

pub(super) fn respond(reason: SubmitError, request: &Parts) -> Response<Bytes> {
    let response = match request.headers.get(CONTENT_TYPE).filter(|value| is_grpc(value)) {
        // A "trailers-only" response: the status is in the headers, and nothing follows them.
        Some(content_type) => Response::builder()
            .header(CONTENT_TYPE, content_type)
            .header("grpc-status", grpc_status(reason))
            // Printable ASCII without a `%` needs no percent-encoding.
            .header("grpc-message", reason.to_string())
            .body(Bytes::new()),
        None => Response::builder()
            .status(StatusCode::SERVICE_UNAVAILABLE)
            .header(RETRY_AFTER, 1)
            .header(CONTENT_TYPE, "text/plain; charset=utf-8")
            .body(format!("{reason}\n").into()),
    };
    response.expect("the headers are valid")
}

fn grpc_status(reason: SubmitError) -> u16 {
    if reason == SubmitError::Closed { UNAVAILABLE } else { RESOURCE_EXHAUSTED }
}

/// Ignores a message format such as `+proto`, and parameters.
fn is_grpc(content_type: &HeaderValue) -> bool {
    let mut pieces = content_type.as_bytes().split(|byte| b"+;".contains(byte));
    let media_type = pieces.next().unwrap_or_default().trim_ascii();
    GRPC_MEDIA_TYPES.iter().any(|grpc| media_type.eq_ignore_ascii_case(grpc.as_bytes()))
}
