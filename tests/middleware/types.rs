//! What the compiler must accept.

use std::convert::Infallible;
use std::fmt::Debug;
use std::rc::Rc;

use axum::body::Body;
use formic::Pool;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::{desk, get};

fn debug_of_shareable(value: impl Clone + Debug + Send + Sync + 'static) -> String {
    format!("{value:?}")
}

#[test]
fn layers_and_services_are_shareable_and_show_their_pool() {
    let pool = Pool::builder(1).name("api").build().unwrap();
    let plain = LimitLayer::new(pool.clone()).select(|_: &u8| None).bypass(|_: &u8| false);
    let backpressure = LimitLayer::new(pool.clone()).backpressure();
    let http = HttpLimitLayer::new(pool).select(|_| None).bypass(|_| false);
    for shown in [
        debug_of_shareable(plain.layer(desk().0)),
        debug_of_shareable(http.layer(desk().0)),
        debug_of_shareable(backpressure.layer(desk().0)),
        debug_of_shareable(backpressure),
        debug_of_shareable(plain),
        debug_of_shareable(http),
    ] {
        assert!(shown.contains(r#"name: Some("api")"#), "{shown}");
    }
}

#[tokio::test]
async fn one_limit_layer_takes_any_request_even_borrowed_or_not_send() {
    let layer: LimitLayer = LimitLayer::new(Pool::new(1));
    let length = layer.layer(service_fn(async |text: &str| Ok::<_, Infallible>(text.len())));
    let local = layer.layer(service_fn(async |n: Rc<u8>| Ok::<_, Infallible>(*n)));
    let text = String::from("borrowed");
    assert_eq!(length.oneshot(&text).await.unwrap(), 8);
    assert_eq!(local.oneshot(Rc::new(7)).await.unwrap(), 7);
}

#[tokio::test]
async fn a_hook_that_ignores_the_request_needs_no_type() {
    let pool = Pool::new(1);
    pool.release();
    let layer = LimitLayer::new(pool).select(|_| None).bypass(|_| true);
    let echo = layer.layer(service_fn(async |n: u8| Ok::<_, Infallible>(n)));
    assert_eq!(echo.oneshot(7).await.unwrap(), 7);
}

#[tokio::test]
async fn configuring_a_clone_leaves_the_original_alone() {
    let pool = Pool::new(1);
    pool.release();
    let strict = HttpLimitLayer::new(pool);
    let lax = strict.clone().bypass(|_| true);
    let handler = service_fn(async |_| Ok::<_, Infallible>(http::Response::new(Body::empty())));
    assert_eq!(lax.layer(handler).call(get("/")).await.unwrap().status(), 200);
    assert_eq!(strict.layer(handler).call(get("/")).await.unwrap().status(), 503);
}
