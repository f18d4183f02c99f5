//! What the pool tells `tracing`, and the spans that jobs run in.

use formic::Pool;
use futures::FutureExt;
use tracing::{Instrument, Level, Span, info_span, span};

use crate::support::trace::{take_closed_spans, take_events};
use crate::support::*;

/// Asserts that there was one event since the last call, and returns the text of its fields.
#[track_caller]
fn one_event(level: Level) -> String {
    let events = take_events();
    let [event] = events.as_slice() else {
        panic!("expected one event: {events:?}");
    };
    assert_eq!((event.level, event.fields["pool"].as_str()), (level, "uploads"));
    format!("{:?}", event.fields)
}

fn named_pool() -> Pool {
    let pool = Pool::builder(1).name("uploads").build().unwrap();
    take_events();
    pool
}

/// The span that a job runs in after it has been suspended, when it is submitted inside `span`.
async fn span_of_job(way: Way, pool: &Pool, span: Span) -> Option<&'static str> {
    let (report, name) = tokio::sync::oneshot::channel();
    let job = async move {
        settle().await;
        let name = Span::current().metadata().map(|span| span.name());
        report.send(name).unwrap();
    };
    way.enter(pool, job.boxed()).instrument(span).await.unwrap();
    name.await.unwrap()
}

#[test]
fn a_panic_that_nobody_receives_is_an_error_with_its_message() {
    paused(async {
        let pool = named_pool();
        pool.submit(boom()).await.unwrap();
        settle().await;
        assert!(one_event(Level::ERROR).contains("boom"));

        let code = std::hint::black_box(42);
        pool.submit(async move { panic!("code {code}") }).await.unwrap();
        settle().await;
        assert!(one_event(Level::ERROR).contains("code 42"));
    });
}

#[test]
fn jobs_that_succeed_and_panics_that_are_handled_are_silent() {
    paused(async {
        let handled = Pool::builder(1).on_panic(drop).build().unwrap();
        let pool = named_pool();
        handled.submit(boom()).await.unwrap();
        pool.submit(async {}).await.unwrap();
        pool.spawn(boom::<()>()).await.unwrap().await.unwrap_err();
        settle().await;
        assert_eq!(take_events().len(), 0);
    });
}

#[test]
fn each_refusal_is_a_debug_event_with_its_reason() {
    paused(async {
        let pool = named_pool();
        let assert_reported = |refused: Admission| {
            let (reason, text) = (refused.unwrap_err(), one_event(Level::DEBUG));
            let spellings = [reason.to_string(), format!("{reason:?}")];
            assert!(spellings.iter().any(|word| text.contains(word)), "{text}");
        };
        assert_reported(pool.run(pool.submit(async {})).await.unwrap());
        let _slot = pool.try_reserve().unwrap();
        assert_reported(pool.try_submit(async {}));
        assert_reported(pool.with_max_wait(SECOND).submit(async {}).await);
        pool.release();
        take_events();
        assert_reported(pool.submit(async {}).await);
    });
}

#[test]
fn each_step_in_the_pools_life_is_a_debug_event() {
    let steps: [fn(&Pool); 6] = [
        |pool| pool.tune(2).unwrap(),
        Pool::pause,
        Pool::resume,
        Pool::abort_all,
        Pool::release,
        Pool::reboot,
    ];
    paused(async {
        let pool = named_pool();
        for step in steps {
            step(&pool);
            one_event(Level::DEBUG);
        }
    });
}

#[test]
fn each_job_runs_in_its_own_submitters_span() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        assert_eq!(span_of_job(way, &pool, info_span!("first")).await, Some("first"));
        assert_eq!(span_of_job(way, &pool, Span::none()).await, None);
        pool.submit(settle()).await.unwrap();
        assert_eq!(span_of_job(way, &pool, info_span!("behind")).await, Some("behind"));
    });
}

#[test]
fn a_blocking_closure_runs_in_its_submitters_span() {
    paused(async {
        let (pool, span) = (Pool::new(1), info_span!("request"));
        let call = async { pool.spawn_blocking(|| Span::current().id()).await };
        let handle = call.instrument(span.clone()).await.unwrap();
        assert_eq!(handle.await.unwrap(), span.id());
    });
}

#[test]
fn a_span_stays_open_for_its_job_and_not_for_the_worker_or_the_reaper() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        info_span!("request").in_scope(|| pool.try_submit(jobs.held(0)).unwrap());
        settle().await;
        assert!(take_closed_spans().is_empty());
        jobs.finish([0]).await;
        assert_eq!((take_closed_spans(), pool.stats().workers), (vec!["request"], 1));
    });
}

#[test]
fn without_propagation_a_job_neither_enters_the_span_nor_keeps_it_open() {
    paused_each(Way::QUEUEING, async |way| {
        let pool = Pool::builder(1).propagate_span(false).build().unwrap();
        assert_eq!(span_of_job(way, &pool, info_span!("entered")).await, None);
        let call = way.enter(&pool, Jobs::default().held(0));
        call.instrument(info_span!("kept")).await.unwrap();
        assert_eq!(take_closed_spans(), ["entered", "kept"]);
    });
}

#[test]
fn jobs_that_submit_their_successors_keep_few_spans_open() {
    const JOBS: usize = 10_000;
    fn link(pool: Pool, number: usize, parent: Option<span::Id>, closed: usize) -> Job {
        Box::pin(async move {
            if number < 20 {
                assert_eq!(Span::current().id(), parent);
            }
            let closed = closed + take_closed_spans().len();
            assert!(number - closed <= 70, "{number} jobs have closed {closed} spans");
            let span = info_span!("link");
            if number < JOBS {
                let next = link(pool.clone(), number + 1, span.id(), closed);
                span.in_scope(|| pool.try_submit(next).unwrap());
            }
        })
    }
    paused(async {
        let (pool, request) = (Pool::new(2), info_span!("request"));
        let first = link(pool.clone(), 0, request.id(), 0);
        async { pool.submit(first).await }.instrument(request).await.unwrap();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: JOBS as u64 + 1, completed: JOBS as u64 + 1);
        assert_eq!(take_closed_spans().last(), Some(&"request"));
    });
}

#[test]
fn a_named_subpool_and_its_keys_show_its_name() {
    paused(async {
        let subpool = named_pool().named_subpool("thumbnails", 1);
        for pool in [subpool.clone(), subpool.keyed(1).get("key")] {
            assert!(format!("{pool:?}").contains("thumbnails"));
            pool.release();
            assert!(one_event(Level::DEBUG).contains("thumbnails"));
            pool.try_reserve().unwrap_err();
            assert!(one_event(Level::DEBUG).contains("thumbnails"));
        }
    });
}

#[test]
fn the_expiry_of_a_worker_is_one_debug_event() {
    paused(async {
        let pool = named_pool();
        pool.submit(async {}).await.unwrap();
        tokio::time::sleep(MINUTE).await;
        assert!(one_event(Level::DEBUG).contains("expired"));
    });
}
