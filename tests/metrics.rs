//! What a pool reports through the `metrics` facade, read back as Prometheus text.
#![cfg(feature = "metrics")]

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use formic::{Builder, Pool, SubmitError};
use metrics::{Counter, Gauge, GaugeFn, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;
use tokio_test::{assert_pending, task};

const SECOND: Duration = Duration::from_secs(1);
const GAUGES: [&str; 6] = ["capacity", "running", "queued", "waiting", "workers", "idle_workers"];

struct Recorder(&'static PrometheusRecorder);

impl Recorder {
    fn new() -> Self {
        Self::from(PrometheusBuilder::new())
    }

    /// A recorder is known by its address, so it is never moved or freed.
    fn from(builder: PrometheusBuilder) -> Self {
        Self(Box::leak(Box::new(builder.build_recorder())))
    }

    fn install(&self) -> impl Sized + use<> {
        metrics::set_default_local_recorder(self.0)
    }

    fn build(&self, builder: Builder) -> Pool {
        metrics::with_local_recorder(self.0, || builder.build().unwrap())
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

#[tokio::test(start_paused = true)]
async fn a_recorder_that_comes_later_gets_true_figures_at_the_pools_next_use() {
    let pool = Pool::builder(4).name("api").build().unwrap();
    pool.run(async {}).await.unwrap();
    let _before = pool.try_reserve().unwrap();
    let recorder = Recorder::new();
    let _installed = recorder.install();
    let _after = pool.try_reserve().unwrap();
    assert_eq!(recorder.values(["capacity", "running", "accepted_total"]), [4., 2., 3.]);
}

#[tokio::test(start_paused = true)]
async fn series_that_the_exporter_has_dropped_come_back() {
    let all = metrics_util::MetricKindMask::ALL;
    let recorder = Recorder::from(PrometheusBuilder::new().idle_timeout(all, Some(Duration::ZERO)));
    let _installed = recorder.install();
    let pool = Pool::builder(4).name("api").build().unwrap();
    let _held = pool.try_reserve().unwrap();
    while recorder.0.handle().render().contains("formic_") {}

    sleep(SECOND).await;
    pool.run(async {}).await.unwrap();
    let text = recorder.0.handle().render();
    for line in [
        "capacity{pool=\"api\"} 4",
        "running{pool=\"api\"} 1",
        "held_seconds_count{pool=\"api\"} 1",
    ] {
        assert!(text.contains(line), "no {line} in\n{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_namesake_counts_only_while_it_can_be_used() {
    let (_pool, recorder) = measured(Pool::builder(64));
    let temporary = recorder.build(Pool::builder(2).name("api"));
    let handle = temporary.try_spawn(pending::<()>()).unwrap();
    assert_eq!(recorder.values(["capacity", "running"]), [66., 1.]);
    drop(temporary);
    assert_eq!(recorder.values(["capacity", "running"]), [64., 1.]);
    handle.abort();
    handle.await.unwrap_err();
    sleep(SECOND).await;
    assert_eq!(recorder.values(GAUGES), [64., 0., 0., 0., 0., 0.]);
}

#[test]
fn a_recorder_that_ignores_gauges_gets_the_counters() {
    struct CountersOnly(Recorder);
    impl metrics::Recorder for CountersOnly {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
            self.0.0.register_counter(key, metadata)
        }
        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }
        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }
    let recorder = CountersOnly(Recorder::new());
    let _installed = metrics::set_default_local_recorder(&recorder);
    drop(Pool::builder(1).name("api").build().unwrap().try_reserve().unwrap());
    assert_eq!(recorder.0.values(["accepted_total"]), [1.]);
}

#[test]
fn a_pool_without_metrics_reports_nothing() {
    let recorder = Recorder::new();
    let _installed = recorder.install();
    let pool = Pool::builder(1).metrics(false).build().unwrap();
    drop(pool.named_subpool("reports", 1).try_reserve().unwrap());
    assert_eq!(recorder.0.handle().render(), "");
}

#[tokio::test(start_paused = true)]
async fn a_named_subpool_has_series_of_its_own_that_include_its_keys() {
    let recorder = Recorder::new();
    let _installed = recorder.install();
    let pool = Pool::builder(9).name("api").queue(2).build().unwrap();
    let labels = r#"pool="api",subpool="a\"b""#;
    let read = |name: &str| recorder.read(&format!("subpool_{name}"), labels);
    let gauges = || ["capacity", "running", "queued", "waiting"].map(read);
    let subpool = pool.named_subpool("a\"b", 2);
    assert_eq!(gauges(), [2., 0., 0., 0.]);

    let (keys, _outside) = (subpool.keyed(1), pool.try_reserve().unwrap());
    for key in 0..3 {
        keys.get(key).try_submit(async { sleep(2 * SECOND).await }).unwrap();
    }
    subpool.try_reserve().unwrap_err();
    assert_eq!(gauges(), [2., 2., 1., 0.]);
    subpool.wait_idle().await;
    subpool.tune(5).unwrap();
    assert_eq!(gauges(), [5., 0., 0., 0.]);
    assert_eq!(["accepted_total", "wait_seconds_sum", "held_seconds_sum"].map(read), [3., 2., 6.]);
    assert_eq!(
        recorder.read("subpool_rejected_total", &format!(r#"{labels},reason="overload""#)),
        1.
    );
    assert_eq!(recorder.values(["running", "accepted_total"]), [1., 4.]);

    drop((keys, subpool));
    assert_eq!(gauges(), [0.; 4]);
}

#[tokio::test(start_paused = true)]
async fn the_overdue_gauge_counts_holders_from_their_deadline_until_they_let_go() {
    let (pool, recorder) = measured(Pool::builder(9).warn_if_held(10 * SECOND));
    let first = pool.try_reserve().unwrap();
    sleep(4 * SECOND).await;
    let pause = async {
        sleep(12 * SECOND).await;
        formic::without_slot(sleep(4 * SECOND)).await;
        sleep(100 * SECOND).await;
    };
    pool.try_submit(pause).unwrap();
    // The job is overdue at 14 s, and without its slot from 16 to 20 s.
    let mut overdue = Vec::new();
    for seconds in [5, 4, 2, 2, 14] {
        sleep(seconds * SECOND).await;
        overdue.extend(recorder.values(["overdue"]));
    }
    assert_eq!(overdue, [0., 1., 2., 1., 2.]);
    drop(first);
    assert_eq!(recorder.values(["overdue"]), [1.]);
    pool.wait_idle().await;
    assert_eq!(recorder.values(["overdue"]), [0.]);
}

/// Has only the gauge `formic_running`, which panics the first time that it is set to 1.
#[derive(Clone, Default)]
struct Fragile(Arc<(AtomicBool, AtomicU64)>);

impl GaugeFn for Fragile {
    fn increment(&self, _: f64) {}
    fn decrement(&self, _: f64) {}
    fn set(&self, value: f64) {
        let (has_panicked, last) = &*self.0;
        assert!(value != 1. || has_panicked.swap(true, Relaxed), "boom");
        last.store(value as u64, Relaxed);
    }
}

impl metrics::Recorder for Fragile {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }
    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        match key.name() {
            "formic_running" => Gauge::from_arc(Arc::new(self.clone())),
            _ => Gauge::noop(),
        }
    }
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_recorder_that_has_panicked_gets_the_right_values_afterwards() {
    let recorder: &Fragile = Box::leak(Box::default());
    let _installed = metrics::set_default_local_recorder(recorder);
    let pool = Pool::builder(2).on_panic(drop).build().unwrap();
    let _permits = [pool.try_reserve().unwrap(), pool.try_reserve().unwrap()];
    let (has_panicked, last) = &*recorder.0;
    assert_eq!((has_panicked.load(Relaxed), last.load(Relaxed)), (true, 2));
}
