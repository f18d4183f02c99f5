//! Living with tokio's scheduler: locks and the cooperative budget.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Wake, Waker};

use formic::Pool;
use futures::{FutureExt, StreamExt, stream};
use tokio::task::coop;

use crate::support::{Fate::*, *};

/// Takes whatever locks the pool has, so it hangs if it is called under one.
fn reenter(pool: &Pool) {
    pool.stats();
    pool.tune(pool.capacity()).unwrap();
}

#[test]
fn a_job_can_use_its_pool_from_its_drop_however_it_ends() {
    guarded(|| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let (report, drops) = mpsc::channel();
        let capture = || {
            let (pool, report) = (pool.clone(), report.clone());
            OnDrop::new(move || {
                reenter(&pool);
                report.send(()).unwrap();
            })
        };
        let running_queued_and_refused = async || {
            let handles = [(); 3].map(|()| pool.try_spawn(capture().in_endless_job()));
            settle().await;
            handles
        };
        paused_runtime().block_on(async {
            pool.try_submit(capture().in_ready_job()).unwrap();
            settle().await;
            let handles = running_queued_and_refused().await;
            handles.iter().flatten().for_each(|handle| handle.abort());
            settle().await;
            drop(running_queued_and_refused().await);
            pool.abort_all();
            settle().await;
            drop(running_queued_and_refused().await);
        });
        assert_eq!(drops.try_iter().count(), 10);
        assert_counts!(pool, accepted: 7, completed: 1, cancelled: 6, rejected: 3);
    });
}

#[test]
fn a_job_can_submit_from_its_drop() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let (own, heir) = (pool.clone(), jobs.quick(0));
        let capture = OnDrop::new(move || own.try_submit(heir).unwrap());
        pool.submit(capture.in_ready_job()).await.unwrap();
        pool.wait_idle().await;
        assert_eq!(jobs.fate(0), Finished);
    });
}

#[test]
fn a_job_can_submit_from_its_drop_while_its_runtime_shuts_down() {
    let (pool, jobs) = (Pool::new(2), Jobs::default());
    paused(async {
        let (own, heir) = (pool.clone(), jobs.quick(0));
        let capture = OnDrop::new(move || _ = own.try_submit(heir));
        pool.submit(capture.in_endless_job()).await.unwrap();
        settle().await;
    });
    let stats = pool.stats();
    assert_eq!((jobs.fate(0), stats.running, stats.workers), (Discarded, 0, 0));
    assert_eq!((stats.cancelled, stats.rejected), (1, 1));
}

#[test]
fn a_job_can_own_the_last_handle() {
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).no_expiry().build().unwrap();
        let last = pool.clone();
        let call = way.enter(&pool, OnDrop::new(|| drop(last)).in_ready_job());
        drop(pool);
        call.await.unwrap();
        settle().await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn on_panic_can_use_its_pool() {
    static POOL: OnceLock<Pool> = OnceLock::new();
    paused(async {
        let builder = Pool::builder(1).on_panic(|_| POOL.get().unwrap().release());
        let pool = POOL.get_or_init(|| builder.build().unwrap());
        pool.submit(boom()).await.unwrap();
        pool.closed().await;
    });
}

#[test]
fn a_waker_can_use_the_pool_that_wakes_it() {
    struct Reentrant(Pool, AtomicBool);
    impl Wake for Reentrant {
        fn wake(self: Arc<Self>) {
            reenter(&self.0);
            self.1.store(true, SeqCst);
        }
    }
    let events: [fn(&Pool); 3] = [|pool| pool.tune(2).unwrap(), Pool::release, Pool::abort_all];
    for event in events {
        paused(async {
            let pool = Pool::new(1);
            Jobs::default().hold(&pool, [0]).await;
            let target = Arc::new(Reentrant(pool.clone(), AtomicBool::new(false)));
            let waker = Waker::from(target.clone());
            let mut waiting = pool.reserve().boxed();
            assert!(waiting.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
            event(&pool);
            settle().await;
            assert!(target.1.load(SeqCst));
        });
    }
}

/// Asserts that a timer fires on a single thread while `endless` keeps that thread busy.
fn assert_timer_fires_beside(endless: impl Future<Output = ()> + Send + 'static) {
    guarded(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().build().unwrap().block_on(async {
            let busy = tokio::spawn(endless);
            tokio::time::sleep(MILLISECOND).await;
            assert!(!busy.is_finished());
        });
    });
}

#[test]
fn a_loop_of_calls_does_not_starve_a_timer() {
    for way in Way::ALL {
        for closed in [false, true] {
            assert_timer_fires_beside(async move {
                let pool = Pool::unbounded();
                if closed {
                    pool.release();
                }
                loop {
                    assert_eq!(way.enter(&pool, async {}.boxed()).await.is_err(), closed);
                }
            });
        }
    }
}

#[test]
fn an_endless_supply_of_ready_jobs_does_not_starve_a_timer() {
    fn beget(pool: Pool) -> Job {
        Box::pin(async move { pool.try_submit(beget(pool.clone())).unwrap() })
    }
    assert_timer_fires_beside(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        beget(pool.clone()).await;
        pool.wait_idle().await;
    });
    assert_timer_fires_beside(async {
        let results = Pool::unbounded().map(stream::repeat(()), |()| async {});
        results.count().await;
    });
}

#[test]
fn no_job_starts_on_a_budget_that_the_last_one_spent() {
    paused(async {
        let pool = Pool::builder(1).queue(usize::MAX).build().unwrap();
        let mut group = pool.group();
        for _ in 0..20 {
            let spendthrift = async {
                let started_with_budget = coop::has_budget_remaining();
                while coop::has_budget_remaining() {
                    coop::consume_budget().await;
                }
                started_with_budget
            };
            group.spawn(spendthrift).await.unwrap();
        }
        let had_budget = group.join_all().await.into_iter().map(Result::unwrap);
        assert_eq!(Vec::from_iter(had_budget), [true; 20]);
    });
}
