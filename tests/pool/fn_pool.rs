//! One function, invoked with many arguments.

use formic::SubmitError::{self, Closed, Overload, Timeout};
use formic::{InvokeError, Pool};

use crate::support::*;

#[test]
fn clones_invoke_the_function_under_the_pools_limit() {
    paused(async {
        let (pool, jobs) = (Pool::new(2), Jobs::default());
        let maker = jobs.clone();
        let function = pool.with_fn(move |id| maker.held(id));
        function.invoke(5).await.unwrap();
        function.clone().try_invoke(6).unwrap();
        settle().await;
        assert_eq!(jobs.running(), [5, 6]);
        assert_counts!(pool, running: 2, accepted: 2);
        assert_counts!(function.pool(), running: 2, accepted: 2);
    });
}

#[test]
fn a_refusal_gives_the_argument_back_and_never_calls_the_function() {
    fn parts(refused: Result<(), InvokeError<usize>>) -> (SubmitError, usize) {
        let error = refused.unwrap_err();
        (error.reason(), error.into_inner())
    }
    paused(async {
        let pool = Pool::builder(1).max_wait(SECOND).build().unwrap();
        let jobs = Jobs::default();
        let maker = jobs.clone();
        let function = pool.with_fn(move |id| maker.quick(id));
        let _slot = pool.try_reserve().unwrap();
        assert_eq!(parts(function.try_invoke(1)), (Overload, 1));
        assert_eq!(parts(function.invoke(2).await), (Timeout, 2));

        let waiting = suspended(function.invoke(3));
        pool.release();
        assert_eq!(parts(waiting.await), (Closed, 3));
        assert_eq!(parts(function.try_invoke(4)), (Closed, 4));
        assert_eq!(jobs.fates(), []);
        assert_counts!(pool, running: 1, accepted: 1, rejected: 4);
    });
}

#[test]
fn no_runtime_gives_the_argument_back_too() {
    guarded(|| {
        let never_had_one = Pool::new(1);
        let lost_its_own = paused_runtime().block_on(async { Pool::new(1) });
        for pool in [never_had_one, lost_its_own] {
            let error = pool.with_fn(|_| async {}).try_invoke(7).unwrap_err();
            assert_eq!(error.reason(), SubmitError::NoRuntime);
            assert_eq!(error.into_inner(), 7);
            assert_counts!(pool, rejected: 1);
        }
    });
}

#[test]
fn the_error_reads_as_its_reason_whatever_the_argument() {
    struct NotDebug;
    paused(async {
        let function = Pool::new(1).with_fn(|NotDebug| async {});
        function.pool().release();
        let error = function.try_invoke(NotDebug).unwrap_err();
        assert_eq!(error.to_string(), Closed.to_string());
        assert!(format!("{error:?}").contains("Closed"));
        assert_eq!(SubmitError::from(error), Closed);
    });
}

#[test]
fn a_panic_before_the_function_returns_its_future_is_the_jobs_panic() {
    paused(async {
        let pool = Pool::new(1);
        let function = pool.with_fn(|()| -> Job { panic!("boom") });
        function.invoke(()).await.unwrap();
        pool.wait_idle().await;
        assert_counts!(pool, accepted: 1, panicked: 1);
    });
}
