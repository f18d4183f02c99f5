//! What an adaptive pool learns behind a layer, in virtual time.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::Response;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use formic::{Pool, report_overload};
use futures::future::join_all;
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::support::get;

const MAX: usize = 30;
const KNEE: usize = 5;
const WORK: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

type Answer = Result<Response, BoxError>;

fn adaptive(start: usize) -> Pool {
    Pool::builder(start).adaptive(1..=MAX).build().unwrap()
}

fn status(status: u16) -> Answer {
    Ok(Response::builder().status(status).body(Body::empty())?)
}

fn grpc(code: u16) -> Answer {
    Ok(Response::builder().header("grpc-status", code).body(Body::empty())?)
}

fn ending_with(last: Result<Frame<Bytes>, BoxError>) -> Answer {
    Ok(Response::new(Body::new(StreamBody::new(stream::iter([last])))))
}

/// Serves `KNEE` requests at once, and gives the others `failure` in a fifth of the time.
fn backend(
    servers: &Semaphore,
    failure: fn() -> Answer,
) -> impl Service<Request, Response = Response, Error = BoxError> + Clone {
    service_fn(move |_| async move {
        let server = servers.try_acquire();
        sleep(if server.is_ok() { WORK } else { WORK / 5 }).await;
        if server.is_ok() { status(201) } else { failure() }
    })
}

/// Runs 40 callers for 30 s. Gives the mean capacity that they saw in the second half, and how many
/// requests were served in that.
async fn load<B: http_body::Body>(
    pool: &Pool,
    service: impl Service<Request, Response = Response<B>> + Clone,
) -> (usize, usize) {
    let (capacities, answers, served) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let caller = async |_| loop {
        if let Ok(response) = service.clone().oneshot(get("/")).await {
            served.set(served.get() + usize::from(response.status() == 201));
            _ = response.collect().await;
        }
        capacities.set(capacities.get() + pool.capacity());
        answers.set(answers.get() + 1);
    };
    let mut callers = Box::pin(join_all((0..40).map(caller)));
    timeout(15 * SECOND, &mut callers).await.unwrap_err();
    [&capacities, &answers, &served].iter().for_each(|count| count.set(0));
    timeout(15 * SECOND, callers).await.unwrap_err();
    (capacities.get() / answers.get(), served.get())
}

#[track_caller]
fn assert_near_the_knee((capacity, served): (usize, usize)) {
    assert!(capacity <= 2 * KNEE && served >= KNEE * 150 * 85 / 100, "{capacity}, {served}");
}

fn http_layer(pool: &Pool) -> HttpLimitLayer {
    HttpLimitLayer::new(pool.with_max_wait(Duration::MAX)).hold_through_body(Duration::MAX)
}

#[tokio::test(start_paused = true)]
async fn an_inner_error_is_not_a_quick_success() {
    let servers = Semaphore::new(KNEE);
    let failing = backend(&servers, || Err("busy".into()));
    let pool = adaptive(2);
    assert_near_the_knee(load(&pool, LimitLayer::new(pool.clone()).layer(failing.clone())).await);
    let pool = adaptive(2);
    let backpressure = LimitLayer::new(pool.clone()).backpressure();
    assert_near_the_knee(load(&pool, backpressure.layer(failing.clone())).await);
    let pool = adaptive(2);
    assert_near_the_knee(load(&pool, http_layer(&pool).layer(failing)).await);
}

