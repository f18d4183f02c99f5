//! `expose_slot`: a slot that outlasts its request.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use formic::middleware::{HttpLimitLayer, Slot};
use formic::{Pool, Priority, without_slot};
use futures::future::join_all;
use futures::{FutureExt, stream};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_test::task::spawn;
use tokio_test::{assert_pending, assert_ready_ok};
use tokio_tungstenite::{connect_async, tungstenite};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Handler, get, listen, nonblocking, outcomes, patient, text, until};

const SECOND: Duration = Duration::from_secs(1);

fn exposing(pool: &Pool) -> HttpLimitLayer {
    HttpLimitLayer::new(pool.clone()).expose_slot()
}

/// A handler that sends out each request's `Slot`, and then does as the path says.
fn handing_out() -> (Handler, mpsc::UnboundedReceiver<Slot>) {
    let (sender, slots) = mpsc::unbounded_channel();
    let handler = service_fn(move |request: Request| {
        if let Some(slot) = request.extensions().get::<Slot>() {
            sender.send(slot.clone()).unwrap();
        }
        async move {
            match request.uri().path() {
                "/sleep" => sleep(SECOND).await,
                "/without_slot" => without_slot(sleep(SECOND)).await,
                path => assert_ne!(path, "/panic"),
            }
            Ok(Response::new(Body::from_stream(stream::iter([Ok::<_, Infallible>("body")]))))
        }
    });
    (Handler::new(handler), slots)
}

/// Opens 30 WebSockets on a key of limit 2, and gives those that were accepted.
async fn open_websockets(pool: &Pool, layer: HttpLimitLayer) -> Vec<impl Sized + use<>> {
    async fn echo(slot: Option<Extension<Slot>>, upgrade: WebSocketUpgrade) -> Response {
        upgrade.on_upgrade(async move |mut socket| {
            while let Some(Ok(_)) = socket.recv().await {}
            drop(slot);
        })
    }
    let (tenants, (listener, address)) = (pool.keyed(2), listen().await);
    let limit = layer.select(move |_| Some(tenants.get("tenant")));
    let app = Router::new().fallback_service(limit.layer(Router::new().route("/", any(echo))));
    tokio::spawn(axum::serve(listener, app).into_future());
    let attempts = join_all((0..30).map(|_| connect_async(format!("ws://{address}/")))).await;
    let accepted = attempts.into_iter().filter_map(|attempt| match attempt {
        Err(tungstenite::Error::Http(refusal)) if refusal.status() == 503 => None,
        attempt => Some(attempt.unwrap()),
    });
    accepted.collect()
}

#[tokio::test]
async fn websockets_count_against_their_key_until_they_close() {
    let pool = nonblocking(64);
    let mut sockets = open_websockets(&pool, exposing(&pool)).await;
    assert_eq!((sockets.len(), pool.running()), (2, 2));
    sockets.pop();
    until(|| pool.running() == 1).await;
    assert_eq!(outcomes(&pool), [1, 0, 0]);
}

#[tokio::test]
async fn without_it_an_upgrade_holds_no_slot() {
    let pool = nonblocking(64);
    let layer = HttpLimitLayer::new(pool.clone()).hold_through_body(Duration::MAX);
    let sockets = open_websockets(&pool, layer).await;
    assert_eq!((sockets.len(), pool.running()), (30, 0));
}

