//! What only shows on the wire: a bare hyper server and client on loopback.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::Response;
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use futures::future::join_all;
use futures::{StreamExt, stream};
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Handler, desk, full, listen, outcomes, patient, text, until};

const HUNG: Duration = Duration::from_secs(30);
const UPLOADS: usize = 32;
static UPLOAD: [u8; 256 << 10] = [0; 256 << 10];

fn defaults() -> Builder<TokioExecutor> {
    Builder::new(TokioExecutor::new())
}

/// The client's end of a connection to `handler`.
async fn connect(
    server: Builder<TokioExecutor>,
    layer: &HttpLimitLayer,
    handler: Handler,
) -> TcpStream {
    let (listener, address) = listen().await;
    let client = TcpStream::connect(address).await.unwrap();
    let (socket, _) = listener.accept().await.unwrap();
    [&client, &socket].iter().for_each(|end| end.set_nodelay(true).unwrap());
    let service = layer.layer(handler).map_request(|request: Request<_>| request.map(Body::new));
    tokio::spawn(async move {
        server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)).await
    });
    client
}

async fn over_http1(socket: TcpStream) -> http1::SendRequest<Body> {
    let (client, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn over_http2(socket: TcpStream) -> http2::SendRequest<Body> {
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    client
}

fn request(method: Method, body: impl Into<Body>) -> Request {
    Request::builder().method(method).uri("http://localhost/").body(body.into()).unwrap()
}

/// How many uploads on one HTTP/2 connection are served. The others must be refused.
async fn uploads_served(server: Builder<TokioExecutor>, pool: Pool) -> usize {
    let reader = Handler::new(service_fn(async |request: Request| {
        let upload = request.into_body().collect().await.unwrap().to_bytes();
        assert_eq!(upload.len(), UPLOAD.len());
        Ok(Response::default())
    }));
    let client =
        over_http2(connect(server, &HttpLimitLayer::new(pool.clone()), reader).await).await;
    // The four that get slots are slow to send, so the waiters' bodies reach the window first.
    let replies = (0..UPLOADS).map(|index| {
        let pool = pool.clone();
        let upload = stream::once(async move {
            until(|| index >= 4 || pool.waiting() == UPLOADS - 4 || pool.stats().rejected > 0)
                .await;
            Ok::<_, Infallible>(Bytes::from_static(&UPLOAD))
        });
        client.clone().send_request(request(Method::POST, Body::from_stream(upload)))
    });
    let replies = timeout(HUNG, join_all(replies)).await.expect("no upload hangs");
    let statuses = replies.into_iter().map(|reply| reply.unwrap().status());
    statuses.filter(|&status| status != 503).inspect(|&status| assert_eq!(status, 200)).count()
}

#[tokio::test]
async fn waiting_uploads_that_fill_the_http2_window_are_refused_and_the_running_ones_finish() {
    let bounded = Pool::builder(4).max_waiting(1000);
    let codel = Pool::builder(4).codel(Duration::from_millis(5), Duration::from_secs(1));
    let served = [bounded, codel].map(|pool| uploads_served(defaults(), pool.build().unwrap()));
    for served in join_all(served).await {
        assert!((4..UPLOADS).contains(&served), "{served}");
    }
}

#[tokio::test]
async fn with_a_window_for_every_stream_all_uploads_are_served() {
    for stream_window in [64 << 10, 256 << 10] {
        let mut server = defaults();
        server
            .http2()
            .max_concurrent_streams(100)
            .initial_stream_window_size(stream_window)
            .initial_connection_window_size(100 * stream_window);
        let pool = Pool::builder(4).max_waiting(1000).max_wait(Duration::MAX).build().unwrap();
        assert_eq!(uploads_served(server, pool).await, UPLOADS);
    }
}

#[tokio::test]
async fn a_body_that_the_server_has_no_need_to_poll_to_its_end_counts_as_completed() {
    let cases = [
        (Method::GET, StatusCode::OK, Some(7), "one two"),
        (Method::GET, StatusCode::OK, Some(0), ""),
        (Method::HEAD, StatusCode::OK, Some(7), ""),
        (Method::HEAD, StatusCode::OK, None, ""),
        (Method::GET, StatusCode::NO_CONTENT, None, ""),
        (Method::GET, StatusCode::NOT_MODIFIED, None, ""),
    ];
    for (method, status, length, expected) in cases {
        let handler = Handler::new(service_fn(move |_| async move {
            let chunks = stream::iter(["one ", "two"]).map(Ok::<_, Infallible>);
            let mut response = Response::new(Body::from_stream(chunks));
            *response.status_mut() = status;
            response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
            Ok(response)
        }));
        let pool = patient(1);
        let layer = HttpLimitLayer::new(pool.clone()).hold_through_body(Duration::MAX);
        let mut client = over_http1(connect(defaults(), &layer, handler).await).await;
        for _ in 0..20 {
            client.ready().await.unwrap();
            let response = client.send_request(request(method.clone(), ())).await.unwrap();
            assert_eq!(text(response).await, expected);
        }
        pool.wait_idle().await;
        assert_eq!(outcomes(&pool), [20, 0, 0], "{method}, {status}, length {length:?}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_before_the_announced_length_counts_as_cancelled() {
    let handler = Handler::new(service_fn(async |_| {
        let chunks = stream::iter([Ok::<_, Infallible>("one ")]).chain(stream::pending());
        Ok(Response::builder().header(CONTENT_LENGTH, 7).body(Body::from_stream(chunks)).unwrap())
    }));
    let pool = patient(1);
    let layer = HttpLimitLayer::new(pool.clone()).hold_through_body(Duration::MAX);
    let mut client = over_http2(connect(defaults(), &layer, handler).await).await;
    let mut response = client.send_request(request(Method::GET, ())).await.unwrap();
    response.frame().await.unwrap().unwrap();
    assert_eq!(pool.running(), 1);
    drop(response);
    pool.wait_idle().await;
    assert_eq!(outcomes(&pool), [0, 1, 0]);
}

/// With the default refusal, and with one of the user's.
fn refusing_layers() -> [HttpLimitLayer; 2] {
    let own = |_, _: &_| Response::builder().status(503).body("try again later".into()).unwrap();
    [full(), full().on_reject(own)]
}

#[tokio::test]
async fn a_refused_head_over_http2_is_a_plain_503() {
    for layer in refusing_layers() {
        let mut client = over_http2(connect(defaults(), &layer, desk().0).await).await;
        let get = client.send_request(request(Method::GET, ())).await.unwrap();
        let head = client.send_request(request(Method::HEAD, ())).await.unwrap();
        assert_eq!(head.status(), 503);
        let length = head.headers()[CONTENT_LENGTH].clone();
        assert_eq!(text(head).await, "");
        assert_eq!(length, get.headers()[CONTENT_LENGTH]);
    }
}

#[tokio::test]
async fn a_refused_http1_upload_is_told_that_the_connection_closes() {
    let framings = ["content-length: 1000000", "transfer-encoding: chunked"];
    for (layer, framing) in refusing_layers().iter().flat_map(|it| framings.map(|one| (it, one))) {
        let mut socket = connect(defaults(), layer, desk().0).await;
        let head = format!("POST / HTTP/1.1\r\nhost: localhost\r\n{framing}\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut reply = String::new();
        timeout(HUNG, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert!(reply.starts_with("HTTP/1.1 503"), "{reply}");
        assert_eq!(reply.matches("\r\nconnection: close\r\n").count(), 1, "{reply}");
    }
}

#[tokio::test]
async fn other_refusals_keep_the_connection() {
    let assert_kept = |reply: hyper::Result<Response<Incoming>>| {
        let response = reply.unwrap();
        assert_eq!(response.status(), 503);
        assert!(!response.headers().contains_key(CONNECTION));
    };
    let mut old = over_http1(connect(defaults(), &full(), desk().0).await).await;
    let mut new = over_http2(connect(defaults(), &full(), desk().0).await).await;
    for _ in 0..3 {
        let mut empty = request(Method::POST, ());
        empty.headers_mut().insert(CONTENT_LENGTH, 0.into());
        old.ready().await.unwrap();
        assert_kept(old.send_request(empty).await);
        assert_kept(new.send_request(request(Method::POST, &UPLOAD[..])).await);
    }
}

#[tokio::test]
async fn a_client_that_leaves_during_an_http1_upload_is_noticed_only_by_its_handler() {
    let pool = patient(1);
    let only_slot = pool.try_reserve().unwrap();
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let reader = Handler::new(service_fn(move |request: Request| {
        let report = report.clone();
        async move {
            report.send(request.into_body().collect().await.is_ok()).unwrap();
            Ok(Response::default())
        }
    }));
    let mut socket = connect(defaults(), &HttpLimitLayer::new(pool.clone()), reader).await;
    let head = "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1000000\r\n\r\nthe start";
    socket.write_all(head.as_bytes()).await.unwrap();
    until(|| pool.waiting() == 1).await;
    drop((socket, only_slot));
    assert_eq!(timeout(HUNG, reports.recv()).await, Ok(Some(false)));
    pool.wait_idle().await;
}
