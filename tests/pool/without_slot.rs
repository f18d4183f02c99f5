//! Work that gives up its slots while it waits.

use std::time::Duration;

use formic::SubmitError::Overload;
use formic::{Pool, Priority, without_slot};
use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use crate::support::{Fate::*, *};

/// A job that waits for held job `id` without its slot, and then for held job `id + 1` with it.
fn away_then_back(jobs: &Jobs, id: usize) -> Job {
    let (away, back) = (jobs.held(id), jobs.held(id + 1));
    without_slot(away).then(|()| back).boxed()
}

#[test]
fn the_slot_is_free_meanwhile_and_comes_back_ahead_of_the_line() {
    paused_each(Way::ALL, async |way| {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        way.call(&pool, away_then_back(&jobs, 0)).await;
        assert_counts!(pool, accepted: 1);
        jobs.hold(&pool, [2]).await;
        waiter(&pool.with_priority(Priority::High), jobs.quick(3)).await;

        jobs.finish([0]).await;
        assert_eq!(jobs.running(), [2]);
        jobs.finish([2]).await;
        assert_eq!((jobs.running(), pool.running()), (vec![1], 1));
        jobs.finish([1]).await;
        assert_counts!(pool, accepted: 3, completed: 3);
    });
}

#[test]
fn it_gives_up_and_takes_back_the_whole_weight_at_every_level() {
    paused(async {
        let (root, jobs) = (Pool::new(4), Jobs::default());
        let subpool = root.subpool(3);
        let key = subpool.keyed(2).get("key");
        let running = || [&root, &subpool, &key].map(Pool::running);
        key.with_weight(3).submit(away_then_back(&jobs, 0)).await.unwrap();
        settle().await;
        assert_eq!(running(), [0, 0, 0]);
        jobs.finish([0]).await;
        assert_eq!(running(), [3, 3, 2]);
    });
}

#[test]
fn it_goes_ahead_of_work_that_holds_its_keys_slot_and_has_not_started() {
    paused(async {
        let (root, jobs) = (Pool::new(1), Jobs::default());
        let key = root.keyed(1).get("key");
        key.submit(away_then_back(&jobs, 0)).await.unwrap();
        settle().await;
        jobs.hold(&root, [2]).await;
        waiter(&key, jobs.held(3)).await;
        jobs.finish([0, 2]).await;
        assert_eq!(jobs.running(), [1]);
    });
}

#[test]
fn a_future_that_is_ready_costs_no_turn_and_outside_a_pool_it_only_awaits() {
    paused(async {
        let (pool, jobs) = (Pool::builder(1).queue(1).build().unwrap(), Jobs::default());
        let first = without_slot(async {}).then({
            let rest = jobs.held(0);
            |()| rest
        });
        pool.try_submit(first).unwrap();
        jobs.hold(&pool, [1]).await;
        assert_eq!(jobs.running(), [0]);
        assert_eq!(timed(without_slot(sleep(SECOND))).await.1, SECOND);
    });
}

#[test]
fn only_the_innermost_slot_is_given_up() {
    paused(async {
        let (outer, inner) = (Pool::new(1), Pool::new(1));
        let twice = without_slot(without_slot(sleep(SECOND)));
        let mut call = suspended(outer.run(inner.run(twice)));
        assert_eq!((outer.running(), inner.running()), (1, 0));
        sleep(SECOND).await;
        assert!(call.poll().is_ready());
        assert_counts!(inner, accepted: 1, completed: 1);
    });
}

#[test]
fn drains_wait_for_it_and_no_bound_or_release_refuses_it() {
    let builders = [
        Pool::builder(1).nonblocking(true),
        Pool::builder(1).max_waiting(0).max_wait(MILLISECOND),
        Pool::builder(1).codel(MILLISECOND, MILLISECOND),
    ];
    paused_each(builders, async |builder| {
        let (pool, jobs) = (builder.build().unwrap(), Jobs::default());
        pool.submit(away_then_back(&jobs, 0)).await.unwrap();
        settle().await;
        pool.wait_vacant().await;
        let mut idle = suspended(pool.wait_idle());
        let permit = pool.try_reserve().unwrap();
        let drain = suspended(pool.release_timeout(Duration::MAX));
        jobs.finish([0]).await;
        sleep(MINUTE).await;

        drop(permit);
        settle().await;
        assert!(idle.poll().is_pending() && jobs.running() == [1]);
        jobs.finish([1]).await;
        assert!(idle.poll().is_ready());
        drain.await.unwrap();
    });
}

