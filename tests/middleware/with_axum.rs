//! A real axum server and a real client, on loopback.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get_service, post_service};
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use futures::stream;
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, yield_now};

use crate::support::{Desk, desk, listen, nonblocking, outcomes, patient, text, until};

struct Server {
    address: SocketAddr,
    desk: Desk,
}

impl Server {
    async fn start(layer: HttpLimitLayer) -> Self {
        let ((handler, desk), (listener, address)) = (desk(), listen().await);
        let app = Router::new()
            .route("/a", get_service(handler.clone()).post_service(handler.clone()))
            .route("/b", post_service(handler.clone()))
            .fallback_service(handler)
            .layer(layer);
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { address, desk }
    }

    /// Sends on a connection of its own, which aborting the task closes.
    fn send(&self, method: Method, path: &str) -> JoinHandle<Response<Incoming>> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let client = Client::builder(TokioExecutor::new()).build_http();
        let reply = client.request(request.body(Body::empty()).unwrap());
        tokio::spawn(async { reply.await.unwrap() })
    }
}

#[tokio::test]
async fn one_limit_covers_all_routes_methods_and_connections() {
    let pool = patient(2);
    let mut server = Server::start(HttpLimitLayer::new(pool.clone())).await;
    let targets =
        [(Method::GET, "/a"), (Method::POST, "/a"), (Method::POST, "/b"), (Method::PUT, "/c")];
    let replies = targets.map(|(method, path)| server.send(method, path));
    let running = [server.desk.next().await, server.desk.next().await];
    until(|| pool.waiting() == 2).await;
    assert!(server.desk.is_empty());

    for visit in running {
        visit.answer("done");
        server.desk.next().await.answer("done");
    }
    for reply in replies {
        let response = reply.await.unwrap();
        assert_eq!(response.headers()[header::CONTENT_LENGTH], "4");
        assert_eq!(text(response).await, "done");
    }
}

#[tokio::test]
async fn a_background_job_takes_the_slot_so_requests_get_503_and_health_checks_pass() {
    let pool = nonblocking(1);
    let layer = HttpLimitLayer::new(pool.clone()).bypass(|parts| parts.uri.path() == "/health");
    let mut server = Server::start(layer).await;
    let (finish, finished) = oneshot::channel::<()>();
    let job = pool.spawn(finished).await.unwrap();

    let refused = server.send(Method::GET, "/a").await.unwrap();
    assert_eq!(refused.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(refused.headers()[header::RETRY_AFTER], "1");
    let health = server.send(Method::GET, "/health");
    server.desk.next().await.answer("ok");
    assert_eq!(text(health.await.unwrap()).await, "ok");

    finish.send(()).unwrap();
    job.await.unwrap().unwrap();
    server.send(Method::GET, "/a");
    let _running = server.desk.next().await;
    assert_eq!(pool.try_submit(async {}), Err(formic::SubmitError::Overload));
}

#[tokio::test]
async fn clients_leave_while_waiting_and_while_running() {
    let pool = patient(1);
    let mut server = Server::start(HttpLimitLayer::new(pool.clone())).await;
    let running = server.send(Method::GET, "/a");
    let visit = server.desk.next().await;
    let waiting = server.send(Method::GET, "/a");
    until(|| pool.waiting() == 1).await;

    waiting.abort();
    until(|| pool.waiting() == 0).await;
    running.abort();
    until(|| pool.running() == 0).await;
    assert!(visit.is_abandoned());
    assert!(server.desk.is_empty(), "the handler of the client that left never started");
    assert_eq!(outcomes(&pool), [0, 1, 0]);
}

#[tokio::test]
async fn a_client_that_stops_reading_keeps_its_slot_only_until_max() {
    const MAX: Duration = Duration::from_secs(3600);
    static CHUNK: [u8; 1 << 16] = [0; 1 << 16];
    let pool = Pool::new(1);
    let mut server = Server::start(HttpLimitLayer::new(pool.clone()).hold_through_body(MAX)).await;
    let reply = server.send(Method::GET, "/a");
    let chunks = Arc::new(AtomicUsize::new(0));
    let counter = chunks.clone();
    server.desk.next().await.answer(Body::from_stream(stream::repeat_with(move || {
        counter.fetch_add(1, Relaxed);
        Ok::<_, Infallible>(Bytes::from_static(&CHUNK))
    })));
    let _unread = reply.await.unwrap();

    // Once the socket's buffers are full, the server stops polling the body.
    while chunks.swap(0, Relaxed) > 0 {
        for _ in 0..100 {
            yield_now().await;
        }
    }
    assert_eq!(pool.running(), 1);
    tokio::time::pause();
    tokio::time::advance(MAX + Duration::from_secs(1)).await;
    until(|| pool.running() == 0).await;
    assert_eq!(Arc::strong_count(&chunks), 2, "the body is still there");
}
