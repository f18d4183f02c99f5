//! What the two layers have in common. Each test runs on both.

use std::future::{pending, poll_fn, ready};
use std::panic::AssertUnwindSafe;
use std::sync::mpsc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use formic::{Pool, SubmitError};
use futures::FutureExt;
use futures::future::{BoxFuture, Ready, join_all};
use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::support::{Witness, desk, get, nonblocking, outcomes, patient, until};

type Limited = BoxCloneService<Request, (), BoxError>;

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Http,
}

const KINDS: [Kind; 2] = [Kind::Plain, Kind::Http];

impl Kind {
    /// `/health` bypasses the limit, and a `Pool` among the request's extensions is selected.
    fn limit<S>(self, pool: &Pool, inner: S) -> Limited
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
    {
        match self {
            Self::Plain => boxed(
                LimitLayer::new(pool.clone())
                    .bypass(|request: &Request| request.uri() == "/health")
                    .select(|request: &Request| request.extensions().get().cloned())
                    .layer(inner),
            ),
            Self::Http => boxed(
                HttpLimitLayer::new(pool.clone())
                    .bypass(|parts| parts.uri == "/health")
                    .select(|parts| parts.extensions.get().cloned())
                    .on_reject(|why, _| Response::builder().extension(why).body("".into()).unwrap())
                    .layer(inner.map_err(Into::<BoxError>::into)),
            ),
        }
    }
}

/// Makes every refusal an error. Unlike `map_result`, it keeps the layer's future once finished.
fn boxed<S, B>(service: S) -> Limited
where
    S: Service<Request, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    BoxError: From<S::Error>,
{
    let verdict = |result: Result<Response<B>, S::Error>| {
        let refusal = result?.extensions().get::<SubmitError>().copied();
        refusal.map_or(Ok(()), |reason| Err(reason.into()))
    };
    Limited::new(service.map_future(move |future| {
        let mut future = Box::pin(future);
        poll_fn(move |cx| future.as_mut().poll(cx).map(verdict))
    }))
}

type Reply = Spawn<BoxFuture<'static, Result<(), BoxError>>>;

/// Calls the service, and does not poll the future.
fn send(service: &mut Limited, request: Request) -> Reply {
    assert_ready_ok!(task::spawn(service.ready()).poll());
    task::spawn(service.call(request))
}

#[track_caller]
fn start(service: &mut Limited) -> Reply {
    let mut reply = send(service, get("/"));
    assert_pending!(reply.poll());
    reply
}

#[track_caller]
fn refusal(reply: &mut Reply) -> SubmitError {
    *assert_ready_err!(reply.poll()).downcast().unwrap()
}

#[tokio::test]
async fn the_handler_is_called_only_once_the_request_has_a_slot() {
    for kind in KINDS {
        let (pool, (handler, mut desk)) = (patient(1), desk());
        let mut service = kind.limit(&pool, handler);
        let (mut first, mut second) = (start(&mut service), start(&mut service.clone()));
        let visit = desk.next().await;
        assert!(desk.is_empty());
        assert_eq!((pool.running(), pool.waiting()), (1, 1));

        drop(visit);
        assert_ready_ok!(first.poll());
        assert!(second.is_woken(), "the finished future is kept, and holds no slot");
        assert_pending!(second.poll());
        drop(desk.next().await);
        assert_ready_ok!(second.poll());
        assert_eq!((pool.running(), outcomes(&pool)), (0, [2, 0, 0]));
    }
}

#[tokio::test]
async fn a_ready_clone_and_an_unpolled_future_hold_nothing() {
    for kind in KINDS {
        let (pool, (handler, desk)) = (patient(1), desk());
        let mut service = kind.limit(&pool, handler);
        let _unpolled = send(&mut service, get("/"));
        service.ready().await.unwrap();
        assert_eq!(pool.stats().accepted, 0);
        assert!(desk.is_empty());
    }
}

#[tokio::test]
async fn refusals_come_from_the_future_and_leave_the_service_usable() {
    for kind in KINDS {
        let (pool, (handler, desk)) = (nonblocking(1), desk());
        let mut service = kind.limit(&pool, handler);
        let permit = pool.try_reserve().unwrap();
        assert_eq!(refusal(&mut send(&mut service, get("/"))), SubmitError::Overload);
        pool.release();
        assert_eq!(refusal(&mut send(&mut service, get("/"))), SubmitError::Closed);
        assert!(desk.is_empty());

        drop(permit);
        pool.reboot();
        let _running = start(&mut service);
        assert!(!desk.is_empty());
    }
}

#[tokio::test]
async fn dropping_the_future_gives_up_the_place_or_the_slot() {
    for kind in KINDS {
        let (pool, (handler, mut desk)) = (patient(1), desk());
        let mut service = kind.limit(&pool, handler);
        let [running, waiting, chosen, mut last] = [(); 4].map(|()| start(&mut service));
        let visit = desk.next().await;

        drop(waiting);
        assert_eq!(pool.waiting(), 2);
        drop(running);
        assert!(visit.is_abandoned());
        drop(chosen);
        assert!(desk.is_empty(), "a request that left while waiting never starts");
        assert_pending!(last.poll());
        assert_eq!((pool.running(), pool.waiting(), outcomes(&pool)), (1, 0, [0, 1, 0]));
    }
}

