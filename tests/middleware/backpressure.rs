//! `LimitLayer::backpressure`, alone and under the tower services that act on readiness.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::panic::AssertUnwindSafe;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::time::Duration;

use formic::middleware::{Backpressure, LimitLayer};
use formic::{Pool, Priority, SubmitError, without_slot};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};
use tokio_test::task::spawn;
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok};
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::limit::ConcurrencyLimit;
use tower::load::Constant;
use tower::load_shed::LoadShed;
use tower::util::{BoxCloneService, BoxService};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::support::{Witness, nonblocking, outcomes};

const WORK: Duration = Duration::from_millis(10);

type Endpoint = BoxService<(), usize, BoxError>;

fn limited<S>(pool: &Pool, inner: S) -> Backpressure<S> {
    LimitLayer::new(pool.clone()).backpressure().layer(inner)
}

/// Answers with `id` after `WORK`.
fn worker(id: usize) -> BoxCloneService<(), usize, BoxError> {
    BoxCloneService::new(service_fn(move |()| sleep(WORK).map(move |()| Ok(id))))
}

/// Not `Clone`, and ready as its field says.
#[derive(Debug)]
struct Fixed(Poll<Result<(), &'static str>>);

impl Service<()> for Fixed {
    type Response = usize;
    type Error = &'static str;
    type Future = Ready<Result<usize, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.0
    }

    fn call(&mut self, (): ()) -> Self::Future {
        panic!("called although it was not ready")
    }
}

fn reason(result: Result<usize, BoxError>) -> SubmitError {
    *result.unwrap_err().downcast().unwrap()
}

/// Who answered each of 1,000 requests. None may fail.
async fn balanced(endpoints: [Endpoint; 2]) -> Vec<usize> {
    let endpoints = ServiceList::new(endpoints.map(|endpoint| Constant::new(endpoint, 0)));
    let replies = Balance::new(endpoints).call_all(stream::repeat(()).take(1000)).unordered();
    replies.map(Result::unwrap).collect().await
}

