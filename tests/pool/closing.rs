//! Closing, draining and reopening.

use std::sync::Arc;
use std::task::{Context, Wake};
use std::time::Duration;

use formic::SubmitError::{Closed, Overload};
use formic::{Pool, Priority};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;
use tokio_test::{assert_pending, assert_ready, assert_ready_eq};

use crate::support::{Fate::*, *};

#[test]
fn release_refuses_waiters_at_once_though_a_job_never_ends() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).max_waiting(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [0]).await;
        let first = way.call(&pool, jobs.quick(1)).await;
        let second = way.call(&pool, jobs.quick(2)).await;
        pool.release();
        assert_eq!(way.enter(&pool, jobs.quick(3)).await, Err(Closed));
        assert_eq!(first.answer().await, Err(Closed));
        assert_eq!(second.answer().await, Err(Closed));
        assert_eq!(jobs.fates(), [Running, Discarded, Discarded, Discarded]);
        assert_counts!(pool, running: 1, accepted: 1, rejected: 3);
    });
}

#[test]
fn closed_wins_over_a_free_slot_and_over_overload() {
    paused_each([0, 1], async |in_use| {
        let pool = Pool::builder(1).nonblocking(true).build().unwrap();
        Jobs::default().hold(&pool, 0..in_use).await;
        pool.release();
        pool.release();
        assert!(pool.is_closed());
        assert_eq!(pool.submit(async {}).await, Err(Closed));
        assert_eq!(pool.try_submit(async {}), Err(Closed));
        assert_eq!(pool.try_spawn(async {}).err(), Some(Closed));
        assert_eq!(pool.try_reserve().err(), Some(Closed));
        assert_eq!(pool.spawn_blocking(|| ()).await.err(), Some(Closed));
        assert_counts!(pool, running: in_use, accepted: in_use as u64, rejected: 5);
    });
}

#[test]
fn a_chosen_waiter_is_refused_if_release_comes_before_its_poll() {
    for reboot in [false, true] {
        paused_each(Way::ALL, async |way| {
            let (pool, jobs) = (Pool::new(1), Jobs::default());
            let slot = pool.try_reserve().unwrap();
            let mut chosen = suspended(way.enter(&pool, jobs.quick(0)));
            drop(slot);
            pool.release();
            if reboot {
                pool.reboot();
            }
            assert_ready_eq!(chosen.poll(), Err(Closed));
            assert_counts!(pool, accepted: 1, completed: 1, rejected: 1);
        });
    }
}

#[test]
fn accepted_jobs_finish_after_release_and_then_every_task_ends() {
    paused(async {
        let pool = Pool::builder(1).queue(2).no_expiry().build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..3).await;
        pool.release();
        assert_eq!(pool.try_submit(async {}), Err(Closed));
        jobs.finish(0..3).await;
        assert_eq!(jobs.fates(), [Finished; 3]);
        assert_eq!((pool.stats().workers, alive_tasks()), (0, 0));
        assert_counts!(pool, accepted: 3, completed: 3, rejected: 1);
    });
}

#[test]
fn release_ends_idle_workers_and_the_reaper() {
    paused(async {
        let pool = Pool::builder(3).min_workers(2).build().unwrap();
        assert_full_capacity(&pool).await;
        pool.release();
        settle().await;
        assert_eq!((pool.stats().workers, alive_tasks()), (0, 0));
    });
}

#[test]
fn jobs_can_wind_down_through_closed() {
    paused(async {
        let pool = Pool::new(3);
        for _ in 0..3 {
            let watched = pool.clone();
            let job = async move { watched.closed().await };
            pool.submit(job).await.unwrap();
        }
        sleep(MINUTE).await;
        assert_counts!(pool, running: 3, accepted: 3);

        let (drained, took) = timed(pool.release_timeout(SECOND)).await;
        assert_eq!((drained.is_ok(), took), (true, Duration::ZERO));
        pool.closed().await;
        assert_counts!(pool, accepted: 3, completed: 3);
    });
}

#[test]
fn wait_idle_waits_for_slots_queue_and_waiters_and_does_not_close() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        assert_eq!(timed(pool.wait_idle()).await.1, Duration::ZERO);

        let jobs = Jobs::default();
        jobs.hold(&pool, 0..2).await;
        Way::Run.call(&pool, jobs.held(2)).await;
        let mut watchers = [(); 2].map(|()| suspended(pool.wait_idle()));
        for id in 0..3 {
            assert_pending!(watchers[0].poll());
            jobs.finish([id]).await;
        }
        for mut watcher in watchers {
            assert!(watcher.is_woken());
            assert_ready!(watcher.poll());
        }
        assert!(!pool.is_closed());
    });
}

