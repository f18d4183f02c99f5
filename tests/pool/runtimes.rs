//! Which runtime runs a job, and what happens when there is none.

use std::sync::LazyLock;
use std::thread;

use formic::Pool;
use formic::SubmitError::{NoRuntime, Overload};
use futures::FutureExt;
use futures::executor::block_on;
use tokio::runtime::{Builder, Handle, Id};

use crate::support::{Fate::*, *};

async fn current_runtime() -> Id {
    Handle::current().id()
}

async fn runtime_of_next_job(pool: &Pool) -> Id {
    let handle = pool.spawn(current_runtime()).await.unwrap();
    handle.await.unwrap()
}

#[test]
fn a_job_runs_on_the_runtime_that_submitted_it() {
    guarded(|| {
        let runtimes = [threaded_runtime(1), threaded_runtime(2), paused_runtime()];
        let pool = runtimes[0].block_on(async { Pool::new(1) });
        for runtime in runtimes.iter().cycle().take(9) {
            let ran_on = runtime.block_on(runtime_of_next_job(&pool));
            assert_eq!(ran_on, runtime.handle().id());
        }
    });
}

#[test]
fn runtimes_share_the_limit_and_a_queued_job_keeps_its_own() {
    guarded(|| {
        let (first, second) = (paused_runtime(), paused_runtime());
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        first.block_on(jobs.hold(&pool, [0]));
        let queued = second.block_on(pool.spawn(current_runtime())).unwrap();
        assert_eq!(second.block_on(async { pool.try_submit(async {}) }), Err(Overload));

        first.block_on(jobs.finish([0]));
        assert!(!queued.is_finished());
        assert_eq!(second.block_on(queued).unwrap(), second.handle().id());
    });
}

#[test]
fn from_a_plain_thread_a_job_runs_where_the_pool_was_built() {
    guarded(|| {
        let (home, other) = (threaded_runtime(1), threaded_runtime(1));
        let pool = home.block_on(async { Pool::new(1) });
        other.block_on(runtime_of_next_job(&pool));
        assert_eq!(block_on(runtime_of_next_job(&pool)), home.handle().id());
    });
}

#[test]
fn the_runtime_option_wins_over_the_submitter() {
    guarded(|| {
        let chosen = threaded_runtime(1);
        let builder = Pool::builder(1).runtime(chosen.handle().clone());
        let (pool, other) = (builder.build().unwrap(), threaded_runtime(1));
        assert_eq!(other.block_on(runtime_of_next_job(&pool)), chosen.handle().id());
        assert_eq!(block_on(runtime_of_next_job(&pool)), chosen.handle().id());

        drop(chosen);
        assert_eq!(other.block_on(pool.submit(async {})), Err(NoRuntime));
        assert_counts!(pool, accepted: 2, completed: 2, rejected: 1);
    });
}

#[test]
fn with_no_runtime_or_a_dead_one_every_job_is_refused() {
    let never_had_one = || Pool::new(1);
    let died_unused = || paused_runtime().block_on(async { Pool::new(1) });
    let died_with_an_idle_worker = || {
        threaded_runtime(1).block_on(async {
            let pool = Pool::new(1);
            runtime_of_next_job(&pool).await;
            pool
        })
    };
    for make in [never_had_one, died_unused, died_with_an_idle_worker] {
        guarded(|| {
            let (pool, jobs) = (make(), Jobs::default());
            let before = pool.stats().accepted;
            assert_eq!(pool.try_submit(jobs.quick(0)), Err(NoRuntime));
            assert_eq!(pool.blocking_submit(jobs.quick(1)), Err(NoRuntime));
            assert_eq!(block_on(pool.submit(jobs.quick(2))), Err(NoRuntime));
            assert_eq!(pool.try_spawn(jobs.quick(3)).err(), Some(NoRuntime));
            assert_eq!(block_on(pool.spawn_blocking(|| ())).err(), Some(NoRuntime));
            assert_eq!(jobs.fates(), [Discarded; 4]);
            assert_counts!(pool, accepted: before, completed: before, rejected: 5);

            assert_eq!(pool.try_reserve().unwrap().submit(async {}), Err(NoRuntime));
            assert_eq!(pool.try_reserve().unwrap().spawn(async {}).err(), Some(NoRuntime));
            assert_counts!(pool, accepted: before + 2, completed: before + 2, rejected: 7);
            assert_eq!(pool.stats().workers, 0);
        });
    }
}