#[tokio::test(start_paused = true)]
async fn nor_is_a_429_a_5xx_a_grpc_failure_or_a_broken_body() {
    let failures: [fn() -> Answer; 5] = [
        || status(429),
        || status(503),
        || grpc(14),
        || {
            ending_with(Ok(Frame::trailers(HeaderMap::from_iter([(
                "grpc-status".parse()?,
                8.into(),
            )]))))
        },
        || ending_with(Err("cut".into())),
    ];
    for failure in failures {
        let (pool, servers) = (adaptive(2), Semaphore::new(KNEE));
        assert_near_the_knee(
            load(&pool, http_layer(&pool).layer(backend(&servers, failure))).await,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_own_mistake_is_an_answer_like_any_other() {
    for not_found in [|| status(404), || grpc(5)] {
        let (pool, servers) = (adaptive(2), Semaphore::new(KNEE));
        let (capacity, _) =
            load(&pool, http_layer(&pool).layer(backend(&servers, not_found))).await;
        assert!(capacity > 5 * KNEE, "{capacity}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_overload_if_the_backend_is_kept_busy_and_seldom_pushes_back() {
    let (pool, servers) = (adaptive(MAX), Semaphore::new(KNEE));
    let layer = http_layer(&pool).overload_if(|head| head.status == StatusCode::TOO_MANY_REQUESTS);
    let refusals = Cell::new(0);
    let counting = backend(&servers, || status(429)).map_response(|response: Response| {
        refusals.set(refusals.get() + usize::from(response.status() == 429));
        response
    });
    let (capacity, served) = load(&pool, layer.layer(counting)).await;
    assert_near_the_knee((capacity, served));
    assert!(refusals.get() * 10 < 2 * served, "{refusals:?} in twice the time of {served}");
}

#[tokio::test]
async fn overload_if_reports_to_the_selected_pool_and_only_what_the_inner_service_answered() {
    let (own, selected) = (adaptive(MAX), adaptive(MAX));
    let key = selected.keyed(4).get("tenant");
    let layer = HttpLimitLayer::new(own.clone())
        .select(move |parts| (parts.uri == "/selected").then(|| key.clone()))
        .bypass(|parts| parts.uri == "/health")
        .overload_if(|_| true);
    own.release();
    for (path, expected) in [("/", 503), ("/health", 200), ("/selected", 200)] {
        assert_eq!(selected.capacity(), MAX);
        let service = layer.layer(service_fn(|_| ready(status(200))));
        assert_eq!(service.oneshot(get(path)).await.unwrap().status(), expected);
    }
    assert_eq!((own.capacity(), selected.capacity() < MAX), (MAX, true));
}

#[tokio::test]
async fn report_overload_works_in_a_handler_and_in_a_body_that_holds_the_slot() {
    let reporting = service_fn(|()| {
        report_overload();
        ready(Ok::<_, Infallible>(()))
    });
    let [plain, backpressure, http] = [MAX; 3].map(adaptive);
    LimitLayer::new(plain.clone()).layer(reporting).oneshot(()).await.unwrap();
    LimitLayer::new(backpressure.clone())
        .backpressure()
        .layer(reporting)
        .oneshot(())
        .await
        .unwrap();
    let streaming = service_fn(async |_| {
        let chunks = stream::iter([Ok::<_, Infallible>("data")]).inspect(|_| report_overload());
        Ok::<_, Infallible>(Response::new(Body::from_stream(chunks)))
    });
    http_layer(&http).layer(streaming).oneshot(get("/")).await.unwrap().collect().await.unwrap();
    assert!([plain, backpressure, http].iter().all(|pool| pool.capacity() < MAX));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_read_only_to_its_content_length_costs_no_throughput() {
    let (pool, servers) = (adaptive(2), Semaphore::new(KNEE));
    let queueing = service_fn(async |_| {
        let _server = servers.acquire().await;
        sleep(WORK).await;
        let body = Body::from_stream(stream::iter([Ok::<_, Infallible>("data")]));
        Response::builder().status(201).header("content-length", 4).body(body)
    });
    // As hyper does over HTTP/1.
    let served = http_layer(&pool).layer(queueing).and_then(async |mut response: Response<_>| {
        response.frame().await;
        Ok::<_, http::Error>(response.map(|_| Body::empty()))
    });
    assert_near_the_knee(load(&pool, served).await);
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_ready_service_stands_idle_is_not_taken_for_latency() {
    let pool = adaptive(2);
    let limited = LimitLayer::new(pool.clone()).backpressure().layer(service_fn(async |()| {
        sleep(WORK).await;
        Ok::<_, Infallible>(())
    }));
    // Idle for longer at a higher capacity, which would look like a knee.
    let caller = async |index: usize| loop {
        let mut ready = limited.clone().ready_oneshot().await.unwrap();
        sleep(WORK * pool.capacity() as u32 / 3).await;
        if index % 4 > 0 {
            ready.call(()).await.unwrap();
        }
    };
    timeout(200 * SECOND, join_all((0..40).map(caller))).await.unwrap_err();
    assert_eq!(pool.capacity(), MAX);
}
