//! Requests in `Pool::holders`.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use formic::Pool;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tracing::{Instrument, info_span};

use crate::support::{desk, get, through};

fn tracked() -> Pool {
    Pool::builder(8).track_holders(true).build().unwrap()
}

/// The line of this file that each holder names.
fn lines(pool: &Pool) -> Vec<u32> {
    let holders = pool.holders().unwrap();
    assert!(holders.iter().all(|holder| holder.location().file() == file!()), "{holders:?}");
    holders.iter().map(|holder| holder.location().line()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_request_is_held_from_where_its_layer_was_made_and_in_its_own_span() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let (pool, (handler, mut desk)) = (tracked(), desk());
    let key = pool.keyed(1).get("tenant");
    let (plain, first) = (LimitLayer::new(pool.clone()), line!());
    let (ready, second) = (LimitLayer::new(pool.clone()), line!());
    let (http, third) = (HttpLimitLayer::new(pool.clone()), line!());
    let plain = plain.select(|_: &Request| None).bypass(|_: &Request| false);
    let http = http.select(move |_| Some(key.clone()));
    let services = [
        plain.layer(handler.clone()).map_response(drop).boxed_clone(),
        ready.backpressure().layer(handler.clone()).map_response(drop).boxed_clone(),
        http.layer(handler).map_response(drop).map_err(Into::into).boxed_clone(),
    ];
    let mut visits = Vec::new();
    for service in &services {
        tokio::spawn(service.clone().oneshot(get("/")).instrument(info_span!("request")));
        visits.push(desk.next().await);
        advance(Duration::from_secs(1)).await;
    }
    assert_eq!(lines(&pool), [first, second, third]);
    for holder in pool.holders().unwrap() {
        assert_eq!(holder.span().metadata().unwrap().name(), "request");
    }
    drop(visits);
    pool.wait_idle().await;
    assert!(lines(&pool).is_empty());
}

#[tokio::test]
async fn a_body_that_keeps_the_slot_is_still_a_holder() {
    let pool = tracked();
    let (layer, line) = (HttpLimitLayer::new(pool.clone()), line!());
    let layer = layer.hold_through_body(Duration::MAX);
    let response = through(&layer, get("/"), Body::from("unread")).await;
    assert_eq!(lines(&pool), [line]);
    drop(response);
    assert!(lines(&pool).is_empty());
}

#[tokio::test(start_paused = true)]
async fn so_is_a_ready_service_that_nobody_calls_even_if_it_was_refused_at_first() {
    let builder = Pool::builder(1).adaptive(1..=8).nonblocking(true);
    let pool = builder.track_holders(true).build().unwrap();
    let (layer, line) = (LimitLayer::new(pool.clone()), line!());
    let mut service = layer.backpressure().layer(desk().0);
    let only_slot = pool.try_reserve().unwrap();
    service.ready().await.unwrap();
    drop(only_slot);
    service.ready().await.unwrap();
    advance(Duration::from_secs(5)).await;
    assert_eq!(lines(&pool), [line]);
    assert_eq!(pool.holders().unwrap()[0].held_for(), Duration::from_secs(5));
}
