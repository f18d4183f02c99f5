//! One job and its result.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop;

use super::JobError;
use crate::base::shim::{AtomicBool, Mutex};
use crate::job::{Failure, Job, Kind, Origin, Report};
use crate::pool::{QueuedJob, Submit};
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
    pub fn spawn<F>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<JobHandle<F::Output>, SubmitError>> + use<'_, F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (job, handle) = JobHandle::pair(job, self.origin());
        self.spawn_job(job, handle)
    }

    /// Like [`spawn`](Self::spawn), but never waits.
    ///
    /// # Errors
    ///
    /// As [`try_submit`](Self::try_submit).
    pub fn try_spawn<F>(&self, job: F) -> Result<JobHandle<F::Output>, SubmitError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.refuse_job_at_gate()?;
        let (job, mut handle) = JobHandle::pair(job, self.origin());
        handle.queued = Submit::new(self, job).now()?.queued();
        Ok(handle)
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
    pub fn spawn_blocking<F, T>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<JobHandle<T>, SubmitError>> + use<'_, F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (mut job, handle) = JobHandle::pair(async move { work() }, self.origin());
        job.label_mut().kind = Kind::Blocking;
        self.spawn_job(job, handle)
    }

    #[inline]
    fn spawn_job<T>(
        &self,
        job: Job,
        handle: JobHandle<T>,
    ) -> impl Future<Output = Result<JobHandle<T>, SubmitError>> + use<'_, T> {
        let (mut submit, mut handle) = (Submit::new(self, job), Some(handle));
        poll_fn(move |cx| {
            let queued = ready!(submit.poll(cx))?.queued();
            Poll::Ready(Ok(JobHandle { queued, ..handle.take().expect("polled after completion") }))
        })
    }
}

impl Permit {
    /// Like [`submit`](Self::submit), with a handle to await the job's result or abort it.
    ///
    /// # Errors
    ///
    /// [`NoRuntime`](SubmitError::NoRuntime), in which case the slot is freed.
    pub fn spawn<F>(self, job: F) -> Result<JobHandle<F::Output>, SubmitError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (job, handle) = JobHandle::pair(job, self.origin());
        self.start(job).map(|()| handle)
    }
}

/// A future of a job's result. By the time it resolves, the job's slot is free.
///
/// It resolves whatever becomes of the job: a result, a panic, an abort or a runtime that shuts
/// down. Dropping it detaches the job, whose panic then goes to [`on_panic`](crate::Builder::on_panic).
///
/// # Cancel safety
///
/// Awaiting `&mut handle` is cancel safe: the result stays until it is returned.
pub struct JobHandle<T> {
    shared: Arc<Shared<T>>,
    queued: Option<QueuedJob>,
}

struct Shared<T> {
    aborted: AtomicBool,
    finished: AtomicBool,
    state: Mutex<State<T>>,
}

struct State<T> {
    result: Option<Result<T, Failure>>,
    receiver: Option<Waker>,
    /// Only while the job is suspended, so that an abort never disturbs the worker's next job.
    worker: Option<Waker>,
}

impl<T> JobHandle<T> {
    #[inline]
    fn pair<F>(future: F, origin: Origin<'_>) -> (Job, Self)
    where
        F: Future<Output = T> + Send + 'static,
        T: Send + 'static,
    {
        let shared = Arc::new(Shared {
            aborted: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            state: Mutex::new(State { result: None, receiver: None, worker: None }),
        });
        (Job::new(future, Reply(shared.clone()), origin), Self { shared, queued: None })
    }

    /// Drops the job: at once if it is queued, and otherwise at its next await. A job that ends
    /// first still gives its result.
    pub fn abort(&self) {
        self.shared.aborted.store(true, Release);
        let worker = self.shared.state.lock().worker.take();
        worker.into_iter().for_each(Waker::wake);
        self.queued.iter().for_each(QueuedJob::withdraw);
    }

    /// Whether the job has ended, in any way.
    pub fn is_finished(&self) -> bool {
        self.shared.finished.load(Acquire)
    }
}

impl<T> Future for JobHandle<T> {
    type Output = Result<T, JobError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let budget = ready!(coop::poll_proceed(cx));
        let mut waker = (!self.is_finished()).then(|| cx.waker().clone());
        let mut state = self.shared.state.lock();
        let Some(result) = state.result.take() else {
            assert!(waker.is_some(), "`JobHandle` polled after completion");
            std::mem::swap(&mut state.receiver, &mut waker);
            return Poll::Pending;
        };
        drop(state);
        budget.made_progress();
        Poll::Ready(result.map_err(|failure| JobError::received(failure, None)))
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}

/// The job's end of a [`JobHandle`].
struct Reply<T>(Arc<Shared<T>>);

impl<T: Send + 'static> Report<T> for Reply<T> {
    #[inline]
    fn is_aborted(&self) -> bool {
        self.0.aborted.load(Acquire)
    }

    fn suspended(&mut self, worker: &Waker) {
        self.0.state.lock().worker.get_or_insert_with(|| worker.clone());
        if self.is_aborted() {
            worker.wake_by_ref();
        }
    }

    #[inline]
    fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    #[inline]
    fn deliver(&mut self, result: Result<T, Failure>) -> Option<Waker> {
        let mut state = self.0.state.lock();
        (state.result, state.worker) = (Some(result), None);
        self.0.finished.store(true, Release);
        state.receiver.take()
    }
}
