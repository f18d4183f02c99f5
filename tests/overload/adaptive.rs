//! `adaptive`, in front of backends whose knee it is not told.

use std::{ops::RangeInclusive, time::Duration};

use formic::Pool;
use rand::{SeedableRng, rngs::StdRng};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    backend::{Noise, Shape, Slowdown},
    ms, secs,
    traffic::{Demand, Traffic, percentile},
};

const MAX: usize = 2000;

const USUAL: Shape =
    Shape { knee: 16, service: ms(80), slowdown: Slowdown::Linear, noise: Noise::Uniform };

const COLLAPSING: Shape = Shape { slowdown: Slowdown::Quadratic, ..USUAL };

fn pool(start: usize) -> Pool {
    Pool::builder(start).adaptive(1..=MAX).build().unwrap()
}

fn closed_loop(start: usize, shape: Shape, clients: usize) -> Traffic {
    Traffic::new(&pool(start), shape, Demand::Closed(clients))
}

fn arrivals(shape: Shape, load: f64) -> Demand {
    Demand::Open { per_second: load * shape.peak(), patience: secs(1) }
}

/// Twice the peak, from clients that give up, with `codel` keeping the line short.
fn open_loop(start: usize, shape: Shape) -> Traffic {
    let builder = Pool::builder(start).adaptive(1..=MAX);
    let pool = builder.codel(ms(20), ms(100)).build().unwrap();
    Traffic::new(&pool, shape, arrivals(shape, 2.0))
}

/// Runs the traffic, and gives the lowest and highest capacity along the way.
async fn capacities(pool: &Pool, traffic: &Traffic, seconds: u32) -> RangeInclusive<usize> {
    let (mut lowest, mut highest) = (usize::MAX, 0);
    for _ in 0..seconds * 10 {
        traffic.run_for(ms(100)).await;
        lowest = lowest.min(pool.capacity());
        highest = highest.max(pool.capacity());
    }
    lowest..=highest
}

async fn assert_at_the_knee(scenario: &str, traffic: &Traffic, length: Duration) {
    let outcome = traffic.run_for(length).await;
    let unloaded = traffic.shape().unloaded_median();
    let latency = percentile(&outcome.holds, 50).div_duration_f64(unloaded);
    let goodput = outcome.goodput * 100.0;
    let row = format!("| `adaptive` | {scenario} | {goodput:.0}% | median {latency:.2}x |");
    println!("{row}");
    assert!(goodput >= 85.0 && latency <= 2.0, "{row}");
}

async fn assert_settles(scenario: &str, traffic: &Traffic) {
    traffic.run_for(secs(30)).await;
    assert_at_the_knee(scenario, traffic, secs(20)).await;
}

async fn assert_follows(scenario: &str, before: Shape, after: Shape) {
    let traffic = closed_loop(before.knee, before, 100);
    traffic.run_for(secs(15)).await;
    traffic.reshape(after);
    assert_settles(scenario, &traffic).await;
}

#[tokio::test(start_paused = true)]
async fn climbs_from_far_too_low() {
    assert_settles("starts at 1", &open_loop(1, USUAL)).await;
}

#[tokio::test(start_paused = true)]
async fn descends_from_far_too_high() {
    assert_settles("starts at 1,000", &closed_loop(1000, USUAL, 1500)).await;
}

#[tokio::test(start_paused = true)]
async fn descends_when_clients_give_up_before_the_pool_fills() {
    let scenario = "starts at 2,000, throughput collapses, clients give up";
    assert_settles(scenario, &open_loop(MAX, COLLAPSING)).await;
}

#[tokio::test(start_paused = true)]
async fn descends_when_a_fixed_crowd_never_fills_the_pool() {
    let shape = Shape { slowdown: Slowdown::Queue, ..USUAL };
    let scenario = "starts at 2,000, 100 clients, backend queues";
    assert_settles(scenario, &closed_loop(MAX, shape, 100)).await;
}

#[tokio::test(start_paused = true)]
async fn follows_the_knee_down() {
    let after = Shape { knee: 4, ..USUAL };
    assert_follows("knee falls from 16 to 4", USUAL, after).await;
}

#[tokio::test(start_paused = true)]
async fn follows_the_knee_up() {
    let before = Shape { knee: 2, ..COLLAPSING };
    let scenario = "knee rises from 2 to 16, throughput collapses";
    assert_follows(scenario, before, COLLAPSING).await;
}

#[tokio::test(start_paused = true)]
async fn does_not_take_a_slower_backend_for_an_overloaded_one() {
    let after = Shape { service: USUAL.service * 3, ..USUAL };
    assert_follows("service time triples", USUAL, after).await;
}

