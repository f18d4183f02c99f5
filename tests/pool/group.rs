//! Groups of jobs that are joined together.

use formic::SubmitError::{Closed, Overload};
use formic::{Group, Pool};
use tokio_test::assert_ready;

use crate::support::{Fate::*, *};

/// A group of `count` held jobs that answer with their position.
async fn group_of(count: usize, pool: &Pool, jobs: &Jobs) -> Group<usize> {
    let mut group = pool.group();
    for id in 0..count {
        group.spawn(jobs.answering(id)).await.unwrap();
    }
    settle().await;
    group
}

#[test]
fn an_empty_group_has_nothing_to_join() {
    paused(async {
        let mut group = Pool::new(1).group::<()>();
        assert_eq!((group.len(), group.is_empty()), (0, true));
        assert!(group.join_next().await.is_none());
        assert!(group.try_join_next().is_none());
        assert!(group.join_all().await.is_empty());
    });
}

#[test]
fn results_come_in_completion_order_and_hold_no_slot() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let mut group = group_of(3, &pool, &jobs).await;
        assert!(group.try_join_next().is_none());
        for id in [2, 0, 1] {
            jobs.finish([id]).await;
        }
        assert_eq!((group.len(), group.is_empty()), (3, false));
        assert_counts!(pool, accepted: 3, completed: 3);

        assert_eq!(group.join_next().await.unwrap().unwrap(), 2);
        assert_eq!(group.try_join_next().unwrap().unwrap(), 0);
        assert_eq!(group.len(), 1);
        assert_eq!(group.join_next().await.unwrap().unwrap(), 1);
        assert!(group.join_next().await.is_none());
    });
}

#[test]
fn join_all_gives_what_is_left_in_submission_order() {
    paused(async {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        let mut group = group_of(4, &pool, &jobs).await;
        jobs.finish([1]).await;
        group.join_next().await.unwrap().unwrap();
        group.spawn(async { 4 }).await.unwrap();
        let all = Caller::start(group.join_all()).await;
        for id in [3, 0, 2] {
            jobs.finish([id]).await;
        }
        let outputs = all.answer().await.into_iter().map(Result::unwrap);
        assert_eq!(Vec::from_iter(outputs), [0, 2, 3, 4]);
    });
}

#[test]
fn a_panic_carries_its_position_and_spares_the_rest() {
    paused(async {
        let pool = Pool::new(1);
        let mut group = pool.group();
        group.spawn(async { 0 }).await.unwrap();
        group.spawn(boom()).await.unwrap();
        group.spawn(async { 2 }).await.unwrap();
        let results = group.join_all().await.into_iter();
        let results = results.map(|result| result.map_err(|e| (e.is_panic(), e.index())));
        assert_eq!(Vec::from_iter(results), [Ok(0), Err((true, Some(1))), Ok(2)]);
        assert_counts!(pool, accepted: 3, completed: 2, panicked: 1);
    });
}

#[test]
fn a_refused_or_abandoned_spawn_takes_no_position() {
    paused(async {
        let pool = Pool::new(1);
        let mut group = pool.group::<()>();
        let slot = pool.try_reserve().unwrap();
        drop(suspended(group.spawn(async {})));
        pool.release();
        assert_eq!(group.spawn(async {}).await, Err(Closed));
        assert!(group.is_empty());

        pool.reboot();
        drop(slot);
        group.spawn(boom()).await.unwrap();
        assert_eq!(group.join_next().await.unwrap().unwrap_err().index(), Some(0));
    });
}

#[test]
fn spawn_on_uses_the_other_pools_limit_and_the_groups_fate() {
    paused(async {
        let (own, jobs) = (Pool::new(1), Jobs::default());
        let other = Pool::builder(1).nonblocking(true).build().unwrap();
        let mut group = group_of(1, &own, &jobs).await;
        group.spawn_on(jobs.answering(1), &other).await.unwrap();
        assert_eq!(group.spawn_on(async { 2 }, &other).await, Err(Overload));
        settle().await;
        assert_eq!((group.len(), jobs.running()), (2, vec![0, 1]));

        group.shutdown().await;
        assert_counts!(own, accepted: 1, cancelled: 1);
        assert_counts!(other, accepted: 1, cancelled: 1, rejected: 1);
    });
}

