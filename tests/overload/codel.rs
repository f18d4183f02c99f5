//! `codel`: bursts are waited out, overload is shed.

use std::time::Duration;

use formic::{Builder, Permit, Pool, Priority, SubmitError};
use futures::{StreamExt, future::join_all, stream};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    backend::{Noise, Shape, Slowdown},
    ms, secs,
    traffic::{Demand, Traffic, percentile},
};

const TARGET: Duration = ms(5);
const INTERVAL: Duration = ms(100);

fn builder(capacity: usize) -> Builder {
    Pool::builder(capacity).codel(TARGET, INTERVAL)
}

fn pool(capacity: usize) -> Pool {
    builder(capacity).build().unwrap()
}

/// Gives how long a caller waited until it was served or refused.
type Caller = JoinHandle<Result<Duration, Duration>>;

fn caller(pool: &Pool, hold: Duration) -> Caller {
    let (pool, arrived) = (pool.clone(), Instant::now());
    tokio::spawn(async move {
        let permit = pool.reserve().await;
        let waited = arrived.elapsed();
        if let Err(refusal) = permit {
            assert_eq!(refusal, SubmitError::Overload);
            return Err(waited);
        }
        sleep(hold).await;
        Ok(waited)
    })
}

async fn wait_for_slot(pool: &Pool) -> Result<Duration, Duration> {
    caller(pool, Duration::ZERO).await.unwrap()
}

/// One caller on each handle, who have waited 2 ms and 1 ms.
async fn two_callers(first: &Pool, second: &Pool) -> [Caller; 2] {
    let older = caller(first, ms(10));
    sleep(ms(1)).await;
    let newer = caller(second, ms(10));
    sleep(ms(1)).await;
    [older, newer]
}

/// Takes the pool's one slot, and waits until it has shed its first waiter.
async fn overload(pool: Pool) -> (Pool, Permit) {
    let permit = pool.try_reserve().unwrap();
    assert_eq!(wait_for_slot(&pool).await, Err(INTERVAL));
    (pool, permit)
}

async fn assert_stays_useful(capacity: usize, service: Duration, noise: Noise, load: f64) {
    let shape = Shape { knee: capacity, service, slowdown: Slowdown::Linear, noise };
    let demand = Demand::Open { per_second: load * shape.peak(), patience: ms(250) };
    let traffic = Traffic::new(&pool(capacity), shape, demand);
    traffic.run_for(ms(300)).await;
    let outcome = traffic.run_for(service * 100).await;

    let goodput = outcome.goodput * 100.0;
    let p99 = percentile(&outcome.latencies, 99).div_duration_f64(service);
    let scenario = format!("{load}x load, capacity {capacity}, jobs of {service:?}");
    let row = format!("| `codel` | {scenario} | {goodput:.0}% | p99 {p99:.2}x |");
    println!("{row}");
    assert!(goodput >= 95.0 && p99 <= 3.0, "{row}");
}

#[tokio::test(start_paused = true)]
async fn keeps_goodput_high_and_latency_low_under_overload() {
    assert_stays_useful(16, ms(10), Noise::None, 2.0).await;
    assert_stays_useful(16, ms(10), Noise::None, 5.0).await;
}

#[tokio::test(start_paused = true)]
async fn does_so_for_other_sizes_and_noisy_jobs() {
    assert_stays_useful(1, ms(4), Noise::None, 5.0).await;
    assert_stays_useful(4, ms(20), Noise::Uniform, 10.0).await;
    assert_stays_useful(32, ms(50), Noise::Uniform, 2.0).await;
}