#[test]
fn a_paused_pool_gives_no_slot_back_until_it_resumes() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        pool.submit(away_then_back(&jobs, 0)).await.unwrap();
        pool.pause();
        settle().await;
        jobs.finish([0]).await;
        assert_eq!(jobs.fate(1), Unstarted);
        pool.resume();
        settle().await;
        assert_eq!(jobs.fate(1), Running);
    });
}

#[test]
fn it_can_be_aborted_while_it_is_away_or_on_its_way_back() {
    for (on_its_way_back, in_subpool) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        paused(async {
            let (root, jobs) = (Pool::new(1), Jobs::default());
            let pool = if in_subpool { root.subpool(1) } else { root.clone() };
            pool.submit(away_then_back(&jobs, 0)).await.unwrap();
            let permit = root.reserve().await.unwrap();
            jobs.finish(on_its_way_back.then_some(0)).await;
            pool.abort_all();
            settle().await;
            assert_counts!(root, running: 1, accepted: 2, cancelled: 1);
            drop(permit);
            pool.wait_idle().await;
            assert_full_capacity(&root).await;
        });
    }
}

#[test]
fn dropped_early_the_job_counts_again_at_once_over_the_limit() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let (own, rest) = (pool.clone(), jobs.held(0));
        let job = async move {
            timeout(SECOND, without_slot(sleep(MINUTE))).await.unwrap_err();
            assert_eq!(own.running(), 2);
            rest.await;
        };
        pool.submit(job).await.unwrap();
        let permit = pool.reserve().await.unwrap();
        sleep(2 * SECOND).await;
        drop(permit);
        assert_eq!(pool.try_reserve().err(), Some(Overload));
        jobs.finish([0]).await;
        assert_counts!(pool, accepted: 2, completed: 2, rejected: 1);
    });
}

#[test]
fn of_several_at_once_each_returns_with_the_slot_and_the_others_give_it_up_again() {
    paused(async {
        let pool = Pool::new(1);
        let all = pool.run(async {
            let waits = [1, 1, 2, 3].map(|seconds| without_slot(sleep(seconds * SECOND)));
            let running = FuturesUnordered::from_iter(waits).map(|()| pool.running());
            running.collect::<Vec<_>>().await
        });
        let between = async {
            sleep(SECOND / 2).await;
            for _ in 0..3 {
                assert_eq!(pool.running(), 0);
                sleep(SECOND).await;
            }
        };
        assert_eq!(tokio::join!(all, between).0.unwrap(), [1; 4]);
    });
}

#[test]
fn one_that_outlives_its_job_takes_no_slot() {
    paused(async {
        let pool = Pool::new(1);
        let mut orphan = without_slot(sleep(SECOND)).boxed();
        pool.run(async { drop(suspended(&mut orphan)) }).await.unwrap();
        pool.wait_idle().await;
        let _permit = pool.try_reserve().unwrap();
        orphan.await;
        assert_counts!(pool, running: 1, accepted: 2, completed: 1);
    });
}

#[test]
fn retries_that_hold_no_slot_keep_an_ordered_import_at_full_speed() {
    paused(async {
        const RECORDS: u32 = 20_000;
        const CALL: Duration = Duration::from_millis(10);
        let import = |record| async move {
            sleep(CALL).await;
            if record % 100 == 37 && record < RECORDS - 2000 {
                without_slot(sleep(50 * CALL)).await;
                sleep(CALL).await;
            }
        };
        let results = Pool::new(32).map(stream::iter(0..RECORDS), import).lookahead(2000);
        let (_, took) = timed(results.count()).await;
        let work = CALL * (RECORDS + 180) / 32;
        assert!(work.div_duration_f64(took) >= 0.95, "{took:?} for {work:?} of work");
    });
}

/// The compiler has to prove these futures `Send` through a closure that borrows.
#[test]
fn a_recursive_job_can_wrap_a_stream_directly() {
    fn count(pool: Pool, depth: u32) -> BoxFuture<'static, u32> {
        Box::pin(async move {
            let children = || pool.map(stream::iter(0..depth), |_| count(pool.clone(), depth - 1));
            let collected = without_slot(children().collect::<Vec<_>>()).await;
            let mut nodes = 1 + collected.into_iter().map(Result::unwrap).sum::<u32>();
            let mut one_by_one = children();
            while let Some(subtree) = without_slot(one_by_one.next()).await {
                nodes += subtree.unwrap();
            }
            nodes
        })
    }
    paused(async {
        let pool = Pool::new(1);
        assert_eq!(pool.spawn(count(pool.clone(), 2)).await.unwrap().await.unwrap(), 13);
    });
}