#[tokio::test(start_paused = true)]
async fn a_balancer_sends_each_endpoint_its_share_as_with_towers_limit() {
    let ours = [1, 50].map(|slots| limited(&Pool::new(slots), worker(slots)).boxed());
    let towers = [1, 50].map(|slots| ConcurrencyLimit::new(worker(slots), slots).boxed());
    for endpoints in [ours, towers] {
        let to_the_small_one = balanced(endpoints).await.iter().filter(|&&id| id == 1).count();
        assert!((19..=21).contains(&to_the_small_one), "{to_the_small_one}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_avoids_an_endpoint_that_is_dead_or_never_ready() {
    for (readiness, slots_kept) in [(Poll::Ready(Err("dead")), 0), (Poll::Pending, 1)] {
        let pool = Pool::new(50);
        let mut broken = limited(&pool, Fixed(readiness));
        assert_eq!(spawn(broken.ready()).poll().is_ready(), readiness.is_ready());
        assert_eq!(pool.running(), slots_kept);
        let answers = balanced([broken.boxed(), limited(&Pool::new(50), worker(7)).boxed()]).await;
        assert_eq!((answers, pool.running()), (vec![7; 1000], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffer_outside_accepts_as_many_as_with_towers_limit() {
    let stuck = service_fn(|()| pending::<Result<usize, BoxError>>());
    let mut counts = Vec::new();
    for limit in [limited(&Pool::new(1), stuck).boxed(), ConcurrencyLimit::new(stuck, 1).boxed()] {
        let (mut buffer, mut accepted) = (Buffer::new(limit, 2), Vec::new());
        while accepted.len() < 500 && timeout(WORK, buffer.ready()).await.is_ok() {
            accepted.push(tokio::spawn(buffer.call(())));
        }
        counts.push(accepted.len());
    }
    assert_eq!(counts, [4, 4]);
}

#[tokio::test]
async fn a_load_shed_outside_refuses_only_when_the_pool_is_full() {
    let pool = Pool::new(1);
    let service = LoadShed::new(limited(&pool, service_fn(|()| ready(Ok::<_, Infallible>(())))));
    // More calls than tokio's cooperative budget allows in one poll.
    for _ in 0..1000 {
        service.clone().oneshot(()).await.unwrap();
    }
    let _only_slot = pool.try_reserve().unwrap();
    let error = service.oneshot(()).await.unwrap_err();
    assert!(error.is::<tower::load_shed::error::Overloaded>());
    assert_eq!(pool.waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_slot_is_held_from_readiness_until_the_response() {
    let pool = Pool::new(1);
    let mut first = limited(&pool, worker(1));
    first.ready().await.unwrap().ready().await.unwrap();
    let mut second = spawn(first.clone().ready_oneshot());
    assert_pending!(second.poll());
    assert_eq!((pool.running(), pool.waiting()), (1, 1));

    let mut reply = Box::pin(first.call(()));
    drop(first);
    assert!(!second.is_woken());
    assert_eq!(reply.as_mut().await.unwrap(), 1);
    assert!(second.is_woken(), "the finished future is kept, and holds no slot");
    let mut second = assert_ready_ok!(second.poll());
    drop(second.call(()));
    assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 1, 0]));
}

#[tokio::test]
async fn dropping_the_service_gives_up_its_place_or_its_slot() {
    let pool = Pool::new(1);
    let ready = limited(&pool, worker(1)).ready_oneshot().await.unwrap();
    let [mut leaves, mut stays] = [(); 2].map(|()| spawn(ready.clone().ready_oneshot()));
    assert_pending!(leaves.poll());
    assert_pending!(stays.poll());
    drop((ready, leaves));
    drop(assert_ready_ok!(stays.poll()));
    assert_eq!((pool.running(), pool.waiting(), outcomes(&pool)), (0, 0, [2, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn every_refusal_comes_from_the_future_and_leaves_the_service_usable() {
    let cases = [
        (Pool::builder(1).nonblocking(true), SubmitError::Overload),
        (Pool::builder(1).max_wait(WORK), SubmitError::Timeout),
        (Pool::builder(1).codel(WORK, WORK), SubmitError::Overload),
    ];
    for (builder, expected) in cases {
        let pool = builder.build().unwrap();
        let (mut service, only_slot) = (limited(&pool, worker(1)), pool.try_reserve().unwrap());
        // Asking again neither waits nor counts again.
        service.ready().await.unwrap();
        assert_ready_ok!(spawn(service.ready()).poll());
        assert_eq!((reason(service.call(()).await), pool.stats().rejected), (expected, 1));
        drop(only_slot);
        assert_eq!(service.oneshot(()).await.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_is_out_of_date_is_not_delivered() {
    let pool = nonblocking(1);
    let (mut service, only_slot) = (limited(&pool, worker(1)), pool.try_reserve().unwrap());
    service.ready().await.unwrap();
    drop(only_slot);
    assert_eq!(service.oneshot(()).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_service_reserves_nothing_of_the_inner_one_however_often_it_is_asked() {
    let (tenant, shared) = (nonblocking(1), Pool::new(1));
    let mut service = limited(&tenant, limited(&shared, worker(1)));
    let _only_slot = tenant.try_reserve().unwrap();
    service.ready().await.unwrap().ready().await.unwrap();
    assert_eq!(reason(service.call(()).await), SubmitError::Overload);
    assert_eq!(shared.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_idle_balancer_keeps_a_slot_of_its_endpoint_until_it_is_dropped() {
    let pools = [(); 2].map(|()| Pool::new(4));
    let endpoints = pools.each_ref().map(|pool| Constant::new(limited(pool, worker(1)), 0));
    let mut balancer = Balance::new(ServiceList::new(endpoints));
    balancer.ready().await.unwrap().call(()).await.unwrap();
    let unused = pools.iter().find(|pool| pool.stats().completed == 0).unwrap();
    timeout(WORK, unused.wait_idle()).await.unwrap_err();
    unused.release_timeout(WORK).await.unwrap_err();
    drop(balancer);
    unused.release_timeout(WORK).await.unwrap();
}

#[tokio::test]
async fn a_caller_that_retries_refusals_at_once_lets_other_tasks_run() {
    let pool = nonblocking(1);
    let mut service = limited(&pool, service_fn(|()| ready(Ok::<_, Infallible>(()))));
    let only_slot = pool.try_reserve().unwrap();
    tokio::spawn(async { drop(only_slot) });
    while service.ready().await.unwrap().call(()).await.is_err() {
        assert!(pool.stats().rejected < 10_000);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_refuses_a_waiting_service_and_the_drain_waits_for_a_ready_one() {
    let pool = Pool::new(1);
    let mut ready = limited(&pool, worker(1)).ready_oneshot().await.unwrap();
    let mut waiting = spawn(limited(&pool, Fixed(Poll::Pending)).oneshot(()));
    assert_pending!(waiting.poll());
    assert_eq!(pool.release_timeout(WORK).await.unwrap_err().running(), 1);
    assert_eq!(reason(Err(assert_ready_err!(waiting.poll()))), SubmitError::Closed);
    assert_eq!(ready.call(()).await.unwrap(), 1);
    pool.release_timeout(WORK).await.unwrap();
}

#[tokio::test]
async fn it_keeps_the_key_priority_and_weight_of_its_pool() {
    let pool = Pool::new(8);
    let key = pool.keyed(3).get("tenant");
    let heavy = limited(&key.with_weight(3), worker(1)).ready_oneshot().await.unwrap();
    let [mut low, mut high] = [Priority::Low, Priority::High].map(|priority| {
        spawn(limited(&key.with_weight(2).with_priority(priority), worker(1)).ready_oneshot())
    });
    assert_pending!(low.poll());
    assert_pending!(high.poll());
    assert_eq!(pool.running(), 3);
    drop(heavy);
    assert_pending!(low.poll());
    let _high = assert_ready_ok!(high.poll());
    assert_eq!(pool.running(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_inner_service_runs_as_the_holder_of_the_slot() {
    let pool = Pool::new(1);
    let twice = limited(&pool, limited(&pool, worker(1)));
    assert_eq!(reason(twice.clone().oneshot(()).await), SubmitError::WouldDeadlock);

    let nested = service_fn(|()| pool.run(ready(2)));
    assert_eq!(reason(limited(&pool, nested).oneshot(()).await), SubmitError::WouldDeadlock);
    let yielding = service_fn(|()| without_slot(pool.run(ready(2))));
    assert_eq!(limited(&pool, yielding).oneshot(()).await.unwrap(), 2);
    assert_eq!(pool.running(), 0);
}

#[tokio::test]
async fn the_inner_future_is_dropped_before_the_slot_is_free() {
    for finishes in [true, false] {
        let (pool, (report, running_at_drop)) = (Pool::new(1), mpsc::channel());
        let inner = service_fn(|_: ()| Witness::answering(&pool, &report, finishes.then_some(())));
        assert_eq!(spawn(limited(&pool, inner).oneshot(())).poll().is_ready(), finishes);
        assert_eq!((running_at_drop.try_recv(), pool.running()), (Ok(1), 0));
    }
}

#[tokio::test]
async fn a_panic_in_call_or_in_the_future_frees_the_slot() {
    let pool = Pool::new(1);
    let inner = service_fn(|in_call: bool| {
        assert!(!in_call);
        ready(()).map(|()| -> Result<(), Infallible> { panic!("in the future") })
    });
    for in_call in [true, false] {
        AssertUnwindSafe(limited(&pool, inner).oneshot(in_call)).catch_unwind().await.unwrap_err();
    }
    assert_eq!((pool.running(), outcomes(&pool)), (0, [0, 0, 2]));
}

#[test]
#[should_panic = "`poll_ready` must succeed"]
fn a_call_without_readiness_panics() {
    drop(limited(&Pool::new(1), worker(1)).call(()));
}
