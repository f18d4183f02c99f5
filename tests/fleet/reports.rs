//! Events and metrics.

use formic::Pool;
use tracing::Level;

use crate::lost_lease::behind_relay;
use crate::support::{HUNG, NAME, until};
use crate::trace;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_new_name_a_loss_and_a_return_are_logged_once_each() {
    trace::install();
    let (pool, _relay, mut server) =
        behind_relay(&Pool::builder(8).name("api").build().unwrap()).await;
    let mut events = Vec::new();
    // Returns the events above `debug`, up to the one that begins with `message`.
    let mut until_logged = async |message: &str| {
        until(|| {
            events.extend(trace::take_events());
            events.iter().any(|event| event.fields["message"].starts_with(message))
        })
        .await;
        events.drain(..).filter(|event| event.level <= Level::INFO).collect::<Vec<_>>()
    };
    let first = until_logged("no new slots for one lease: the name is new").await;
    assert_eq!(first.len(), 1);

    until(|| pool.free() == 2).await;
    server.kill();
    let lost = until_logged("lost the lease").await.pop().unwrap();
    assert_eq!(lost.level, Level::WARN);
    assert_eq!([&*lost.fields["pool"], &lost.fields["subpool"]], ["api", NAME]);
    assert!(lost.fields["error"].starts_with("the store"), "{lost:?}");
    for _ in 0..2 {
        assert!(until_logged("a call to the store failed").await.is_empty());
    }

    server.restart();
    let back = until_logged("the lease is back").await;
    assert_eq!(back.iter().map(|event| event.level).collect::<Vec<_>>(), [Level::INFO; 2]);
    pool.shutdown(HUNG).await.unwrap();
    assert!(until_logged("released").await.is_empty());
}

#[cfg(feature = "metrics")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_recorder_that_comes_later_gets_the_grant_and_the_lease() {
    let (_pool, relay, _server) =
        behind_relay(&Pool::builder(8).name("api").build().unwrap()).await;
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    for (is_cut, granted, held) in [(false, 2, 1), (true, 0, 0), (false, 2, 1)] {
        relay.set_cut(is_cut);
        until(|| shows(&recorder, granted, held)).await;
    }
}

#[cfg(feature = "metrics")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_subpool_can_be_dropped_before_the_expiry_of_its_lease_is_reported() {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    let (pool, _relay, _server) = behind_relay(&Pool::new(8)).await;
    until(|| pool.free() == 2).await;
    tokio::time::pause();
    // It moves the clock before it yields, so the lease's task has no turn.
    futures::FutureExt::now_or_never(tokio::time::advance(HUNG));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(pool))).is_ok());
}

#[cfg(feature = "metrics")]
#[test]
#[ignore = "needs redis-server"]
fn the_gauges_add_up_over_one_name_and_end_with_the_runtime() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _subpools = runtime.block_on(async {
        let parent = Pool::builder(8).name("api").build().unwrap();
        let subpools = (behind_relay(&parent).await, behind_relay(&parent).await);
        until(|| shows(&recorder, 4, 2)).await;
        subpools
    });
    drop(runtime);
    assert!(shows(&recorder, 0, 0));
}

#[cfg(feature = "metrics")]
fn shows(
    recorder: &metrics_exporter_prometheus::PrometheusRecorder,
    granted: usize,
    held: usize,
) -> bool {
    let text = recorder.handle().render();
    [("granted", granted), ("lease_held", held)].iter().all(|(name, value)| {
        text.contains(&format!("formic_fleet_{name}{{pool=\"api\",subpool=\"{NAME}\"}} {value}\n"))
    })
}