#[test]
fn wait_idle_goes_on_when_a_caller_displaces_the_only_waiter() {
    paused(async {
        let pool = Pool::builder(1).max_waiting(1).build().unwrap();
        let urgent = pool.with_priority(Priority::High);
        pool.pause();
        let displaced = suspended(pool.reserve());
        let mut idle = suspended(pool.wait_idle());
        let newcomer = suspended(urgent.reserve());
        assert!(displaced.is_woken());
        assert!(idle.poll().is_pending());
        drop(newcomer);
        assert!(idle.poll().is_ready());
    });
}

#[test]
fn wait_idle_ends_when_the_last_chosen_waiter_leaves() {
    paused(async {
        let pool = Pool::new(1);
        let slot = pool.try_reserve().unwrap();
        let chosen = suspended(pool.reserve());
        drop(slot);
        let mut idle = suspended(pool.wait_idle());
        drop(chosen);
        assert!(idle.is_woken());
        assert_ready!(idle.poll());
    });
}

#[test]
fn release_timeout_returns_as_soon_as_every_slot_and_worker_is_gone() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::new(2);
        way.call(&pool, Box::pin(sleep(5 * SECOND))).await;
        let (drained, took) = timed(pool.release_timeout(MINUTE)).await;
        assert_eq!((drained.is_ok(), took), (true, 5 * SECOND - MILLISECOND));
        assert_eq!((pool.is_closed(), pool.stats().workers), (true, 0));
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn release_timeout_waits_for_idle_workers_to_end() {
    paused(async {
        let pool = Pool::new(3);
        assert_full_capacity(&pool).await;
        pool.release_timeout(SECOND).await.unwrap();
        assert_eq!(pool.stats().workers, 0);
    });
}

#[test]
fn release_timeout_reports_the_slots_in_use_and_can_be_called_again() {
    paused(async {
        let (pool, jobs) = (Pool::new(9), Jobs::default());
        jobs.hold(&pool, 0..6).await;
        let permit = pool.try_reserve().unwrap();
        let (drained, took) = timed(pool.release_timeout(SECOND)).await;
        assert!(drained.unwrap_err().to_string().contains('7'));
        assert_eq!((took, jobs.running().len()), (SECOND, 6));

        jobs.finish(0..6).await;
        let drained = pool.release_timeout(Duration::from_nanos(1)).await;
        assert!(drained.unwrap_err().to_string().contains('1'));
        drop(permit);
        pool.release_timeout(Duration::ZERO).await.unwrap();
    });
}

#[test]
fn after_reboot_old_jobs_still_count_and_old_waiters_are_still_refused() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let old = way.call(&pool, jobs.quick(1)).await;
        pool.release();
        pool.reboot();
        let mut new = suspended(way.enter(&pool, jobs.quick(2)));
        assert!(!pool.is_closed());
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        assert_eq!(old.answer().await, Err(Closed));
        assert_counts!(pool, running: 1, waiting: 1, accepted: 1, rejected: 2);

        jobs.finish([0]).await;
        assert_ready_eq!(new.poll(), Ok(()));
        assert_full_capacity(&pool).await;
    });
}

#[test]
fn rebooting_an_open_pool_changes_nothing() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        jobs.hold(&pool, [0]).await;
        let caller = waiter(&pool, jobs.quick(1)).await;
        pool.reboot();
        jobs.finish([0]).await;
        assert_eq!(caller.answer().await, Ok(()));
    });
}

#[test]
fn closed_reports_a_release_that_was_undone_and_then_waits_for_the_next() {
    paused(async {
        let pool = Pool::new(1);
        let mut before = suspended(pool.closed());
        pool.release();
        pool.reboot();
        assert_ready!(before.poll());

        let mut after = suspended(pool.closed());
        pool.release();
        assert_ready!(after.poll());
    });
}

#[test]
fn reboots_never_leave_a_second_reaper_or_none() {
    paused(async {
        let pool = Pool::new(2);
        for _ in 0..5 {
            pool.release();
            pool.reboot();
            assert_full_capacity(&pool).await;
            assert_eq!(alive_tasks(), 3, "two workers and the reaper");
        }
        sleep(2 * SECOND).await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn the_worker_that_release_kept_for_the_queue_expires_after_a_reboot() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let _slot = pool.try_reserve().unwrap();
        let queued = pool.try_spawn(async {}).unwrap();
        pool.release();
        settle().await;
        pool.reboot();
        queued.abort();
        sleep(MINUTE).await;
        assert_eq!((pool.stats().workers, alive_tasks()), (0, 0));
    });
}

