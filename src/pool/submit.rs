//! Giving jobs to the pool.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};

use tokio::task::coop;
use tokio::time::Instant;

use super::handle::Pool;
use super::waiter::{WaitLimit, Waiter, expect_ready};
use crate::SubmitError;
use crate::effect::Effects;
use crate::job::{AnyOutput, FreeList, Header, Job};
use crate::scheduler::State;

impl Pool {
    /// Runs `job` on a worker, first waiting for a slot or for room in the
    /// [queue](crate::Builder::queue). Returns once the job is accepted, not when it ends.
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`]. The job is dropped without having run; to keep its data, use
    /// [`reserve`](Self::reserve) or [`with_fn`](Self::with_fn).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it returns, the job never runs and the place in line is
    /// given up.
    #[inline]
    #[track_caller]
    pub fn submit<F>(&self, job: F) -> impl Future<Output = Result<(), SubmitError>> + use<'_, F>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut submit = Submit::new(self, self.job(job));
        poll_fn(move |cx| submit.poll(cx, unawaited))
    }

    /// Like [`submit`](Self::submit), but never waits.
    ///
    /// # Errors
    ///
    /// [`Overload`](SubmitError::Overload) when slots and queue are full,
    /// [`Closed`](SubmitError::Closed) or [`NoRuntime`](SubmitError::NoRuntime).
    #[inline]
    #[track_caller]
    pub fn try_submit<F>(&self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.refuse_job_on_fast_path()?;
        Submit::new(self, self.job(job)).now(unawaited)
    }

    /// Like [`submit`](Self::submit), for plain threads: it blocks the thread while it waits.
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`].
    ///
    /// # Panics
    ///
    /// In an asynchronous context, like tokio's `blocking_send`.
    #[track_caller]
    pub fn blocking_submit<F>(&self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // Only tokio knows whether this thread may block, and it only tells by panicking.
        drop(tokio::sync::Mutex::new(()).blocking_lock());
        Submit::new(self, self.job(job)).block()
    }

    /// `refuse_on_fast_path` for a job, so that it isn't boxed only to be refused. The fast path knows
    /// nothing of queue space.
    #[inline]
    pub(crate) fn refuse_job_on_fast_path(&self) -> Result<(), SubmitError> {
        if self.scheduler().options.has_queue { Ok(()) } else { self.refuse_on_fast_path() }
    }

    #[inline(always)]
    pub(crate) fn job(&self, future: impl Future<Output: Send> + Send + 'static) -> Job {
        self.scheduler().job::<_, AnyOutput>(future)
    }

    pub(crate) fn blocking_job<T>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job
    where
        T: Send + 'static,
    {
        let mut job = self.job(async move { work() });
        job.header_mut().blocking = true;
        job
    }
}

/// Becomes a job if it is accepted. `into_job` runs under the pool's lock, so it must run no
/// foreign code.
pub(crate) trait IntoJob {
    fn into_job(self, free: &FreeList) -> Job;
}

impl IntoJob for Job {
    #[inline]
    fn into_job(self, _: &FreeList) -> Job {
        self
    }
}

/// Runs under the pool's lock as a job is accepted, to say where its result goes.
pub(crate) trait Attach: FnMut(&mut State, &mut Header, &mut Effects) {}

impl<F: FnMut(&mut State, &mut Header, &mut Effects)> Attach for F {}

/// The `Attach` of a job whose result goes nowhere.
#[inline]
pub(super) fn unawaited(_: &mut State, _: &mut Header, _: &mut Effects) {}

/// One submission, from the call until its job is accepted or refused.
pub(crate) struct Submit<'a, J = Job> {
    pool: &'a Pool,
    /// Still here after a refusal.
    pub(super) job: Option<J>,
    waiter: Waiter,
}

/// The `J` is never pinned.
impl<J> Unpin for Submit<'_, J> {}

impl<'a, J: IntoJob> Submit<'a, J> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(pool: &'a Pool, job: J) -> Self {
        Self { pool, job: Some(job), waiter: Waiter::new(Location::caller()) }
    }

    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut attach: impl Attach,
    ) -> Poll<Result<(), SubmitError>> {
        let (pool, job) = (self.pool, &mut self.job);
        let wait_limit = pool.wait_limit(None);
        // The budget comes first, because a poll in which the job is accepted must not be pending.
        let budget = ready!(coop::poll_proceed(cx));
        let attempt = |waiter: &mut _| attempt(pool, waiter, job, wait_limit, &mut attach);
        let answer = ready!(self.waiter.poll(cx, pool, attempt));
        budget.made_progress();
        Poll::Ready(answer)
    }

    /// Submits without waiting.
    #[inline]
    pub(crate) fn now(&mut self, attach: impl Attach) -> Result<(), SubmitError> {
        expect_ready(attempt(self.pool, &mut self.waiter, &mut self.job, WaitLimit::NoWait, attach))
    }

    fn block(&mut self) -> Result<(), SubmitError> {
        thread_local! {
            static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
        }
        let (pool, waiter) = (self.pool, &mut self.waiter);
        // The real clock, because tokio's may be paused.
        let began = std::time::Instant::now();
        loop {
            let wait_limit = pool.wait_limit(None);
            if let Poll::Ready(answer) = attempt(pool, waiter, &mut self.job, wait_limit, unawaited)
            {
                return answer;
            }
            if pool.max_wait.is_some_and(|max_wait| began.elapsed() >= max_wait) {
                return Err(waiter.give_up(pool, SubmitError::Timeout));
            }
            if UNPARK.with(|waker| waiter.is_notified(&mut Context::from_waker(waker))) {
                continue;
            }
            match waiter.recheck_at() {
                Some(recheck_at) => {
                    thread::park_timeout(recheck_at.saturating_duration_since(Instant::now()))
                }
                None => thread::park(),
            }
        }
    }
}

/// Asks once to be admitted, and if so hands the job over under the same lock.
#[inline]
fn attempt(
    pool: &Pool,
    waiter: &mut Waiter,
    job: &mut Option<impl IntoJob>,
    wait_limit: WaitLimit,
    mut attach: impl Attach,
) -> Poll<Result<(), SubmitError>> {
    let scheduler = pool.scheduler();
    let answer = scheduler.with_destination(|destination| {
        waiter.ask(pool, Some(destination), wait_limit, |state, caller, effects| {
            let place = state.place(destination)?;
            let job = job.take().expect("polled after completion");
            let mut job = job.into_job(&scheduler.free_list);
            attach(state, job.header_mut(), effects);
            state.accept(caller, job, place, effects);
            Ok(())
        })
    });
    answer?.map(Ok)
}

impl<J> Drop for Submit<'_, J> {
    #[inline]
    fn drop(&mut self) {
        self.waiter.leave(self.pool);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
