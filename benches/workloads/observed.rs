//! `submit` as it runs in production: with metrics, a subscriber, a span and a bound on the wait.

use std::{
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use formic::Pool;
use futures::FutureExt;
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::{sync::Semaphore, time::timeout};
use tracing::Instrument;

use super::{
    Contender, duel,
    jobs::{Job, MakeJob},
    limiters::Limiter,
    loads::Load,
    shape::Shape,
    suspending::Way,
};

const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct Observed;

impl Way for Observed {
    const NAME: &str = "observed";

    fn shape(shape: Shape) -> Option<Shape> {
        Some(Shape { traced: true, ..shape })
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        let pool = |capacity| {
            install_recorder();
            Pool::builder(capacity).max_wait(MAX_WAIT).build().unwrap()
        };
        let by_hand = move |shape| job.through(ByHand::new, shape);
        duel(move |shape| job.through(pool, shape), "semaphore", by_hand)
    }
}

fn install_recorder() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| drop(PrometheusBuilder::new().install_recorder().unwrap()));
}

/// `Semaphore` + `spawn`, with the series that it can have of a pool's.
#[derive(Clone)]
struct ByHand {
    slots: Arc<Semaphore>,
    capacity: u32,
    meters: &'static Meters,
}

struct Meters {
    running: Gauge,
    waiting: Gauge,
    accepted: Counter,
    finished: Counter,
    waited: Histogram,
    held: Histogram,
}

impl ByHand {
    fn new(capacity: usize) -> Self {
        install_recorder();
        let meters = Box::leak(Box::new(Meters {
            running: gauge!("running"),
            waiting: gauge!("waiting"),
            accepted: counter!("accepted_total"),
            finished: counter!("finished_total"),
            waited: histogram!("wait_seconds"),
            held: histogram!("held_seconds"),
        }));
        Self { slots: Semaphore::new(capacity).into(), capacity: capacity as u32, meters }
    }
}

impl Limiter for ByHand {
    async fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) {
        let (meters, arrived) = (self.meters, Instant::now());
        meters.waiting.increment(1);
        let permit = timeout(MAX_WAIT, self.slots.clone().acquire_owned()).await.unwrap();
        let granted = Instant::now();
        meters.waiting.decrement(1);
        meters.waited.record(granted - arrived);
        meters.accepted.increment(1);
        meters.running.increment(1);
        tokio::spawn(job().in_current_span().map(move |()| {
            meters.held.record(granted.elapsed());
            meters.finished.increment(1);
            meters.running.decrement(1);
            drop(permit);
        }));
    }

    async fn drain(&self) {
        drop(self.slots.acquire_many(self.capacity).await.unwrap());
    }
}