#[test]
fn a_drain_under_way_outlasts_a_reboot_and_does_not_close_again() {
    for (job_takes, drains) in [(5 * SECOND, true), (MINUTE, false)] {
        paused(async {
            let pool = Pool::builder(2).no_expiry().build().unwrap();
            pool.submit(sleep(job_takes)).await.unwrap();
            let drain = suspended(timed(pool.release_timeout(10 * SECOND)));
            pool.reboot();
            pool.submit(sleep(SECOND)).await.unwrap();

            let (drained, took) = drain.await;
            assert_eq!((drained.is_ok(), took), (drains, job_takes.min(10 * SECOND)));
            assert!(!pool.is_closed());
        });
    }
}

#[test]
fn dropping_the_last_handle_finishes_accepted_jobs_and_ends_every_task() {
    paused(async {
        let pool = Pool::builder(2).queue(2).min_workers(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, 0..4).await;
        drop(pool);
        jobs.finish(0..4).await;
        assert_eq!(jobs.fates(), [Finished; 4]);
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn idle_workers_end_with_the_last_handle_and_no_sooner() {
    paused(async {
        let pool = Pool::new(2);
        assert_full_capacity(&pool).await;
        let last = pool.with_max_wait(SECOND);
        drop(pool);
        assert_full_capacity(&last).await;
        assert_eq!(last.stats().idle_workers, 2);
        drop(last);
        settle().await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn a_drain_returns_as_soon_as_the_last_worker_and_the_reaper_have_ended() {
    guarded(|| {
        // The drain is polled between any two tasks, so it sees them end one by one.
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).event_interval(1);
        builder.build().unwrap().block_on(async {
            let pool = Pool::new(3);
            assert_full_capacity(&pool).await;
            assert_eq!(timed(pool.release_timeout(SECOND)).await, (Ok(()), Duration::ZERO));
            assert_eq!(alive_tasks(), 0);
        });
    });
}

#[test]
fn wait_vacant_waits_for_what_is_running_and_not_for_the_line() {
    for (in_subpool, pause_the_root) in [(false, true), (true, false), (true, true)] {
        paused(async {
            let root = Pool::builder(2).queue(2).build().unwrap();
            let pool = if in_subpool { root.subpool(3) } else { root.clone() };
            let jobs = Jobs::default();
            assert_eq!(timed(pool.wait_vacant()).await.1, Duration::ZERO);
            jobs.hold(&pool, 0..4).await;
            waiter(&pool, jobs.quick(4)).await;
            let mut vacant = suspended(pool.wait_vacant());

            // The slot passes straight on, so it is never free.
            jobs.finish([0]).await;
            if pause_the_root { &root } else { &pool }.pause();
            jobs.finish([1]).await;
            assert_pending!(vacant.poll());
            jobs.finish([2]).await;
            assert!(vacant.is_woken());
            assert_ready!(vacant.poll());
            assert_counts!(root, queued: 2, accepted: 5, completed: 3);
        });
    }
}

#[test]
fn a_waker_that_panics_keeps_no_other_caller_asleep() {
    struct Bomb;
    impl Wake for Bomb {
        fn wake(self: Arc<Self>) {
            panic!("bomb");
        }
    }
    let calls: [fn(&Pool) -> BoxFuture<'_, ()>; 4] = [
        |pool| pool.wait_idle().boxed(),
        |pool| pool.wait_vacant().boxed(),
        |pool| pool.closed().boxed(),
        |pool| pool.reserve().map(drop).boxed(),
    ];
    paused_each(calls, async |call| {
        let pool = Pool::builder(1).on_panic(drop).build().unwrap();
        let slot = pool.try_reserve().unwrap();
        let (before, mut bomb) = (suspended(call(&pool)), call(&pool));
        assert_pending!(bomb.poll_unpin(&mut Context::from_waker(&Arc::new(Bomb).into())));
        let after = suspended(call(&pool));
        pool.release();
        drop(slot);
        assert!(before.is_woken() && after.is_woken());
    });
}

#[test]
fn release_ends_the_reaper_while_a_job_still_runs() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        jobs.hold(&pool, 0..2).await;
        jobs.finish([0]).await;
        pool.release();
        settle().await;
        assert_eq!(alive_tasks(), 1);
    });
}

#[test]
fn a_drain_waits_for_a_worker_that_has_only_been_told_to_end() {
    paused(async {
        let pool = Pool::builder(1).no_expiry().build().unwrap();
        pool.submit(async {}).await.unwrap();
        settle().await;
        let drain = suspended(pool.release_timeout(SECOND));
        assert_eq!((drain.await, alive_tasks()), (Ok(()), 0));
    });
}
