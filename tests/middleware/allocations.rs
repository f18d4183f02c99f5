//! With a slot free, a request costs no allocation, though the layer is applied and cloned for it.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;

use formic::Pool;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use futures::FutureExt;
use http::{Request, Response};
use tower::util::ServiceFn;
use tower::{Layer, Service, ServiceExt, service_fn};

type Reply = std::future::Ready<Result<Response<String>, Infallible>>;
type Handler = ServiceFn<fn(Request<()>) -> Reply>;

fn allocations(
    layer: impl Layer<Handler, Service: Service<Request<()>, Error: Debug> + Clone>,
) -> u64 {
    let handler: Handler = service_fn(|_| ready(Ok(Response::default())));
    let serve = || {
        for _ in 0..100 {
            let service = layer.layer(handler);
            service.clone().oneshot(Request::default()).now_or_never().unwrap().unwrap();
        }
    };
    serve();
    allocation_counter::measure(serve).count_total
}

#[test]
fn on_the_layers_own_pool() {
    assert_eq!(allocations(LimitLayer::new(Pool::new(1))), 0);
    assert_eq!(allocations(LimitLayer::new(Pool::new(1)).backpressure()), 0);
    assert_eq!(allocations(HttpLimitLayer::new(Pool::new(1))), 0);
}

#[test]
fn on_an_adaptive_pool() {
    let pool = Pool::builder(1).adaptive(1..=8).build().unwrap();
    assert_eq!(allocations(LimitLayer::new(pool.clone()).backpressure()), 0);
    assert_eq!(allocations(HttpLimitLayer::new(pool).overload_if(|_| true)), 0);
}

#[test]
fn on_a_selected_subpool() {
    let pool = Pool::new(2);
    let subpool = pool.subpool(1);
    let plain = LimitLayer::new(pool.clone()).select(|_| Some(subpool.clone()));
    assert_eq!(allocations(plain), 0);
    assert_eq!(allocations(HttpLimitLayer::new(pool).select(move |_| Some(subpool.clone()))), 0);
}
