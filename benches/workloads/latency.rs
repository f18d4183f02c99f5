//! How long a job waits to start on a pool that is idle most of the time.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use formic::Pool;

use super::{
    Workload, across, duel,
    jobs::tally,
    limiters::{Limiter, Spawner},
    shape::{Sample, Shape},
};

/// Long enough for an idle thread to park, and too short for tokio's timer.
const GAP: Duration = Duration::from_micros(100);

pub fn workloads() -> Vec<Workload> {
    let shapes = [Shape::BASE, Shape::BLOCK_ON, Shape::CURRENT].map(|shape| shape.jobs(2_000));
    across("latency", shapes, |_| {
        let formic = |shape: Shape| p99(shape, Pool::new(shape.capacity));
        let spawner = |shape: Shape| p99(shape, Spawner::new(shape.capacity));
        duel(formic, "semaphore", spawner)
    })
}

/// Gives the 99th percentile of the delays in place of the wall time.
async fn p99(shape: Shape, limiter: impl Limiter) -> Sample {
    let delays: Arc<[OnceLock<Duration>]> = vec![OnceLock::new(); shape.jobs].into();
    let state = (limiter.clone(), delays.clone());
    let run = shape.time_calls(state, |(limiter, delays), indices| async move {
        for index in indices {
            let (delays, submitted) = (delays.clone(), Instant::now());
            let job = async move {
                delays[index].set(submitted.elapsed()).unwrap();
                tally();
            };
            limiter.accept(move || job).await;
            while submitted.elapsed() < GAP {
                tokio::task::yield_now().await;
            }
        }
    });
    let sample = run.await;
    limiter.drain().await;

    let mut delays: Vec<_> = delays.iter().filter_map(OnceLock::get).collect();
    delays.sort();
    let wall = delays[delays.len() * 99 / 100].as_nanos() as f64;
    Sample { wall, ..sample }
}