#[tokio::test(start_paused = true)]
async fn serves_short_bursts_whole_and_in_order() {
    let pool = pool(4);
    for _burst in 0..3 {
        let callers = join_all((0..36).map(|_| caller(&pool, ms(10)))).await;
        for (place, waited) in (0..).zip(callers) {
            assert_eq!(waited.unwrap(), Ok(ms(place / 4 * 10)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn sheds_at_the_target_even_if_no_slot_comes_free() {
    let (pool, _permit) = overload(pool(1)).await;
    assert_eq!(wait_for_slot(&pool).await, Err(TARGET));
    let stats = pool.stats();
    assert_eq!((stats.waiting, stats.rejected), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn the_interval_counts_from_when_the_line_formed() {
    let pool = pool(1);
    let _permit = pool.try_reserve().unwrap();
    let first = caller(&pool, ms(1));
    sleep(ms(60)).await;
    let old = caller(&pool, ms(1));
    first.abort();
    sleep(ms(38)).await;
    let young = caller(&pool, ms(1));
    assert_eq!(old.await.unwrap(), Err(ms(40)));
    assert_eq!(young.await.unwrap(), Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn serves_the_newest_first_while_overloaded() {
    let (pool, permit) = overload(pool(1)).await;
    let [older, newer] = two_callers(&pool, &pool).await;
    drop(permit);
    assert_eq!(newer.await.unwrap(), Ok(ms(1)));
    assert_eq!(older.await.unwrap(), Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn stays_overloaded_until_an_interval_passes_with_nobody_shed() {
    let (pool, _permit) = overload(pool(1)).await;
    for _ in 0..3 {
        sleep(INTERVAL - TARGET - ms(1)).await;
        assert_eq!(wait_for_slot(&pool).await, Err(TARGET));
    }
    sleep(INTERVAL).await;
    assert_eq!(wait_for_slot(&pool).await, Err(INTERVAL));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_max_wait_still_applies() {
    let pool = builder(1).max_wait(ms(30)).build().unwrap();
    let _permit = pool.try_reserve().unwrap();
    assert_eq!(pool.run(async {}).await, Err(SubmitError::Timeout));
}

#[tokio::test(start_paused = true)]
async fn never_sheds_a_queued_job() {
    let pool = builder(1).queue(3).build().unwrap();
    let jobs = [(); 4].map(|()| pool.try_spawn(sleep(secs(1))).unwrap());
    assert_eq!(wait_for_slot(&pool).await, Err(INTERVAL));
    for job in jobs {
        job.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_waiter_does_not_pass_a_queued_job() {
    let (pool, permit) = overload(builder(1).queue(1).build().unwrap()).await;
    pool.try_submit(sleep(secs(1))).unwrap();
    let newest = caller(&pool, ms(10));
    sleep(ms(1)).await;
    drop(permit);
    assert_eq!(newest.await.unwrap(), Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn the_newest_waiter_does_not_pass_a_higher_priority() {
    let (pool, permit) = overload(pool(1)).await;
    let [urgent, newest] = two_callers(&pool.with_priority(Priority::High), &pool).await;
    drop(permit);
    assert_eq!(urgent.await.unwrap(), Ok(ms(2)));
    assert_eq!(newest.await.unwrap(), Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn a_key_with_one_slot_keeps_its_order_while_overloaded() {
    let keyed = pool(4).keyed(1);
    let (key, permit) = overload(keyed.get("key")).await;
    let [older, newer] = two_callers(&key, &key).await;
    drop(permit);
    assert_eq!(older.await.unwrap(), Ok(ms(2)));
    assert_eq!(newer.await.unwrap(), Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn never_sheds_a_stream() {
    let (pool, permit) = overload(pool(1)).await;
    permit.submit(sleep(secs(1))).unwrap();
    let results = pool.map(stream::iter(0..3), |item| async move {
        sleep(secs(1)).await;
        item
    });
    let (items, bystander) =
        tokio::join!(results.map(Result::unwrap).collect::<Vec<_>>(), wait_for_slot(&pool));
    assert_eq!(items, [0, 1, 2]);
    assert_eq!(bystander, Err(TARGET));
}

#[tokio::test(start_paused = true)]
async fn endless_durations_never_shed() {
    for (target, interval) in [(Duration::MAX, INTERVAL), (TARGET, Duration::MAX)] {
        let pool = Pool::builder(1).codel(target, interval).build().unwrap();
        pool.try_submit(sleep(secs(2))).unwrap();
        assert_eq!(wait_for_slot(&pool).await, Ok(secs(2)));
    }
}

#[test]
fn a_time_of_zero_is_an_error() {
    let zero = Duration::ZERO;
    for (target, interval, option) in
        [(zero, INTERVAL, "codel target"), (TARGET, zero, "codel interval")]
    {
        let error = Pool::builder(1).codel(target, interval).build().unwrap_err();
        assert!(error.to_string().contains(option), "{error}");
    }
}
