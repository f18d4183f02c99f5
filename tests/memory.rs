//! What the pool allocates, and what it gives back.
//!
//! Allocations are counted per thread and each test's runtime has one, so tests can't disturb
//! each other.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::ready;
use std::time::Duration;

use formic::Pool;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call goes to `System` unchanged, and the counters never allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What some work cost, in allocations and in bytes above where it started.
#[derive(Debug)]
struct Usage {
    allocations: usize,
    peak: isize,
    kept: isize,
}

async fn measure(work: impl Future<Output = ()>) -> Usage {
    let (allocations, live) = (ALLOCATIONS.get(), LIVE_BYTES.get());
    PEAK_BYTES.set(live);
    timeout(60 * MINUTE, work).await.expect("the work hangs");
    Usage {
        allocations: ALLOCATIONS.get() - allocations,
        peak: PEAK_BYTES.get() - live,
        kept: LIVE_BYTES.get() - live,
    }
}

/// Far longer than the default expiry.
const MINUTE: Duration = Duration::from_secs(60);

async fn assert_no_allocation_once_warm(pool: &Pool, one_job: impl AsyncFn()) {
    const JOBS: usize = 2000;
    let batch = async || {
        for _ in 0..JOBS {
            one_job().await;
        }
        pool.wait_idle().await;
    };
    measure(batch()).await;
    let warm = measure(batch()).await;
    assert!(warm.allocations <= JOBS / 20, "{pool:?}: {warm:?}");
    assert_eq!(pool.stats().completed, 2 * JOBS as u64);
}

async fn assert_flat(work: impl AsyncFn(usize)) {
    measure(work(2000)).await;
    let (small, large) = (measure(work(2000)).await, measure(work(20_000)).await);
    // Well under a byte per item, with room for a hash table that grows once, when its seed says.
    assert!(large.peak <= small.peak + 8 * 1024, "{small:?}, then {large:?}");
}