#[tokio::test(start_paused = true)]
async fn sees_through_wide_noise() {
    for (scenario, noise) in [
        ("exponential service times", Noise::Exponential),
        ("one request in ten takes 5x", Noise::Bimodal),
    ] {
        assert_settles(scenario, &closed_loop(1, Shape { noise, ..USUAL }, 100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn finds_a_knee_of_two() {
    let shape = Shape { knee: 2, service: ms(20), ..COLLAPSING };
    let scenario = "knee of 2 at 20 ms, throughput collapses";
    assert_settles(scenario, &closed_loop(20, shape, 40)).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow in a debug build"]
async fn finds_a_knee_of_five_hundred() {
    let shape = Shape { knee: 500, service: ms(200), ..USUAL };
    assert_settles("knee of 500 at 200 ms, starts at 1", &open_loop(1, shape)).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow in a debug build"]
async fn does_not_drift_in_an_hour() {
    let traffic = open_loop(1, USUAL);
    traffic.run_for(secs(59 * 60)).await;
    assert_at_the_knee("last minute of an hour", &traffic, secs(60)).await;
}

#[tokio::test(start_paused = true)]
async fn climbs_to_the_top_of_the_range_and_stays_when_there_is_no_knee() {
    let pool = Pool::builder(1).adaptive(1..=12).build().unwrap();
    let traffic = Traffic::new(&pool, USUAL, Demand::Closed(50));
    traffic.run_for(secs(10)).await;
    assert_eq!(capacities(&pool, &traffic, 10).await, 12..=12);
}

#[tokio::test(start_paused = true)]
async fn never_leaves_the_range() {
    let pool = Pool::builder(50).adaptive(40..=60).build().unwrap();
    let traffic = Traffic::new(&pool, USUAL, Demand::Closed(100));
    let (lowest, highest) = capacities(&pool, &traffic, 10).await.into_inner();
    assert_eq!(lowest, 40);
    assert!(highest <= 60);
}

#[tokio::test(start_paused = true)]
async fn leaves_a_lightly_loaded_pool_alone() {
    let builder = Pool::builder(30).adaptive(1..=MAX);
    let pool = builder.nonblocking(true).build().unwrap();
    let traffic = Traffic::new(&pool, USUAL, arrivals(USUAL, 0.4));
    assert_eq!(traffic.run_for(secs(30)).await.refused, 0);
    assert_eq!(pool.capacity(), 30);
}

/// Two minutes of health checks of 1 ms, and then 200 requests a second of 100 ms, to a backend that
/// never slows down. Gives the lowest capacity, and the number of refusals.
async fn after_health_checks(pool: Pool, gaps: Noise, service: Noise, seed: u64) -> (usize, u64) {
    let (mut rng, mut requests) = (StdRng::seed_from_u64(seed), JoinSet::new());
    let (mut next, mut lowest) = (Instant::now(), usize::MAX);
    for (count, gap, work) in [(120, secs(1), ms(1)), (2000, ms(5), ms(100))] {
        for _ in 0..count {
            next += gap.mul_f64(gaps.draw(&mut rng));
            sleep_until(next).await;
            let (pool, work) = (pool.clone(), work.mul_f64(service.draw(&mut rng)));
            lowest = lowest.min(pool.capacity());
            requests.spawn(async move { pool.run(async { sleep(work).await }).await });
        }
    }
    requests.join_all().await;
    (lowest, pool.stats().rejected)
}

#[tokio::test(start_paused = true)]
async fn slower_requests_after_sparse_health_checks_are_not_refused() {
    for seed in 0..50 {
        let builder = Pool::builder(128).adaptive(1..=MAX).codel(ms(5), ms(100));
        let service = [Noise::None, Noise::Uniform, Noise::Exponential][seed as usize % 3];
        let outcome =
            after_health_checks(builder.build().unwrap(), Noise::Exponential, service, seed);
        assert_eq!(outcome.await, (128, 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn codel_sheds_nobody_while_evenly_spaced_requests_are_tried_as_a_crowd() {
    let pool = Pool::builder(128).adaptive(1..=MAX).codel(ms(5), ms(100)).build().unwrap();
    let (lowest, refused) = after_health_checks(pool.clone(), Noise::None, Noise::None, 0).await;
    assert_eq!((lowest < 20, refused, pool.capacity()), (true, 0, 128));
}

#[tokio::test(start_paused = true)]
async fn gives_the_capacity_back_when_load_was_not_the_trouble() {
    let pool = pool(100);
    let traffic = Traffic::new(&pool, USUAL, Demand::Closed(10));
    traffic.run_for(secs(5)).await;
    traffic.reshape(Shape { service: USUAL.service * 4, ..USUAL });
    assert!(*capacities(&pool, &traffic, 20).await.start() < 10);
    assert_eq!(capacities(&pool, &traffic, 20).await, 100..=100);
}

#[tokio::test(start_paused = true)]
async fn stops_growing_once_everyone_has_a_slot() {
    let pool = pool(1);
    let traffic = Traffic::new(&pool, USUAL, Demand::Closed(10));
    traffic.run_for(secs(30)).await;
    assert!((10..=40).contains(&pool.capacity()), "{pool:?}");
}

#[tokio::test(start_paused = true)]
async fn goes_on_from_where_tune_puts_it() {
    let pool = pool(16);
    let traffic = Traffic::new(&pool, USUAL, Demand::Closed(300));
    traffic.run_for(secs(5)).await;
    pool.tune(200).unwrap();
    assert_eq!(pool.capacity(), 200);
    assert_settles("tuned to 200 by hand", &traffic).await;
}

#[test]
fn tune_is_clamped_to_the_range() {
    let pool = Pool::builder(8).adaptive(4..=16).build().unwrap();
    for (asked, set) in [(1, 4), (10, 10), (usize::MAX, 16)] {
        pool.tune(asked).unwrap();
        assert_eq!(pool.capacity(), set);
    }
    assert!(pool.tune(0).is_err());
}

#[test]
fn a_range_that_is_empty_allows_zero_or_misses_the_start_is_an_error() {
    for (min, max) in [(0, 8), (9, 8), (1, 7), (9, 16)] {
        let error = Pool::builder(8).adaptive(min..=max).build().unwrap_err();
        let message = error.to_string();
        assert!(message.contains("adaptive"), "{message}");
        assert!(message.contains(&format!("{min}..={max}")), "{message}");
    }
}
