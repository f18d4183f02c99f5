//! One job and its result.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use super::error::JobError;
use super::finished::Finished;
use super::receiver::Receiver;
use crate::job::Job;
use crate::pool::Submit;
use crate::{Permit, Pool, SubmitError};

impl Pool {
    /// Like [`submit`](Self::submit), with a handle to await the job's result or abort it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = formic::Pool::new(4);
    /// let handle = pool.spawn(async { 6 * 7 }).await?;
    /// assert_eq!(handle.await?, 42);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it returns, the job never runs.
    #[inline]
    #[track_caller]
    pub fn spawn<F>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<JobHandle<F::Output>, SubmitError>> + use<'_, F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.spawn_job(self.job(job))
    }

    /// Like [`spawn`](Self::spawn), but never waits.
    ///
    /// # Errors
    ///
    /// As [`try_submit`](Self::try_submit).
    #[track_caller]
    pub fn try_spawn<F>(&self, job: F) -> Result<JobHandle<F::Output>, SubmitError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.refuse_job_on_fast_path()?;
        let mut receiver = Receiver::new(self.scheduler());
        Submit::new(self, self.job(job)).now(receiver.attach(0))?;
        Ok(JobHandle { receiver })
    }

    /// Like [`spawn`](Self::spawn), for a closure that runs on tokio's blocking threads.
    ///
    /// Once the closure has started it can't be aborted: it holds its slot until it returns, and
    /// the handle gives its result.
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it returns, the closure never runs.
    #[track_caller]
    pub fn spawn_blocking<F, T>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<JobHandle<T>, SubmitError>> + use<'_, F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_job(self.blocking_job(work))
    }

    /// The output of `job` must be a `T`.
    #[inline]
    #[track_caller]
    fn spawn_job<T: 'static>(
        &self,
        job: Job,
    ) -> impl Future<Output = Result<JobHandle<T>, SubmitError>> + use<'_, T> {
        let (mut submit, mut receiver) =
            (Submit::new(self, job), Some(Receiver::new(self.scheduler())));
        poll_fn(move |cx| {
            ready!(submit.poll(cx, receiver.as_mut().expect("polled after completion").attach(0)))?;
            Poll::Ready(Ok(JobHandle { receiver: receiver.take().expect("it was there above") }))
        })
    }
}

impl Permit {
    /// Like [`submit`](Self::submit), with a handle to await the job's result or abort it.
    ///
    /// # Errors
    ///
    /// As `submit`.
    #[track_caller]
    pub fn spawn<F>(self, job: F) -> Result<JobHandle<F::Output>, SubmitError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut receiver = Receiver::new(self.scheduler());
        self.start(job, receiver.attach(0))?;
        Ok(JobHandle { receiver })
    }
}

/// A future of a job's result. By the time it resolves, the job's slot is free.
///
/// It resolves whatever becomes of the job: a result, a panic, an abort or a runtime that shuts
/// down. Dropping it detaches the job, whose panic then goes to [`on_panic`](crate::Builder::on_panic).
///
/// A job that nothing waits for may be cut short when `main` returns, so leaving out the second
/// `await` is a warning:
///
/// ```compile_fail
/// # #![deny(unused_must_use)]
/// # async fn run(pool: formic::Pool) -> Result<(), formic::SubmitError> {
/// pool.spawn(async { 6 * 7 }).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Awaiting `&mut handle` is cancel safe: the result stays until it is returned.
#[must_use = "the job runs on, but nothing waits for it: await the handle, or use `submit`"]
pub struct JobHandle<T> {
    receiver: Receiver<T>,
}

impl<T> JobHandle<T> {
    /// Aborts the job. A queued one leaves the queue at once, and a running one ends at its next
    /// await. Either is dropped on its own runtime, never inside this call. A job that ends first
    /// still gives its result.
    pub fn abort(&self) {
        self.receiver.abort();
    }

    /// Whether the job has ended, in any way.
    pub fn is_finished(&self) -> bool {
        self.receiver.is_finished()
    }
}

impl<T> Future for JobHandle<T> {
    type Output = Result<T, JobError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let budget = ready!(coop::poll_proceed(cx));
        let Finished { result, .. } = ready!(Pin::new(&mut self.receiver).poll(cx));
        budget.made_progress();
        Poll::Ready(result.map_err(|failure| JobError::received(failure, None)))
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