#[test]
fn a_dropped_join_next_loses_no_result() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let mut group = group_of(2, &pool, &jobs).await;
        let abandoned = suspended(group.join_next());
        jobs.finish([0]).await;
        assert!(abandoned.is_woken());
        drop(abandoned);
        assert_eq!(group.join_next().await.unwrap().unwrap(), 0);

        let mut next = suspended(group.join_next());
        jobs.finish([1]).await;
        assert!(next.is_woken());
        assert_eq!(assert_ready!(next.poll()).unwrap().unwrap(), 1);
    });
}

#[test]
fn abort_all_cancels_the_groups_jobs_so_far_and_no_others() {
    paused(async {
        let pool = Pool::builder(2).queue(2).build().unwrap();
        let jobs = Jobs::default();
        jobs.hold(&pool, [9]).await;
        let mut group = group_of(3, &pool, &jobs).await;
        jobs.finish([0]).await;
        group.abort_all();
        group.spawn(async { 3 }).await.unwrap();

        let results = group.join_all().await.into_iter();
        let results = results.map(|result| result.map_err(|e| (e.is_cancelled(), e.index())));
        let cancelled = |index| Err((true, Some(index)));
        assert_eq!(Vec::from_iter(results), [Ok(0), cancelled(1), cancelled(2), Ok(3)]);
        assert_eq!(jobs.fates(), [Finished, Interrupted, Discarded, Running]);
        assert_counts!(pool, running: 1, accepted: 5, completed: 2, cancelled: 2);
    });
}

#[test]
fn shutdown_empties_the_group_without_waiting_for_a_slot() {
    paused(async {
        let pool = Pool::builder(1).queue(2).build().unwrap();
        let jobs = Jobs::default();
        let _slot = pool.try_reserve().unwrap();
        let mut group = group_of(2, &pool, &jobs).await;
        group.shutdown().await;
        assert!(group.is_empty() && !pool.is_closed());
        assert_eq!(jobs.fates(), [Discarded; 2]);
        assert_counts!(pool, running: 1, accepted: 3, cancelled: 2);
    });
}

#[test]
fn dropping_a_group_or_its_join_all_aborts_its_jobs() {
    paused_each([false, true], async |joining| {
        let pool = Pool::builder(2).queue(1).build().unwrap();
        let jobs = Jobs::default();
        let group = group_of(3, &pool, &jobs).await;
        if joining {
            drop(suspended(group.join_all()));
        } else {
            drop(group);
        }
        settle().await;
        assert_eq!(jobs.fates(), [Interrupted, Interrupted, Discarded]);
        assert_counts!(pool, accepted: 3, cancelled: 3);
    });
}

#[test]
fn the_pools_abort_all_resolves_a_groups_jobs() {
    paused(async {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let group = group_of(2, &pool, &Jobs::default()).await;
        let all = Caller::start(group.join_all()).await;
        pool.abort_all();
        let errors = all.answer().await.into_iter().map(Result::unwrap_err);
        let errors = Vec::from_iter(errors.map(|error| (error.is_cancelled(), error.index())));
        assert_eq!(errors, [(true, Some(0)), (true, Some(1))]);
    });
}

#[test]
fn try_spawn_never_waits_and_a_group_is_a_stream() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let mut group = pool.group();
        let answers = [0, 1, 2].map(|id| group.try_spawn(jobs.answering(id)));
        assert_eq!((answers, group.len()), ([Ok(()), Ok(()), Err(Overload)], 2));
        group.spawn_on(jobs.answering(3), &Pool::new(1)).await.unwrap();
        let results = Caller::start(futures::TryStreamExt::try_collect::<Vec<_>>(group)).await;
        for id in [1, 3, 0] {
            jobs.finish([id]).await;
        }
        assert_eq!(results.answer().await.unwrap(), [1, 3, 0]);
    });
}

#[test]
fn try_join_next_finds_each_result_that_has_come_since_it_last_found_none() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let mut group = group_of(3, &pool, &jobs).await;
        for id in [2, 0, 1] {
            assert!(group.try_join_next().is_none());
            jobs.finish([id]).await;
            assert_eq!(group.try_join_next().unwrap().unwrap(), id);
        }
    });
}
