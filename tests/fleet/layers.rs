//! Both layers on a fleet's subpool.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use formic::Pool;
use formic::middleware::{HttpLimitLayer, LimitLayer};
use http::{Request, Response, StatusCode};
use tower::{Layer, ServiceExt, service_fn};

use crate::calls::Starved;
use crate::support::HUNG;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_waits_for_the_other_process_or_is_refused() {
    let mut starved = Starved::new(2, Pool::builder(8)).await;
    let pool = starved.pool.clone();
    let inner = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let request = || Request::new(Body::empty());

    let response = starved.run(LimitLayer::new(pool.clone()).layer(inner).oneshot(request())).await;
    assert_eq!(response.unwrap().status(), StatusCode::OK);

    let http = |wait| HttpLimitLayer::new(pool.with_max_wait(wait)).layer(inner).oneshot(request());
    let refused = http(Duration::from_millis(10)).await.unwrap();
    assert_eq!(refused.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(starved.run(http(HUNG)).await.unwrap().status(), StatusCode::OK);
}