#[tokio::test(start_paused = true)]
async fn a_small_job_allocates_nothing_once_warm() {
    for (capacity, queue) in [(1, 0), (64, 0), (8, 8), (1024, 0)] {
        let pool = Pool::builder(capacity).queue(queue).build().unwrap();
        assert_no_allocation_once_warm(&pool, async || {
            let captured = [7_u64; 4];
            let job = async move { assert_eq!(captured[3], 7) };
            pool.submit(job).await.unwrap();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn invoke_allocates_nothing_once_warm() {
    let function = Pool::new(8).with_fn(|_: u64| tokio::task::yield_now());
    let invoke = async || function.invoke(7).await.unwrap();
    assert_no_allocation_once_warm(function.pool(), invoke).await;
}

#[tokio::test(start_paused = true)]
async fn a_handle_allocates_nothing_once_warm() {
    let pool = Pool::new(8);
    let spawn = async || pool.spawn(async {}).await.unwrap().await.unwrap();
    assert_no_allocation_once_warm(&pool, spawn).await;
}

#[tokio::test(start_paused = true)]
async fn run_and_reserve_allocate_nothing() {
    let pool = Pool::new(8);
    assert_no_allocation_once_warm(&pool, async || pool.run(async {}).await.unwrap()).await;
    let pool = Pool::new(8);
    assert_no_allocation_once_warm(&pool, async || drop(pool.reserve().await.unwrap())).await;
}

#[tokio::test(start_paused = true)]
async fn huge_limits_reserve_no_memory() {
    let usage = measure(async {
        let pool = Pool::builder(usize::MAX).queue(usize::MAX).build().unwrap();
        pool.spawn(async {}).await.unwrap().await.unwrap();
    });
    let usage = usage.await;
    assert!(usage.peak < 64 * 1024, "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn prealloc_reserves_for_the_whole_capacity_and_keeps_it_through_expiry() {
    let mut built = None;
    let building = measure(async { built = Pool::builder(10_000).prealloc(true).build().ok() });
    let building = building.await;
    assert!(building.kept >= 10_000 * size_of::<usize>() as isize, "{building:?}");

    let pool = built.unwrap();
    let using = measure(async {
        pool.submit(async {}).await.unwrap();
        sleep(MINUTE).await;
    })
    .await;
    assert!(using.kept >= 0, "{using:?}");
}

#[tokio::test(start_paused = true)]
async fn expiry_gives_back_what_suspended_jobs_took() {
    const JOBS: usize = 10_000;
    let pool = Pool::new(JOBS);
    let suspended = measure(async {
        for _ in 0..JOBS {
            pool.submit(sleep(2 * MINUTE)).await.unwrap();
        }
        sleep(MINUTE).await;
    })
    .await;
    let expired = measure(sleep(2 * MINUTE)).await;
    assert!(-expired.kept >= suspended.kept * 95 / 100, "{suspended:?}, then {expired:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_is_given_back_after_expiry() {
    let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
    let usage = measure(async {
        for _ in 0..10_000 {
            pool.try_submit(async {}).unwrap();
        }
        sleep(MINUTE).await;
    })
    .await;
    assert!(usage.kept <= usage.peak / 20, "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn map_takes_the_same_memory_for_ten_times_the_input() {
    let pool = Pool::new(16);
    assert_flat(async |items| {
        assert_eq!(pool.map(stream::iter(0..items), ready).count().await, items);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn map_unordered_takes_the_same_memory_for_ten_times_the_input() {
    let pool = Pool::new(16);
    assert_flat(async |items| {
        let results = pool.map_unordered(stream::iter(0..items), ready);
        assert_eq!(results.count().await, items);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn try_for_each_takes_the_same_memory_for_ten_times_the_input() {
    let pool = Pool::new(16);
    let succeed = |_| ready(Ok::<(), ()>(()));
    assert_flat(async |items| pool.try_for_each(0..items, succeed).await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn waiters_that_give_up_leave_nothing_in_the_line() {
    let pool = Pool::new(1);
    let _slot = pool.try_reserve().unwrap();
    assert_flat(async |waiters| {
        for _ in 0..waiters {
            let call = Box::pin(tokio::task::unconstrained(pool.submit(async {})));
            assert!(futures::poll!(call).is_pending());
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn keys_used_one_after_another_leave_nothing_behind() {
    let pool = Pool::new(16);
    let keyed = pool.keyed(1);
    let next_key = Cell::new(0);
    assert_flat(async |keys| {
        for _ in 0..keys {
            let key = next_key.replace(next_key.get() + 1);
            keyed.get(key).submit(async {}).await.unwrap();
        }
        pool.wait_idle().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn keys_used_all_at_once_leave_nothing_behind() {
    let keyed = Pool::unbounded().keyed(1);
    let usage = measure(async {
        for key in 0..5000 {
            keyed.get(key).submit(sleep(MINUTE)).await.unwrap();
        }
        sleep(2 * MINUTE).await;
    })
    .await;
    assert!(usage.kept <= usage.peak / 20, "{usage:?}");
}

/// Asserts that a burst is given back while a few jobs go on, one of them from its very peak.
async fn assert_given_back_under_light_traffic(pool: &Pool, pool_for: impl Fn(usize) -> Pool) {
    const BURST: usize = 100_000;
    let usage = measure(async {
        pool.pause();
        for job in 0..BURST {
            pool_for(job).try_submit(async {}).unwrap();
        }
        pool_for(BURST).try_submit(std::future::pending()).unwrap();
        pool.resume();
        for job in 0..50 {
            pool_for(job).submit(sleep(Duration::from_millis(150))).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    assert!(pool.running() > 1 && usage.kept <= usage.peak / 20, "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_queued_jobs_or_of_keys_is_given_back_under_light_traffic() {
    let build = || Pool::builder(8).queue(usize::MAX).build().unwrap();
    let pool = build();
    assert_given_back_under_light_traffic(&pool, |_| pool.clone()).await;
    let pool = build();
    let keyed = pool.keyed(1);
    assert_given_back_under_light_traffic(&pool, |key| keyed.get(key)).await;
}

#[tokio::test(start_paused = true)]
async fn callers_that_wait_allocate_nothing_once_warm() {
    for queue in [0, 4] {
        let pool = Pool::builder(2).queue(queue).build().unwrap();
        let callers = async || {
            let call = async || {
                for _ in 0..500 {
                    pool.submit(tokio::task::yield_now()).await.unwrap();
                }
            };
            futures::future::join_all([(); 8].map(|()| call())).await;
        };
        measure(callers()).await;
        let warm = measure(callers()).await;
        assert!(warm.allocations <= 8 * 500 / 20, "{warm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn handles_leave_nothing_behind_whether_they_are_awaited_or_dropped() {
    let pool = Pool::new(2);
    assert_flat(async |jobs| {
        for _ in 0..jobs / 4 {
            drop(pool.spawn(async {}).await.unwrap());
            pool.spawn(async {}).await.unwrap().await.unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_that_is_cancelled_at_once_is_given_back() {
    let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
    let usage = measure(async {
        pool.pause();
        for _ in 0..10_000 {
            pool.try_submit(async {}).unwrap();
        }
        assert_eq!(pool.cancel_queued(), 10_000);
        sleep(MINUTE).await;
    })
    .await;
    assert!(usage.kept <= usage.peak / 20, "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn streams_and_waits_without_a_slot_leave_nothing_behind() {
    let pool = Pool::new(2);
    let away = || formic::without_slot(tokio::task::yield_now());
    assert_flat(async |rounds| {
        for _ in 0..rounds / 20 {
            let items = pool.map(stream::iter(0..2), |_| away()).count();
            assert_eq!(pool.run(items).await, Ok(2));
            assert_eq!(pool.run(async { away().now_or_never() }).await, Ok(None));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_lives_long_keeps_nothing_of_the_jobs_that_it_queued() {
    let pool = Pool::builder(1).queue(1).build().unwrap();
    assert_flat(async |jobs| {
        let mut group = pool.group();
        for _ in 0..jobs / 10 {
            group.try_spawn(async {}).unwrap();
            group.try_spawn(async {}).unwrap();
            while group.join_next().await.is_some() {}
        }
    })
    .await;
}
