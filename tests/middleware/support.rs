//! A handler that the test answers by hand, and small shared helpers.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

pub type Handler = BoxCloneSyncService<Request, Response, Infallible>;

/// Where the calls of a [`Handler`] arrive.
pub struct Desk(mpsc::UnboundedReceiver<Visit>);

/// A call that has started. It is answered with an empty 200 when dropped.
pub struct Visit(oneshot::Sender<Body>);

pub fn desk() -> (Handler, Desk) {
    let (visits, desk) = mpsc::unbounded_channel();
    let handler = service_fn(move |_: Request| {
        let (visit, answer) = oneshot::channel();
        visits.send(Visit(visit)).expect("the desk outlives its calls");
        async move { Ok(Response::new(answer.await.unwrap_or_default())) }
    });
    (Handler::new(handler), Desk(desk))
}

impl Desk {
    pub async fn next(&mut self) -> Visit {
        until(|| !self.is_empty()).await;
        self.0.try_recv().unwrap()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Visit {
    pub fn answer(self, body: impl Into<Body>) {
        self.0.send(body.into()).expect("the handler is still running");
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}

/// Sends the slots in use at the time when it is dropped.
pub struct Witness(Pool, std::sync::mpsc::Sender<usize>);

impl Witness {
    /// A future that ends with `answer`, if there is one, and keeps a witness even after that.
    pub fn answering<T>(
        pool: &Pool,
        report: &std::sync::mpsc::Sender<usize>,
        mut answer: Option<T>,
    ) -> impl Future<Output = Result<T, Infallible>> + use<T> {
        let witness = Self(pool.clone(), report.clone());
        poll_fn(move |_| {
            let _kept = &witness;
            answer.take().map_or(Poll::Pending, |answer| Poll::Ready(Ok(answer)))
        })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.1.send(self.0.running()).unwrap();
    }
}

pub fn get(uri: &str) -> Request {
    Request::get(uri).body(Body::empty()).unwrap()
}

/// What `layer` makes of `request`, in front of a handler that answers with `body` at once.
pub async fn through(layer: &HttpLimitLayer, request: Request, body: Body) -> Response {
    let (handler, mut desk) = desk();
    tokio::select! {
        biased;
        Ok(response) = layer.layer(handler).oneshot(request) => response.map(Body::new),
        never = async {
            desk.0.recv().await.unwrap().answer(body);
            std::future::pending().await
        } => never,
    }
}

pub async fn text(body: impl http_body::Body<Error: std::fmt::Debug>) -> String {
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

pub fn nonblocking(capacity: usize) -> Pool {
    Pool::builder(capacity).nonblocking(true).build().unwrap()
}

/// A layer that refuses everything.
pub fn full() -> HttpLimitLayer {
    let pool = nonblocking(1);
    pool.pause();
    HttpLimitLayer::new(pool)
}

/// Its requests never time out, however slow the machine is.
pub fn patient(capacity: usize) -> Pool {
    Pool::new(capacity).with_max_wait(Duration::MAX)
}

/// Completed, cancelled and panicked.
pub fn outcomes(pool: &Pool) -> [u64; 3] {
    let stats = pool.stats();
    [stats.completed, stats.cancelled, stats.panicked]
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Lets other tasks and sockets move until `condition` holds. A paused clock stands still.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "the condition never came true");
        tokio::task::yield_now().await;
    }
}
