//! The responses to refused requests.

use std::mem;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, Version};

use crate::SubmitError;

const GRPC_MEDIA_TYPES: [&str; 3] =
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
const RESOURCE_EXHAUSTED: u16 = 8;
const UNAVAILABLE: u16 = 14;
const RETRY_AFTER_SECONDS: u32 = 1;

/// The default response.
pub(super) fn respond(reason: SubmitError, request: &Parts) -> Response<Bytes> {
    let response = match request.headers.get(CONTENT_TYPE).filter(|value| is_grpc(value)) {
        // A "trailers-only" response: the status is in the headers, and nothing follows them.
        Some(content_type) => Response::builder()
            .header(CONTENT_TYPE, content_type)
            .header("grpc-status", grpc_status(reason))
            // Printable ASCII without a `%` needs no percent-encoding.
            .header("grpc-message", reason.to_string())
            .header("grpc-retry-pushback-ms", RETRY_AFTER_SECONDS * 1000)
            .body(Bytes::new()),
        None => Response::builder()
            .status(StatusCode::SERVICE_UNAVAILABLE)
            .header(RETRY_AFTER, RETRY_AFTER_SECONDS)
            .header(CONTENT_TYPE, "text/plain; charset=utf-8")
            .body(format!("{reason}\n").into()),
    };
    response.expect("the headers are valid")
}

/// Makes any refusal, the user's included, a valid answer to `request`.
pub(super) fn conform(response: &mut Response<Bytes>, request: &Parts) {
    // Over HTTP/2 hyper would send the body, which is a protocol error.
    if request.method == Method::HEAD {
        let length = mem::take(response.body_mut()).len();
        if length > 0 {
            response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        }
    }
    // The request's body is left unread, so the connection can't carry another request.
    if is_http1_upload(request) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}

fn is_http1_upload(Parts { version, headers, .. }: &Parts) -> bool {
    let has_length = headers.get(CONTENT_LENGTH).is_some_and(|length| length != "0");
    *version <= Version::HTTP_11 && (has_length || headers.contains_key(TRANSFER_ENCODING))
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