#[tokio::test(start_paused = true)]
async fn the_last_clone_frees_the_slot_which_counts_as_the_request_ended() {
    for (path, outcome) in [("/", [1, 0, 0]), ("/sleep", [0, 1, 0]), ("/panic", [0, 0, 1])] {
        let (pool, (handler, mut slots)) = (patient(1), handing_out());
        let reply = exposing(&pool).layer(handler).oneshot(get(path));
        let _kept = AssertUnwindSafe(reply).catch_unwind().now_or_never();
        let slot = slots.try_recv().unwrap();
        let clone = slot.clone();
        drop(slot);
        assert_eq!((pool.running(), outcomes(&pool)), (1, [0; 3]));
        assert!(format!("{clone:?}").contains("running: 1"));
        std::thread::spawn(|| drop(clone)).join().unwrap();
        assert_eq!((pool.running(), outcomes(&pool)), (0, outcome));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_every_clone_does_not_free_the_slot_of_a_running_handler() {
    let pool = patient(1);
    let dropping = service_fn(async |request: Request| {
        drop(request);
        Ok::<_, Infallible>(Response::new(pool.running().to_string()))
    });
    assert_eq!(text(exposing(&pool).layer(dropping).oneshot(get("/")).await.unwrap()).await, "1");
    assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn with_hold_through_body_the_later_of_body_and_clone_frees_the_slot() {
    for (body_ends_first, by_max) in [(true, true), (true, false), (false, true), (false, false)] {
        let (pool, (handler, mut slots)) = (patient(1), handing_out());
        let service = exposing(&pool).hold_through_body(SECOND).layer(handler);
        let mut response = Some(service.oneshot(get("/")).await.unwrap());
        let mut slot = slots.try_recv().ok();
        slot.take_if(|_| !body_ends_first);
        assert_eq!(pool.running(), 1);
        match response.take_if(|_| !by_max) {
            Some(response) => assert_eq!(text(response).await, "body"),
            None => sleep(2 * SECOND).await,
        }
        assert_eq!(pool.running(), usize::from(body_ends_first));
        drop(slot);
        assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_go_without_its_exposed_slot() {
    for finishes in [true, false] {
        let (pool, (handler, mut slots)) = (patient(1), handing_out());
        let mut reply = spawn(exposing(&pool).layer(handler).oneshot(get("/without_slot")));
        assert_pending!(reply.poll());
        let slot = slots.try_recv().unwrap();
        assert_eq!(pool.running(), 0);
        if finishes {
            sleep(2 * SECOND).await;
            assert_ready_ok!(reply.poll());
        }
        drop(reply);
        assert_eq!(pool.running(), 1);
        drop(slot);
        pool.release_timeout(SECOND).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_clone_keeps_the_whole_weight_and_then_it_goes_by_priority() {
    let (pool, (handler, mut slots)) = (patient(3), handing_out());
    let key = pool.keyed(3).get("tenant").with_weight(3);
    let send = |priority| {
        let key = key.with_priority(priority);
        let layer = exposing(&pool).select(move |_| Some(key.clone()));
        spawn(layer.layer(handler.clone()).oneshot(get("/")))
    };
    assert_ready_ok!(send(Priority::Normal).poll());
    let (mut low, mut high) = (send(Priority::Low), send(Priority::High));
    assert_pending!(low.poll());
    assert_pending!(high.poll());
    assert_eq!((pool.running(), slots.len()), (3, 1));
    drop(slots.try_recv());
    assert_pending!(low.poll());
    assert_ready_ok!(high.poll());
}

#[tokio::test(start_paused = true)]
async fn requests_that_are_shed_or_bypass_the_limit_get_no_slot_and_a_drain_waits_for_clones() {
    let pool = Pool::builder(1).codel(SECOND, SECOND).build().unwrap();
    let (handler, mut slots) = handing_out();
    let service = exposing(&pool).bypass(|parts| parts.uri == "/health").layer(handler);
    for (path, status) in [("/", 200), ("/", 503), ("/health", 200)] {
        assert_eq!(service.clone().oneshot(get(path)).await.unwrap().status(), status);
    }
    assert_eq!(slots.len(), 1);
    assert_eq!(pool.release_timeout(SECOND).await.unwrap_err().running(), 1);
    drop(slots.try_recv());
    pool.release_timeout(SECOND).await.unwrap();
}

#[tokio::test]
async fn behind_two_layers_one_slot_keeps_both() {
    let (outer, inner, (handler, mut slots)) = (patient(1), patient(1), handing_out());
    (exposing(&outer), exposing(&inner)).layer(handler).oneshot(get("/")).await.unwrap();
    assert_eq!((outer.running(), inner.running()), (1, 1));
    drop(slots.try_recv());
    assert_eq!((outer.running(), inner.running()), (0, 0));
}
