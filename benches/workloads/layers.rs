//! What each layer adds to a request, with a slot free and with a standing line.

use std::{convert::Infallible, fmt::Debug, future, hint::black_box, ops::Range};

use bytes::Bytes;
use formic::{
    Pool,
    middleware::{HttpLimitLayer, LimitLayer},
};
use futures::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use tokio::task::yield_now;
use tower::{Layer, Service, ServiceExt, limit::GlobalConcurrencyLimitLayer, service_fn};

use super::{Workload, across, chain, duel, jobs::tally, shape::Shape, slots::QUICK_CALLS};

pub type HttpRequest = Request<Full<Bytes>>;

pub fn plain_handler(request: usize) -> future::Ready<Result<usize, Infallible>> {
    tally();
    future::ready(Ok(request))
}

pub fn http_handler(_: HttpRequest) -> future::Ready<Result<Response<Full<Bytes>>, Infallible>> {
    tally();
    future::ready(Ok(Response::default()))
}

/// More callers than slots, and a handler that yields, so some always wait.
const STANDING_LINE: [Shape; 1] = [Shape::CROWD.capacity(8)];

pub fn workloads() -> Vec<Workload> {
    let (plain, http) = (service_fn(plain_handler), service_fn(http_handler));
    let yielding_plain = service_fn(|request| yield_now().then(move |()| plain_handler(request)));
    let yielding_http = service_fn(|request| {
        let response = http_handler(request);
        yield_now().then(|()| response)
    });
    let backpressure = |pool| LimitLayer::new(pool).backpressure();
    chain([
        against_tower("layer/plain", QUICK_CALLS, LimitLayer::new, plain),
        against_tower("layer/http", QUICK_CALLS, HttpLimitLayer::new, http),
        against_tower("layer/backpressure", QUICK_CALLS, backpressure, plain),
        against_tower("layer/plain/yield", STANDING_LINE, LimitLayer::new, yielding_plain),
        against_tower("layer/http/yield", STANDING_LINE, HttpLimitLayer::new, yielding_http),
        against_tower("layer/backpressure/yield", STANDING_LINE, backpressure, yielding_plain),
    ])
}

fn against_tower<R, S, L>(
    name: &str,
    shapes: impl IntoIterator<Item = Shape>,
    layer: fn(Pool) -> L,
    handler: S,
) -> Vec<Workload>
where
    R: Default + Send + 'static,
    S: Service<R, Error: Debug, Future: Send> + Copy + Send + 'static,
    L: Layer<S, Service: Service<R, Error: Debug, Future: Send> + Clone + Send> + 'static,
{
    let formic = move |shape: Shape| layer(Pool::new(shape.capacity)).layer(handler);
    let tower = move |shape: Shape| GlobalConcurrencyLimitLayer::new(shape.capacity).layer(handler);
    across(name, shapes, |_| {
        duel(
            move |shape| shape.time_calls(formic(shape), serve),
            "tower",
            move |shape| shape.time_calls(tower(shape), serve),
        )
    })
}

/// Sends each request through its own clone of the service, as axum does.
pub async fn serve<R: Default>(
    service: impl Service<R, Error: Debug> + Clone,
    requests: Range<usize>,
) {
    for _ in requests {
        let response = service.clone().oneshot(black_box(R::default())).await;
        black_box(response.unwrap());
    }
}
