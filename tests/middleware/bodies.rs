//! Response bodies, and `hold_through_body`, in virtual time.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use formic::middleware::HttpLimitLayer;
use formic::{Pool, without_slot};
use futures::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{get, outcomes, text, through, until};

const MAX: Duration = Duration::from_secs(30);

async fn held(pool: &Pool, max: Duration, body: Body) -> Body {
    let layer = HttpLimitLayer::new(pool.clone()).hold_through_body(max);
    through(&layer, get("/"), body).await.into_body()
}

/// Two frames of data and then `last`, of a size that is not known in advance.
fn streamed(last: Option<io::Result<Frame<Bytes>>>) -> Body {
    let data = ["one ", "two"].map(|text| Ok(Frame::data(text.into())));
    Body::new(StreamBody::new(stream::iter(data.into_iter().chain(last))))
}

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn by_default_the_body_holds_no_slot() {
    let pool = Pool::new(1);
    let response = through(&HttpLimitLayer::new(pool.clone()), get("/"), streamed(None)).await;
    assert_eq!((pool.running(), tasks()), (0, 0));
    assert_eq!(text(response).await, "one two");
}

#[tokio::test(start_paused = true)]
async fn the_slot_is_free_with_the_last_frame_whatever_that_is() {
    let trailers = HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    for ending in [None, Some(Ok(trailers)), Some(Err("cut".to_owned()))] {
        let last = ending.clone().map(|last| last.map(Frame::trailers).map_err(io::Error::other));
        let pool = Pool::new(1);
        let mut body = held(&pool, MAX, streamed(last)).await;
        for _ in 0..2 {
            assert!(body.frame().await.unwrap().unwrap().is_data());
            assert_eq!(pool.running(), 1);
        }
        let last = body.frame().await.map(|last| {
            last.map(|frame| frame.into_trailers().unwrap()).map_err(|error| error.to_string())
        });
        assert_eq!(last, ending);
        assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 0, 0]));
        until(|| tasks() == 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_sized_body_keeps_its_size_and_needs_no_poll_past_its_data() {
    let pool = Pool::new(1);
    let mut body = held(&pool, MAX, "sized".into()).await;
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(5), false));
    assert_eq!(pool.running(), 1);
    body.frame().await.unwrap().unwrap();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
    assert_eq!(pool.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_empty_body_has_ended_already() {
    let pool = Pool::new(1);
    let _body = held(&pool, MAX, Body::empty()).await;
    assert_eq!((outcomes(&pool), tasks()), ([1, 0, 0], 0));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_body_frees_the_slot_at_once_and_ends_the_timer() {
    let pool = Pool::new(1);
    drop(held(&pool, MAX, streamed(None)).await);
    assert_eq!((pool.running(), outcomes(&pool)), (0, [0, 1, 0]));
    until(|| tasks() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn max_frees_the_slot_of_a_body_that_nobody_polls_and_the_body_goes_on() {
    for max in [Duration::ZERO, MAX] {
        let (pool, start) = (Pool::new(1), Instant::now());
        let body = held(&pool, max, streamed(None)).await;
        pool.wait_idle().await;
        assert_eq!((start.elapsed(), tasks()), (max, 0));
        assert_eq!(text(body).await, "one two");
        assert_eq!(outcomes(&pool), [1, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn max_may_pass_while_the_body_is_being_polled() {
    let (pool, runtime) = (Pool::new(1), Handle::current());
    let (entered, has_entered) = tokio::sync::oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel();
    let blocking = stream::once(async move {
        entered.send(()).unwrap();
        resumed.recv().map(|()| "late")
    });
    let mut body = held(&pool, MAX, Body::from_stream(blocking)).await;
    let reader = std::thread::spawn(move || (runtime.block_on(body.frame()).is_some(), body));

    // Yielding keeps the clock still until the reader is inside the poll.
    until(|| !has_entered.is_empty()).await;
    sleep(2 * MAX).await;
    resume.send(()).unwrap();
    let (got_frame, _body) = reader.join().unwrap();
    assert!(got_frame);
    assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn the_longest_max_sets_no_timer() {
    let pool = Pool::new(1);
    let _body = held(&pool, Duration::MAX, streamed(None)).await;
    assert_eq!((pool.running(), tasks()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_awaits_its_own_full_pool_gets_would_deadlock() {
    let pool = Pool::new(1);
    let own = pool.clone();
    let nested = stream::once(async move { own.run(async { "admitted" }).await });
    let error = held(&pool, MAX, Body::from_stream(nested)).await.collect().await.unwrap_err();
    assert_eq!(error.to_string(), formic::SubmitError::WouldDeadlock.to_string());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_waits_for_its_slot_to_come_back_goes_on_at_max() {
    let (pool, start) = (Pool::new(1), Instant::now());
    let pausing = stream::once(async {
        without_slot(sleep(MAX / 2)).await;
        Ok::<_, Infallible>("after the pause")
    });
    let reader = tokio::spawn(text(held(&pool, MAX, Body::from_stream(pausing)).await));
    let _taken_meanwhile = pool.reserve().await.unwrap();
    assert_eq!(timeout(2 * MAX, reader).await.unwrap().unwrap(), "after the pause");
    assert_eq!((start.elapsed(), pool.running(), outcomes(&pool)), (MAX, 1, [1, 0, 0]));
}