#[test]
fn a_bounded_wait_needs_a_runtime_for_its_timer() {
    guarded(|| {
        let pool = Pool::builder(1).max_wait(SECOND).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        assert_eq!(block_on(pool.run(async {})), Err(NoRuntime));
        assert_counts!(pool, running: 1, accepted: 1, rejected: 1);
    });
}

#[test]
fn a_waiter_whose_runtime_dies_is_refused_when_its_turn_comes() {
    guarded(|| {
        let home = paused_runtime();
        let pool = home.block_on(async { Pool::new(1) });
        let slot = pool.try_reserve().unwrap();
        let waiting = suspended(pool.submit(async {}));
        drop((home, slot));
        assert_eq!(block_on(waiting), Err(NoRuntime));
        assert_counts!(pool, accepted: 1, completed: 1, rejected: 1);
    });
}

#[test]
fn a_runtime_that_shuts_down_gives_its_slots_to_the_others() {
    guarded(|| {
        let (doomed, survivor) = (paused_runtime(), paused_runtime());
        let pool = Pool::builder(2).queue(2).build().unwrap();
        let jobs = Jobs::default();
        doomed.block_on(jobs.hold(&pool, 0..3));
        survivor.block_on(jobs.hold(&pool, [3]));
        survivor.block_on(waiter(&pool, jobs.held(4)));

        drop(doomed);
        survivor.block_on(settle());
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded, Running, Running]);
        assert_counts!(pool, running: 2, accepted: 5, cancelled: 3);
        assert_eq!(pool.stats().workers, 2);
    });
}

#[test]
fn a_runtime_dropped_before_any_poll_loses_no_slot_and_does_not_recurse() {
    guarded(|| {
        for builder in [Pool::builder(20_000), Pool::builder(1).queue(usize::MAX)] {
            let (pool, runtime) = (builder.build().unwrap(), paused_runtime());
            let inside = runtime.enter();
            for _ in 0..20_000 {
                pool.try_submit(async {}).unwrap();
            }
            drop(inside);
            let small_stack = thread::Builder::new().stack_size(256 * 1024);
            small_stack.spawn(|| drop(runtime)).unwrap().join().unwrap();
            assert_counts!(pool, accepted: 20_000, cancelled: 20_000);
            assert_eq!(pool.stats().workers, 0);
        }
    });
}

#[test]
fn a_static_pool_serves_one_runtime_after_another() {
    static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(3));
    for round in 0..4 {
        paused(async {
            assert_full_capacity(&POOL).await;
            if round % 2 == 1 {
                tokio::time::sleep(2 * SECOND).await;
                assert_eq!(alive_tasks(), 0, "each runtime gets a reaper");
            }
            Jobs::default().hold(&POOL, [0]).await;
        });
        assert_eq!((POOL.stats().workers, POOL.stats().idle_workers), (0, 0));
    }
    assert_counts!(POOL, accepted: 16, completed: 12, cancelled: 4, rejected: 4);
}

#[test]
fn jobs_run_on_a_runtime_without_timers() {
    guarded(|| {
        for builder in [Pool::builder(2), Pool::builder(2).no_expiry()] {
            let pool = builder.build().unwrap();
            let runtime = Builder::new_current_thread().build().unwrap();
            runtime.block_on(async {
                for _ in 0..10 {
                    pool.submit(tokio::task::yield_now()).await.unwrap();
                }
                pool.wait_idle().await;
                runtime_of_next_job(&pool).await;
            });
            assert_counts!(pool, accepted: 11, completed: 11);
            assert_eq!(pool.stats().workers, 2);
        }
    });
}

#[test]
fn a_runtime_that_shuts_down_drops_its_queued_jobs_though_no_slot_comes_free() {
    let (pool, jobs) = (Pool::builder(1).queue(1).build().unwrap(), Jobs::default());
    let _slot = pool.try_reserve().unwrap();
    paused(jobs.hold(&pool, [0]));
    assert_eq!(jobs.fate(0), Discarded);
    assert_counts!(pool, running: 1, accepted: 2, cancelled: 1);
}

#[test]
fn a_job_with_no_runtime_is_refused_without_waiting_for_a_slot() {
    guarded(|| {
        let pool = Pool::new(1);
        let _slot = pool.try_reserve().unwrap();
        assert_eq!(pool.submit(async {}).now_or_never(), Some(Err(NoRuntime)));
    });
}