#[tokio::test]
async fn the_handlers_future_is_dropped_before_the_slot_is_free() {
    for (kind, finishes) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let (pool, (report, running_at_drop)) = (patient(1), mpsc::channel());
        let watched = pool.clone();
        let handler = service_fn(move |_| {
            Witness::answering(&watched, &report, finishes.then(Response::default))
        });
        assert_eq!(send(&mut kind.limit(&pool, handler), get("/")).poll().is_ready(), finishes);
        assert_eq!((running_at_drop.try_recv(), pool.running()), (Ok(1), 0));
    }
}

#[tokio::test]
async fn inner_errors_pass_through_and_free_the_slot() {
    #[derive(Clone)]
    struct NeverReady;
    impl Service<Request> for NeverReady {
        type Response = Response;
        type Error = &'static str;
        type Future = Ready<Result<Response, Self::Error>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
            Poll::Ready(Err("broken"))
        }

        fn call(&mut self, _: Request) -> Self::Future {
            panic!("called although it was not ready")
        }
    }
    for kind in KINDS {
        let pool = patient(1);
        let failing = service_fn(|_| ready(Err("broken")));
        for mut service in [kind.limit(&pool, NeverReady), kind.limit(&pool, failing)] {
            let mut reply = send(&mut service, get("/"));
            assert_eq!(assert_ready_err!(reply.poll()).to_string(), "broken");
            assert_eq!(pool.running(), 0);
        }
    }
}

#[tokio::test]
async fn a_panic_in_call_or_in_the_future_frees_the_slot() {
    for kind in KINDS {
        let pool = patient(1);
        let handler = service_fn(|request: Request| {
            assert_ne!(request.uri(), "/call");
            poll_fn(|_| -> Poll<Result<Response, BoxError>> { panic!("in the future") })
        });
        for path in ["/call", "/future"] {
            let reply = kind.limit(&pool, handler).oneshot(get(path));
            AssertUnwindSafe(reply).catch_unwind().await.unwrap_err();
        }
        assert_eq!((pool.running(), outcomes(&pool)), (0, [0, 0, 2]));
    }
}

#[tokio::test]
async fn a_handler_that_awaits_its_own_full_pool_gets_would_deadlock() {
    for kind in KINDS {
        let pool = patient(1);
        let own = pool.clone();
        let handler = service_fn(move |_| {
            let own = own.clone();
            let in_call = own.reserve().now_or_never().and_then(Result::err);
            assert_eq!(in_call, Some(SubmitError::WouldDeadlock));
            async move { own.run(ready(Response::default())).await }
        });
        let mut reply = send(&mut kind.limit(&pool, handler), get("/"));
        assert_eq!(refusal(&mut reply), SubmitError::WouldDeadlock);
    }
}

/// Both of these panic if they are called without having been made ready.
#[tokio::test]
async fn idle_clones_and_waiters_leave_an_inner_buffer_or_limit_to_admitted_requests() {
    let handler = service_fn(async |_| {
        tokio::task::yield_now().await;
        Ok::<_, BoxError>(Response::new(Body::empty()))
    });
    for kind in KINDS {
        let pool = patient(3);
        let over_buffer = kind.limit(&pool, Buffer::new(handler, 1));
        let over_limit = kind.limit(&pool, ConcurrencyLimit::new(handler, 1));
        for service in [over_buffer, over_limit] {
            let _idle = service.clone().ready_oneshot().await.unwrap();
            let paused = patient(1);
            paused.pause();
            let mut waiter = send(&mut service.clone(), selecting(&paused));
            assert_pending!(waiter.poll());

            let all = tokio::spawn(join_all((0..20).map(|_| service.clone().oneshot(get("/")))));
            until(|| all.is_finished()).await;
            assert!(all.await.unwrap().iter().all(Result::is_ok));
        }
        assert_eq!(outcomes(&pool), [40, 0, 0]);
    }
}

fn selecting(pool: &Pool) -> Request {
    Request::builder().extension(pool.clone()).body(Body::empty()).unwrap()
}

#[tokio::test]
async fn select_picks_the_pool_and_bypass_skips_every_pool() {
    for kind in KINDS {
        let (own, other) = (nonblocking(1), nonblocking(3));
        let mut service = kind.limit(&own, service_fn(|_| pending::<Result<_, BoxError>>()));
        let mut heavy = send(&mut service, selecting(&other.with_weight(2)));
        assert_pending!(heavy.poll());
        assert_eq!((own.running(), other.running()), (0, 2));

        own.release();
        other.release();
        let mut health = selecting(&other);
        *health.uri_mut() = "/health".parse().unwrap();
        assert_pending!(send(&mut service, health).poll());
        assert_eq!((own.stats().rejected, other.stats().rejected), (0, 0));
    }
}
