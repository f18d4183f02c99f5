//! What a pool reports through the `metrics` facade, read back as Prometheus text.
#![cfg(feature = "metrics")]

use std::future::pending;
use std::time::Duration;

use formic::{Builder, Pool, SubmitError};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;
use tokio_test::{assert_pending, task};

const SECOND: Duration = Duration::from_secs(1);
const GAUGES: [&str; 6] = ["capacity", "running", "queued", "waiting", "workers", "idle_workers"];

struct Recorder(PrometheusRecorder);

impl Recorder {
    fn new() -> Self {
        Self(PrometheusBuilder::new().build_recorder())
    }

    fn build(&self, builder: Builder) -> Pool {
        metrics::with_local_recorder(&self.0, || builder.build().unwrap())
    }

    #[track_caller]
    fn read(&self, name: &str, labels: &str) -> f64 {
        let (text, series) = (self.0.handle().render(), format!("formic_{name}{{{labels}}} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("no {series}in\n{text}")).parse().unwrap()
    }

    /// Series of the pool named `api`.
    fn values<const N: usize>(&self, names: [&str; N]) -> [f64; N] {
        names.map(|name| self.read(name, r#"pool="api""#))
    }

    fn totals<const N: usize>(&self, name: &str, label: &str, values: [&str; N]) -> [f64; N] {
        values.map(|value| self.read(name, &format!(r#"pool="api",{label}="{value}""#)))
    }
}

fn measured(builder: Builder) -> (Pool, Recorder) {
    let recorder = Recorder::new();
    (recorder.build(builder.name("api")), recorder)
}

#[tokio::test(start_paused = true)]
async fn gauges_follow_the_pool_and_return_to_zero() {
    let (pool, recorder) = measured(Pool::builder(2).queue(3).expiry(10 * SECOND));
    assert_eq!(recorder.values(GAUGES), [2., 0., 0., 0., 0., 0.]);

    for _ in 0..5 {
        pool.try_submit(async { sleep(2 * SECOND).await }).unwrap();
    }
    let mut waiter = task::spawn(pool.reserve());
    assert_pending!(waiter.poll());
    sleep(SECOND).await;
    assert_eq!(recorder.values(GAUGES), [2., 2., 3., 1., 2., 0.]);

    drop(waiter);
    sleep(7 * SECOND).await;
    assert_eq!(recorder.values(GAUGES), [2., 0., 0., 0., 2., 2.]);
    pool.tune(7).unwrap();
    sleep(30 * SECOND).await;
    assert_eq!(recorder.values(GAUGES), [7., 0., 0., 0., 0., 0.]);
}

#[test]
fn gauges_return_to_zero_when_a_busy_runtime_shuts_down() {
    let (pool, recorder) = measured(Pool::builder(4).queue(100));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        for _ in 0..1000 {
            pool.submit(tokio::task::yield_now()).await.unwrap();
        }
        for _ in 0..50 {
            pool.submit(pending()).await.unwrap();
        }
    });
    drop(runtime);
    assert_eq!(recorder.values(GAUGES), [4., 0., 0., 0., 0., 0.]);
    let finished = recorder.totals("finished_total", "outcome", ["completed", "cancelled"]);
    assert_eq!((recorder.values(["accepted_total"]), finished.iter().sum()), ([1050.], 1050.));
}

#[tokio::test(start_paused = true)]
async fn every_way_in_counts_by_outcome() {
    let (pool, recorder) = measured(Pool::builder(4));
    pool.submit(async {}).await.unwrap();
    pool.subpool(1).run(async {}).await.unwrap();
    drop(pool.try_reserve().unwrap());
    pool.spawn(async { panic!("on purpose") }).await.unwrap().await.unwrap_err();
    pool.spawn(pending::<()>()).await.unwrap().abort();
    assert_pending!(task::spawn(pool.run(pending::<()>())).poll());
    pool.wait_idle().await;

    assert_eq!(recorder.values(["accepted_total"]), [6.]);
    let outcomes = ["completed", "panicked", "cancelled"];
    assert_eq!(recorder.totals("finished_total", "outcome", outcomes), [3., 1., 2.]);
}

#[tokio::test(start_paused = true)]
async fn each_refusal_counts_under_its_reason() {
    let recorder = Recorder::new();
    let build = || recorder.build(Pool::builder(1).name("api").max_wait(SECOND));
    let reasons = ["overload", "timeout", "would_deadlock", "closed", "no_runtime"];
    let refusals = || recorder.totals("rejected_total", "reason", reasons);

    let pool = build();
    let permit = pool.try_reserve().unwrap();
    assert_eq!(pool.try_submit(async {}), Err(SubmitError::Overload));
    assert_eq!(refusals(), [1., 0., 0., 0., 0.]);
    assert_eq!(pool.submit(async {}).await, Err(SubmitError::Timeout));
    assert_eq!(refusals(), [1., 1., 0., 0., 0.]);
    drop(permit);
    assert_eq!(pool.run(pool.run(async {})).await, Ok(Err(SubmitError::WouldDeadlock)));
    assert_eq!(refusals(), [1., 1., 1., 0., 0.]);
    pool.release();
    assert_eq!(pool.try_submit(async {}), Err(SubmitError::Closed));
    assert_eq!(refusals(), [1., 1., 1., 1., 0.]);
    std::thread::scope(|threads| {
        threads.spawn(|| assert_eq!(build().try_submit(async {}), Err(SubmitError::NoRuntime)));
    });
    assert_eq!(refusals(), [1., 1., 1., 1., 1.]);
}

#[tokio::test(start_paused = true)]
async fn histograms_have_the_time_waited_and_the_time_held() {
    let (pool, recorder) = measured(Pool::builder(1).queue(1));
    let work = |seconds| async move { sleep(seconds * SECOND).await };
    pool.submit(work(2)).await.unwrap();
    pool.submit(work(3)).await.unwrap();
    pool.run(work(4)).await.unwrap();

    // The first job waited 0 s, the queued one 2 s, and the waiter 5 s.
    assert_eq!(recorder.values(["wait_seconds_count", "wait_seconds_sum"]), [3., 7.]);
    assert_eq!(recorder.values(["held_seconds_count", "held_seconds_sum"]), [3., 9.]);
}

#[test]
fn pools_are_told_apart_by_name_and_namesakes_add_up() {
    let recorder = Recorder::new();
    let named = |name| Pool::builder(1).name(name);
    let builders = [named("api"), named("api"), named("db"), Pool::builder(1)];
    let _permits = builders.map(|builder| recorder.build(builder).try_reserve().unwrap());
    let running = ["api", "db", ""].map(|name| recorder.read("running", &format!("pool={name:?}")));
    assert_eq!(running, [2., 1., 1.]);
}

#[test]
fn a_hostile_name_stays_the_text_of_one_label() {
    let recorder = Recorder::new();
    let _pool = recorder.build(Pool::builder(3).name("x\"} 1\nforged{a=\"{}\\"));
    assert_eq!(recorder.read("capacity", r#"pool="x\"} 1\nforged{a=\"{}\\""#), 3.);
    assert!(!recorder.0.handle().render().lines().any(|line| line.starts_with("forged")));
}

#[test]
fn a_pool_built_before_the_recorder_reports_nothing() {
    let (pool, recorder) = (Pool::new(1), Recorder::new());
    metrics::with_local_recorder(&recorder.0, || drop(pool.try_reserve().unwrap()));
    assert_eq!(recorder.0.handle().render(), "");
}
