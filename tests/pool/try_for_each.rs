//! `try_for_each`, and how it stops.

use formic::{JobError, Pool, SubmitError, TryError};
use futures::FutureExt;
use tokio::time::sleep;

use crate::support::{Fate::*, *};

type Outcome = Result<(), TryError<usize>>;

/// Runs held jobs for an endless input. The job numbered `failing` fails when it is finished.
async fn endless(pool: &Pool, jobs: &Jobs, failing: usize) -> Caller<(Outcome, Vec<Fate>)> {
    let (pool, jobs) = (pool.clone(), jobs.clone());
    Caller::start(async move {
        let maker = jobs.clone();
        let each = move |id| {
            let job = maker.held(id);
            async move {
                job.await;
                if id == failing { Err(id) } else { Ok(()) }
            }
        };
        (pool.try_for_each(0.., each).await, jobs.fates())
    })
    .await
}

#[track_caller]
fn job_error(outcome: Outcome) -> JobError {
    match outcome {
        Err(TryError::Job(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_item_runs_at_full_capacity_whatever_the_bounds_on_waiting_say() {
    paused_each([0, 1, 12], async |count| {
        let builder = Pool::builder(4).nonblocking(true).max_wait(MILLISECOND);
        let (pool, gauge) = (builder.build().unwrap(), Gauge::default());
        for _ in 0..4 {
            pool.try_submit(sleep(SECOND)).unwrap();
        }
        let each = |_| {
            gauge.around(async {
                sleep(SECOND).await;
                Ok::<(), usize>(())
            })
        };
        pool.try_for_each(0..count, each).await.unwrap();
        assert_eq!((gauge.entries(), gauge.peak()), (count, count.min(4)));
        assert_eq!(pool.running(), if count == 0 { 4 } else { 0 });
    });
}

#[test]
fn the_first_failure_stops_the_input_and_returns_once_the_rest_are_gone() {
    paused(async {
        let (pool, jobs) = (Pool::new(3), Jobs::default());
        let caller = endless(&pool, &jobs, 2).await;
        jobs.finish([1]).await;
        jobs.finish([2]).await;
        let (outcome, fates_on_return) = caller.answer().await;
        assert!(matches!(outcome, Err(TryError::Failed(2))), "{outcome:?}");
        assert_eq!(fates_on_return[..4], [Interrupted, Finished, Finished, Interrupted]);
        assert_eq!(fates_on_return[4..], [Discarded; 8]);
        assert_counts!(pool, accepted: 12, completed: 2, cancelled: 10);
    });
}

#[test]
fn a_panic_is_a_failure_with_its_position() {
    paused(async {
        let each = |item| async move { if item == 5 { boom().await } else { Ok(()) } };
        let error = job_error(Pool::new(1).try_for_each(2.., each).await);
        assert_eq!((error.is_panic(), error.index()), (true, Some(3)));
    });
}

#[test]
fn abort_all_is_a_failure() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let caller = endless(&pool, &jobs, usize::MAX).await;
        pool.abort_all();
        assert!(job_error(caller.answer().await.0).is_cancelled());
        assert_counts!(pool, accepted: 8, cancelled: 8);
    });
}

#[test]
fn on_release_the_pulled_items_finish_and_the_refusal_is_the_failure() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let caller = endless(&pool, &jobs, usize::MAX).await;
        pool.release();
        jobs.finish(0..8).await;
        let error = job_error(caller.answer().await.0);
        assert_eq!(error.refusal(), Some(SubmitError::Closed));
        assert_counts!(pool, accepted: 8, completed: 8, rejected: 1);
    });
}

#[test]
fn dropping_the_call_aborts_its_jobs() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        endless(&pool, &jobs, usize::MAX).await.cancel().await;
        assert_eq!(jobs.fates(), [[Interrupted; 2].as_slice(), &[Discarded; 6]].concat());
        assert_counts!(pool, accepted: 8, cancelled: 8);
    });
}

#[test]
fn the_error_tells_what_failed() {
    paused(async {
        let pool = Pool::new(1);
        let fail = |()| async { Err(std::io::Error::other("disk full")) };
        for (closed, cause) in [(false, "disk full"), (true, "closed")] {
            if closed {
                pool.release();
            }
            let error = anyhow::Error::new(pool.try_for_each([()], fail).await.unwrap_err());
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    });
}

#[test]
fn no_item_starts_once_one_has_failed_though_the_caller_has_not_heard() {
    paused(async {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        let others = [(); 3].map(|()| pool.try_reserve().unwrap());
        let each = |id| jobs.held(id).map(move |()| Err(id));
        let call = suspended(pool.try_for_each(0.., each));
        jobs.finish([0]).await;
        drop(others);
        settle().await;
        assert!(matches!(call.await, Err(TryError::Failed(0))));
        assert_eq!(jobs.started(), [0]);
    });
}

#[test]
fn an_item_that_is_pulled_as_another_fails_does_not_start() {
    threaded(async {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        let items = (0..2).inspect(|&id| while id == 1 && pool.stats().completed == 0 {});
        let outcome = pool.try_for_each(items, |id| jobs.quick(id).map(move |()| Err(id))).await;
        assert!(matches!(outcome, Err(TryError::Failed(0))));
        assert_eq!(jobs.fates(), [Finished, Discarded]);
    });
}

#[test]
fn it_can_be_awaited_in_a_recursive_job_without_its_slot() {
    fn visit(pool: Pool, depth: u32) -> Job<Result<(), String>> {
        Box::pin(async move {
            let children = pool.try_for_each(0..depth, |_| visit(pool.clone(), depth - 1));
            formic::without_slot(children).await.map_err(|error| error.to_string())
        })
    }
    paused(async {
        let pool = Pool::new(1);
        assert_eq!(visit(pool.clone(), 4).await, Ok(()));
        assert_counts!(pool, accepted: 64, completed: 64);
    });
}

#[test]
fn items_that_wait_without_their_slots_leave_the_slots_to_later_items() {
    paused_each([0..11, 5..16, 0..15], async |slow| {
        let (pool, jobs) = (Pool::new(4), Jobs::default());
        let item = |id| match slow.contains(&id) {
            true => formic::without_slot(sleep(MINUTE)).boxed(),
            false => jobs.quick(id),
        };
        let all = pool.try_for_each(0..200, |id| item(id).map(Ok::<_, ()>));
        assert!(tokio::time::timeout(SECOND, std::pin::pin!(all)).await.is_err());
        assert_eq!(pool.stats().completed, 200 - slow.len() as u64);
    });
}
