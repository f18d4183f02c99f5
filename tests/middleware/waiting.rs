//! How long a request waits, in virtual time.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use formic::{Builder, Keyed, Permit, Pool, SubmitError};
use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::assert_pending;
use tokio_test::task::spawn;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{get, through};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// When a request to the full `pool` is refused, if within an hour. It must make no difference
/// whether the pool is the layer's own or is selected.
async fn refused_after(pool: Pool) -> Option<Duration> {
    let _only_slot = pool.try_reserve().unwrap();
    let wait = async |layer: HttpLimitLayer| {
        let start = Instant::now();
        let response = timeout(HOUR, through(&layer, get("/"), Body::empty())).await.ok()?;
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        Some(start.elapsed())
    };
    let own = wait(HttpLimitLayer::new(pool.clone())).await;
    // Lets `codel` forget the first request.
    sleep(HOUR).await;
    let selecting = HttpLimitLayer::new(Pool::new(1)).select(move |_| Some(pool.clone()));
    assert_eq!(wait(selecting).await, own);
    own
}

fn built(option: impl FnOnce(Builder) -> Builder) -> Pool {
    option(Pool::builder(1)).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_http_request_waits_one_second_by_default() {
    assert_eq!(refused_after(Pool::new(1)).await, Some(SECOND));
    assert_eq!(refused_after(built(|pool| pool.queue(8))).await, Some(SECOND));
    assert_eq!(refused_after(Pool::new(8).keyed(1).get("key")).await, Some(SECOND));
    assert_eq!(refused_after(built(|pool| pool.max_waiting(8))).await, Some(SECOND));
    assert_eq!(refused_after(Pool::new(8).keyed(1).max_waiting(8).get("key")).await, Some(SECOND));
}

#[tokio::test(start_paused = true)]
async fn only_a_bound_in_time_replaces_the_default() {
    let long = 5 * SECOND;
    assert_eq!(refused_after(built(|pool| pool.max_wait(long))).await, Some(long));
    assert_eq!(refused_after(Pool::new(1).with_max_wait(long)).await, Some(long));
    assert_eq!(refused_after(built(|pool| pool.codel(SECOND, long))).await, Some(long));
    assert_eq!(refused_after(built(|pool| pool.nonblocking(true))).await, Some(Duration::ZERO));
    assert_eq!(refused_after(built(|pool| pool.max_wait(Duration::MAX))).await, None);
}

#[tokio::test(start_paused = true)]
async fn the_default_binds_neither_the_pools_other_users_nor_limit_layer() {
    let pool = Pool::new(1);
    let _layer = HttpLimitLayer::new(pool.clone());
    let _only_slot = pool.try_reserve().unwrap();
    timeout(HOUR, pool.reserve()).await.unwrap_err();
    let service = LimitLayer::new(pool).layer(service_fn(async |()| Ok::<_, Infallible>(())));
    timeout(HOUR, service.oneshot(())).await.unwrap_err();
}

/// A pool of one slot, which is taken, whose `codel` has just served and then shed one key.
async fn stuck_after_overload() -> (Keyed<&'static str>, Permit) {
    let pool = built(|pool| pool.codel(SECOND / 200, SECOND / 10));
    let (keys, mut slot) = (pool.keyed(100), pool.try_reserve().unwrap());
    let busy = keys.get("busy");
    let mut line: Vec<_> = (0..20).map(|_| spawn(busy.reserve())).collect();
    line.iter_mut().for_each(|caller| assert_pending!(caller.poll()));
    for caller in &mut line[..19] {
        drop(slot);
        slot = caller.await.unwrap();
    }
    assert_eq!(line.pop().unwrap().await.unwrap_err(), SubmitError::Overload);
    (keys, slot)
}

async fn status_within_an_hour(pool: Pool) -> Option<StatusCode> {
    let response =
        timeout(HOUR, through(&HttpLimitLayer::new(pool), get("/"), Body::empty())).await;
    Some(response.ok()?.status())
}

#[tokio::test(start_paused = true)]
async fn codel_spares_nobody_for_slots_that_were_granted_long_ago() {
    let (keys, _only_slot) = stuck_after_overload().await;
    sleep(HOUR).await;
    let status = status_within_an_hour(keys.get("quiet")).await;
    assert_eq!(status, Some(StatusCode::SERVICE_UNAVAILABLE));
}

#[tokio::test(start_paused = true)]
async fn codel_bounds_the_wait_of_a_key_that_it_spares_if_no_slot_comes_free() {
    let (keys, _only_slot) = stuck_after_overload().await;
    let status = status_within_an_hour(keys.get("quiet")).await;
    assert_eq!(status, Some(StatusCode::SERVICE_UNAVAILABLE));
}
