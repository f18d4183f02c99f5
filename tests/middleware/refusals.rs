//! The responses that `HttpLimitLayer` refuses with.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use formic::middleware::HttpLimitLayer;
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};

use crate::support::{full, text, through};

async fn post(layer: &HttpLimitLayer, content_type: &[u8]) -> Response {
    let request = Request::post("/upload").header(CONTENT_TYPE, content_type);
    through(layer, request.body(Body::empty()).unwrap(), Body::empty()).await
}

#[tokio::test]
async fn anything_but_grpc_gets_a_503() {
    let others: [&[u8]; 5] =
        [b"application/json", b"application/grpcx", b"text/plain; application/grpc", b"", b"\xff"];
    for content_type in others {
        let response = post(&full(), content_type).await;
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(response.headers()[RETRY_AFTER], "1");
        assert_eq!(response.body().size_hint().exact(), Some(23));
        assert_eq!(text(response).await, "the pool is overloaded\n");
    }
}

#[tokio::test]
async fn grpc_gets_a_trailers_only_response_of_its_own_content_type() {
    for content_type in [
        "application/grpc",
        "application/grpc+proto",
        "application/grpc ; charset=utf-8",
        "Application/GRPC",
        "application/grpc-web+json",
        "application/grpc-web-text",
    ] {
        let response = post(&full(), content_type.as_bytes()).await;
        assert_eq!(response.status(), StatusCode::OK);
        assert_eq!(response.headers()[CONTENT_TYPE], content_type);
        assert_eq!(response.headers()["grpc-status"], "8");
        assert_eq!(response.headers()["grpc-message"], "the pool is overloaded");
        assert_eq!(response.headers()["grpc-retry-pushback-ms"], "1000");
        assert!(response.body().is_end_stream());
    }
}

#[tokio::test]
async fn on_reject_makes_the_whole_response_from_the_reason_and_the_request() {
    let layer = full().on_reject(|reason, parts| {
        let text = format!("{reason:?} at {}", parts.uri);
        Response::builder().status(429).body(text.into()).unwrap()
    });
    for content_type in ["text/plain", "application/grpc"] {
        let response = post(&layer, content_type.as_bytes()).await;
        assert_eq!(response.status(), StatusCode::TOO_MANY_REQUESTS);
        assert!(response.headers().is_empty());
        assert_eq!(text(response).await, "Overload at /upload");
    }
}
