//! What each layer adds to a request that finds a slot free.

use std::{convert::Infallible, fmt::Debug, future, hint::black_box, ops::Range};

use bytes::Bytes;
use formic::{
    Pool,
    middleware::{HttpLimitLayer, LimitLayer},
};
use http::{Request, Response};
use http_body_util::Full;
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

pub fn workloads() -> Vec<Workload> {
    let (plain, http) = (service_fn(plain_handler), service_fn(http_handler));
    let pool = |shape: Shape| Pool::new(shape.capacity);
    let tower = |shape: Shape| GlobalConcurrencyLimitLayer::new(shape.capacity);
    chain([
        across("layer/plain", QUICK_CALLS, |_| {
            duel(
                move |shape| shape.time_calls(LimitLayer::new(pool(shape)).layer(plain), serve),
                "tower",
                move |shape| shape.time_calls(tower(shape).layer(plain), serve),
            )
        }),
        across("layer/http", QUICK_CALLS, |_| {
            duel(
                move |shape| shape.time_calls(HttpLimitLayer::new(pool(shape)).layer(http), serve),
                "tower",
                move |shape| shape.time_calls(tower(shape).layer(http), serve),
            )
        }),
    ])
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
