//! One tenant floods the service, and another sends now and then. In virtual time.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::get;

const CAPACITY: usize = 4;
const SERVICE_TIME: Duration = Duration::from_millis(10);
const QUIET_REQUESTS: usize = 200;

/// A refusal counts as a wait for ever.
async fn quiet_p99_wait(layer: HttpLimitLayer) -> Duration {
    let service = layer.layer(service_fn(async |_: Request| {
        sleep(SERVICE_TIME).await;
        Ok::<_, Infallible>(Response::new(Body::empty()))
    }));
    let mut flood = JoinSet::new();
    for _ in 0..25 * CAPACITY {
        let service = service.clone();
        flood.spawn(async move {
            loop {
                service.clone().oneshot(get("/loud")).await.unwrap();
            }
        });
    }

    let mut rng = StdRng::seed_from_u64(5);
    let mut quiet = JoinSet::new();
    for _ in 0..QUIET_REQUESTS {
        sleep(Duration::from_millis(rng.random_range(1..50))).await;
        let (reply, start) = (service.clone().oneshot(get("/quiet")), Instant::now());
        quiet.spawn(async move {
            let served = reply.await.unwrap().status().is_success();
            if served { start.elapsed() - SERVICE_TIME } else { Duration::MAX }
        });
    }
    let mut waits = quiet.join_all().await;
    waits.sort();
    waits[QUIET_REQUESTS * 99 / 100]
}

#[tokio::test(start_paused = true)]
async fn with_a_key_each_the_quiet_tenant_waits_at_most_two_service_times() {
    for per_key in [CAPACITY / 2, CAPACITY, CAPACITY + 2] {
        let pool = Pool::new(CAPACITY);
        let tenants = pool.keyed(per_key);
        let layer =
            HttpLimitLayer::new(pool).select(move |parts| Some(tenants.get(parts.uri.clone())));
        let wait = quiet_p99_wait(layer).await;
        assert!(wait <= 2 * SERVICE_TIME, "{wait:?} with {per_key} slots per key");
    }
}

#[tokio::test(start_paused = true)]
async fn without_keys_the_quiet_tenant_waits_behind_the_flood() {
    let wait = quiet_p99_wait(HttpLimitLayer::new(Pool::new(CAPACITY))).await;
    assert!(wait >= 20 * SERVICE_TIME, "{wait:?}");
}
