//! Allocations and bytes. A target of its own, because counting them would slow a timed run.

#[expect(dead_code, reason = "the comparison uses the rest")]
mod workloads;

use std::{alloc::System, cell::Cell, convert::Infallible, future, time::Duration};

use formic::Pool;
use futures::{FutureExt, stream};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::{runtime::Builder, time::sleep};
use workloads::{
    jobs::{MakeJob, ready, sleeping, with_result, yielding},
    limiters::{Limiter, Spawner},
    results::consume,
    shape::Shape,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLS: usize = 200_000;
const SUSPENDED: usize = 100_000;
const KEYS: usize = 1_000_000;
const CAPACITY: usize = 64;

/// Longer than twice the default expiry.
const PAST_EXPIRY: Duration = Duration::from_secs(3);

fn main() {
    header("Allocations per call, once warm", ["formic", "peer"]);
    job_allocations("submit, ready job", ready);
    job_allocations("submit, one yield", yielding);
    #[cfg(feature = "http")]
    layer_allocations();

    let columns = ["formic", "Semaphore + spawn", "ratio", "back after expiry"];
    header(&format!("Bytes per job, {SUSPENDED} suspended"), columns);
    suspended("sleeping job", sleeping);
    suspended("tiny job", |_| future::pending());

    header("Peak bytes, by items", ["map", "try_for_each"]);
    for items in [1_000_000, 10_000_000] {
        let (map, try_for_each) = on_two_threads(peaks(items));
        println!("| {items} | {map} | {try_for_each} |");
    }

    header("Bytes left, by keys used once", ["keyed"]);
    for keys in [KEYS / 100, KEYS] {
        println!("| {keys} | {} |", on_paused_clock(left_by_keys(keys)));
    }
}

fn header<const N: usize>(title: &str, columns: [&str; N]) {
    println!("\n| {title} | {} |", columns.join(" | "));
    println!("|---|{}", "--:|".repeat(N));
}

fn on_two_threads<T>(work: impl Future<Output = T>) -> T {
    Shape::BASE.threads.runtime().block_on(work)
}

/// Here a sleep ends only once every task has gone as far as it can.
fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(work)
}

fn live_bytes() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

/// Allocations per call during the second of two runs of `calls`.
fn warm_allocations(calls: impl AsyncFn()) -> f64 {
    let count = || ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations;
    on_two_threads(async {
        calls().await;
        let before = count();
        calls().await;
        (count() - before) as f64 / CALLS as f64
    })
}

fn job_allocations(label: &str, job: impl MakeJob) {
    fn through(limiter: impl Limiter, job: impl MakeJob) -> f64 {
        warm_allocations(async || {
            let shape = Shape::BASE.jobs(CALLS);
            let calls = shape.call(&limiter, |limiter, indices| async move {
                for index in indices {
                    limiter.accept(move || job(index)).await;
                }
            });
            calls.await;
            limiter.drain().await;
        })
    }
    let formic = through(Pool::new(CAPACITY), job);
    let peer = through(Spawner::new(CAPACITY), job);
    println!("| {label} | {formic:.4} | {peer:.4} |");
}

#[cfg(feature = "http")]
fn layer_allocations() {
    use formic::middleware::{HttpLimitLayer, LimitLayer};
    use tower::{Layer, Service, limit::GlobalConcurrencyLimitLayer, service_fn};
    use workloads::layers::{http_handler, plain_handler, serve};

    fn row<R: Default, S>(
        label: &str,
        layer: impl Layer<S, Service: Service<R, Error: std::fmt::Debug> + Clone>,
        handler: S,
    ) where
        S: Service<R, Error = Infallible> + Clone,
    {
        let tower = GlobalConcurrencyLimitLayer::new(CAPACITY).layer(handler.clone());
        let formic = layer.layer(handler);
        let formic = warm_allocations(async || serve(formic.clone(), 0..CALLS).await);
        let tower = warm_allocations(async || serve(tower.clone(), 0..CALLS).await);
        println!("| {label} | {formic:.4} | {tower:.4} |");
    }
    let pool = Pool::new(CAPACITY);
    let (plain, http) = (service_fn(plain_handler), service_fn(http_handler));
    row("LimitLayer", LimitLayer::new(pool.clone()), plain);
    row("HttpLimitLayer", HttpLimitLayer::new(pool), http);
}

fn suspended(label: &str, job: impl MakeJob) {
    /// Fills the limiter, and gives the bytes that this took.
    async fn fill(limiter: &impl Limiter, job: impl MakeJob) -> f64 {
        let before = live_bytes();
        for index in 0..SUSPENDED {
            limiter.accept(move || job(index)).await;
        }
        sleep(Duration::from_millis(1)).await;
        (live_bytes() - before) as f64
    }
    let peer = on_paused_clock(fill(&Spawner::new(SUSPENDED), job));
    let (formic, kept) = on_paused_clock(async {
        let pool = Pool::new(SUSPENDED);
        let before = live_bytes();
        let full = fill(&pool, job).await;
        assert_eq!(pool.running(), SUSPENDED);
        pool.abort_all();
        sleep(PAST_EXPIRY).await;
        (full, (live_bytes() - before) as f64)
    });
    println!(
        "| {label} | {:.0} | {:.0} | {:.2}x | {:.2}% |",
        formic / SUSPENDED as f64,
        peer / SUSPENDED as f64,
        formic / peer,
        100.0 * (1.0 - kept / formic),
    );
}

/// The most bytes in use whenever `map`, and then `try_for_each`, takes an item.
async fn peaks(items: usize) -> (isize, isize) {
    let peak = &Cell::new(0);
    let input = || {
        let before = live_bytes();
        (0..items).inspect(move |_| peak.set(peak.get().max(live_bytes() - before)))
    };
    let (mapping, trying) = (Pool::new(CAPACITY), Pool::new(CAPACITY));

    let job = |index| with_result(ready, index);
    consume(mapping.map(stream::iter(input()), job)).await;
    let map = peak.take();

    let job = |index| ready(index).map(Ok::<(), Infallible>);
    trying.try_for_each(input(), job).await.unwrap();
    (map, peak.take())
}

async fn left_by_keys(keys: usize) -> isize {
    let pool = Pool::new(CAPACITY);
    let keyed = pool.keyed(1);
    let before = live_bytes();
    for key in 0..keys {
        keyed.get(key).accept(move || ready(key)).await;
    }
    sleep(PAST_EXPIRY).await;
    assert_eq!(pool.stats().completed, keys as u64);
    live_bytes() - before
}