#[test]
fn a_finishing_call_that_is_not_polled_keeps_no_slot_from_later_calls() {
    paused(async {
        let pool = Pool::new(1);
        let job = pool.run(async {
            let mut waits =
                FuturesUnordered::from_iter([0; 3].map(|_| without_slot(sleep(SECOND))));
            while waits.next().await.is_some() {
                without_slot(pool.run(settle())).await.unwrap();
            }
        });
        let rival = async {
            for _ in 0..5 {
                pool.run(sleep(2 * SECOND)).await.unwrap();
            }
        };
        tokio::join!(job, rival).0.unwrap();
        assert_counts!(pool, accepted: 9, completed: 9);
    });
}

#[test]
fn the_job_of_a_split_permit_takes_back_only_what_was_left() {
    paused(async {
        let pool = Pool::new(4);
        let mut permit = pool.with_weight(10).reserve().await.unwrap();
        drop(permit.split(3));
        let inner = pool.clone();
        let job = permit.spawn(without_slot(settle()).map(move |()| inner.running()));
        assert_eq!(job.unwrap().await.unwrap(), 1);
    });
}

#[test]
fn splitting_off_nothing_leaves_a_job_its_whole_weight_to_take_back() {
    paused(async {
        let pool = Pool::new(4);
        let mut permit = pool.subpool(1).with_weight(3).reserve().await.unwrap();
        drop(permit.split(0));
        let root = pool.clone();
        let job = permit.spawn(without_slot(settle()).map(move |()| root.running()));
        assert_eq!(job.unwrap().await.unwrap(), 3);
    });
}

#[test]
fn one_inside_another_does_not_wait_for_the_slot() {
    paused(async {
        let pool = Pool::new(1);
        let job = pool.run(without_slot(timed(without_slot(sleep(SECOND)))));
        let (inner, _) = tokio::join!(biased; job, pool.run(sleep(MINUTE)));
        assert_eq!(inner, Ok(((), SECOND)));
    });
}

#[test]
fn a_job_can_wait_for_another_pool_without_its_slot() {
    paused(async {
        let (pool, other) = (Pool::new(1), Pool::new(1));
        let slot = other.try_reserve().unwrap();
        let job = suspended(pool.run(without_slot(other.run(async {}))));
        assert_eq!((pool.running(), other.waiting()), (0, 1));
        drop(slot);
        assert_eq!(job.await, Ok(Ok(())));
        assert_counts!(pool, accepted: 1, completed: 1);
    });
}

#[test]
fn a_pending_call_does_not_give_away_the_slot_that_came_back_for_another() {
    paused(async {
        let pool = Pool::new(1);
        let job = pool.run(async {
            let (long, short) = (without_slot(sleep(MINUTE)), without_slot(sleep(SECOND)));
            tokio::join!(biased; long, timed(short)).1
        });
        let rival = || pool.run(async { sleep(2 * SECOND).await });
        let (short, ..) = tokio::join!(biased; job, rival(), rival());
        assert_eq!(short, Ok(((), 2 * SECOND)));
    });
}

#[test]
fn one_that_waits_for_the_slot_in_another_task_returns_when_its_job_ends() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let mut orphan = without_slot(jobs.held(0)).boxed();
        let (hand_over, handed) = tokio::sync::oneshot::channel();
        let job = suspended(pool.run(async {
            drop(suspended(&mut orphan));
            hand_over.send(orphan).ok();
            jobs.held(1).await
        }));
        let _permit = pool.try_reserve().unwrap();
        let orphan = Caller::start(handed.await.unwrap()).await;
        jobs.finish([0]).await;
        assert!(orphan.is_waiting().await);
        drop(job);
        assert!(!orphan.is_waiting().await);
    });
}

#[test]
fn a_return_over_a_fallen_limit_leaves_no_reservation_for_a_pause_to_take_back() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let subpool = pool.subpool(2);
        let nested = suspended(pool.run(subpool.run(async {
            without_slot(jobs.held(0)).await;
            subpool.pause();
            (subpool.running(), pool.running())
        })));
        pool.tune(1).unwrap();
        jobs.finish([0]).await;
        assert_eq!(nested.await, Ok(Ok((1, 2))));

        subpool.resume();
        let _permit = subpool.try_reserve().unwrap();
        subpool.pause();
        assert_eq!((subpool.running(), pool.running()), (1, 1));
    });
}
