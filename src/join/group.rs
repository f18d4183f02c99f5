//! A set of jobs to await together.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use tokio::task::coop;

use super::error::JobError;
use super::finished::Finished;
use super::inbox::Inbox;
use super::receiver::Receiver;
use crate::pool::Submit;
use crate::scheduler::Interest;
use crate::{Pool, SubmitError};

impl Pool {
    /// An empty [`Group`] whose jobs run in this pool.
    #[doc(alias("JoinSet", "WaitGroup"))]
    pub fn group<T>(&self) -> Group<T> {
        Group { pool: self.clone(), jobs: Jobs { own: None, others: None, accepted: 0 } }
    }
}

/// A set of jobs and their results: tokio's `JoinSet`, within a pool's limit.
///
/// It is a `Stream` of the results, in the order in which the jobs end. Dropping it aborts its jobs.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut squares = formic::Pool::new(4).group();
/// for n in 1..=10 {
///     squares.spawn(async move { n * n }).await?;
/// }
/// let mut sum = 0;
/// while let Some(square) = squares.join_next().await {
///     sum += square?;
/// }
/// assert_eq!(sum, 385);
/// # Ok(()) }
/// ```
#[must_use = "dropping a group aborts its jobs"]
pub struct Group<T> {
    pool: Pool,
    jobs: Jobs<T>,
}

struct Jobs<T> {
    /// For the jobs whose pool has the same root as the group's. Made for the first of them.
    own: Option<Inbox<T>>,
    /// One for each job of an unrelated pool, which has another lock and so can't use the inbox.
    others: Option<FuturesUnordered<Receiver<T>>>,
    /// The number of jobs so far, which is the position of the next.
    accepted: usize,
}

impl<T: Send + 'static> Group<T> {
    /// Adds a job to the group, waiting as [`Pool::submit`] does.
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`]. A refused job takes no position in the group.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it returns, the job never runs.
    #[inline]
    #[track_caller]
    pub fn spawn<F>(
        &mut self,
        job: F,
    ) -> impl Future<Output = Result<(), SubmitError>> + use<'_, F, T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        self.jobs.spawn(job, &self.pool, true)
    }

    /// Like [`spawn`](Self::spawn), but never waits.
    ///
    /// # Errors
    ///
    /// As [`Pool::try_submit`].
    #[track_caller]
    pub fn try_spawn<F>(&mut self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = T> + Send + 'static,
    {
        self.pool.refuse_job_on_fast_path()?;
        let Jobs { own, accepted, .. } = &mut self.jobs;
        let inbox = own.get_or_insert_with(|| Inbox::new(self.pool.scheduler(), false));
        Submit::new(&self.pool, self.pool.job(job)).now(inbox.attach(*accepted))?;
        inbox.unpack();
        *accepted += 1;
        Ok(())
    }

    /// Like [`spawn`](Self::spawn), but the job runs in `pool`: a subpool, a key, or any other.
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
    pub fn spawn_on<'a, F>(
        &'a mut self,
        job: F,
        pool: &'a Pool,
    ) -> impl Future<Output = Result<(), SubmitError>> + use<'a, F, T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        self.jobs.spawn(job, pool, Arc::ptr_eq(pool.scheduler(), self.pool.scheduler()))
    }
}

impl<T> Jobs<T> {
    #[inline]
    #[track_caller]
    fn spawn<'a, F>(
        &'a mut self,
        job: F,
        pool: &'a Pool,
        is_own: bool,
    ) -> impl Future<Output = Result<(), SubmitError>> + use<'a, F, T>
    where
        F: Future<Output = T> + Send + 'static,
        T: Send + 'static,
    {
        let mut submit = Submit::new(pool, pool.job(job));
        poll_fn(move |cx| {
            if is_own {
                let inbox = self.own.get_or_insert_with(|| Inbox::new(pool.scheduler(), false));
                ready!(submit.poll(cx, inbox.attach(self.accepted)))?;
                inbox.unpack();
            } else {
                let mut receiver = Receiver::new(pool.scheduler());
                ready!(submit.poll(cx, receiver.attach(self.accepted)))?;
                self.others.get_or_insert_default().push(receiver);
            }
            self.accepted += 1;
            Poll::Ready(Ok(()))
        })
    }

    /// A result that has come. If there is none, `waker` is woken when there is.
    #[inline]
    fn take(&mut self, waker: Option<&Waker>) -> Option<Finished<T>> {
        let mut cx = Context::from_waker(waker.unwrap_or(Waker::noop()));
        if let Some(Poll::Ready(Some(other))) =
            self.others.as_mut().map(|all| all.poll_next_unpin(&mut cx))
        {
            return Some(other);
        }
        let inbox = self.own.as_mut()?;
        if inbox.results.is_empty() && inbox.unfinished() > 0 {
            match waker {
                Some(waker) => _ = inbox.fetch(Some((waker, Interest::Count(1))), |_, _, _| {}),
                None => inbox.try_fetch(),
            }
        }
        inbox.results.pop_front()
    }

    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Finished<T>>> {
        let budget = ready!(coop::poll_proceed(cx));
        let finished = self.take(Some(cx.waker()));
        if finished.is_none() && self.len() > 0 {
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(finished)
    }

    async fn next(&mut self) -> Option<Finished<T>> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    fn len(&self) -> usize {
        let own = self.own.as_ref().map_or(0, |inbox| inbox.unfinished() + inbox.results.len());
        own + self.others.as_ref().map_or(0, FuturesUnordered::len)
    }
}

impl<T> Drop for Jobs<T> {
    /// The inbox aborts its jobs itself.
    fn drop(&mut self) {
        self.others.iter().flatten().for_each(Receiver::abort);
    }
}

impl<T> Group<T> {
    /// Waits for the next job to end. Returns `None` if the group is empty.
    ///
    /// # Cancel safety
    ///
    /// No result is lost if the future is dropped.
    pub async fn join_next(&mut self) -> Option<Result<T, JobError>> {
        self.jobs.next().await.map(Finished::claim)
    }

    /// The result of a job that has already ended, if there is one.
    pub fn try_join_next(&mut self) -> Option<Result<T, JobError>> {
        self.jobs.take(None).map(Finished::claim)
    }

    /// Polls for the next job to end, as [`join_next`](Self::join_next) waits for it.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JobError>>> {
        self.jobs.poll_next(cx).map(|finished| finished.map(Finished::claim))
    }

    /// Waits for all the jobs, and returns their results in the order they were spawned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the group, which aborts its jobs.
    pub async fn join_all(mut self) -> Vec<Result<T, JobError>> {
        let mut all = Vec::with_capacity(self.len());
        while let Some(finished) = self.jobs.next().await {
            all.push(finished);
        }
        all.sort_unstable_by_key(|finished| finished.index);
        all.into_iter().map(Finished::claim).collect()
    }

    /// The number of jobs whose result has not been taken.
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Whether every result has been taken.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Aborts the jobs spawned so far. They stay in the group until their results are taken.
    pub fn abort_all(&mut self) {
        self.jobs.own.iter().for_each(Inbox::abort);
        self.jobs.others.iter().flatten().for_each(Receiver::abort);
    }

    /// Aborts the jobs, and waits until they are gone. Their results are dropped, and their panics
    /// go to [`on_panic`](crate::Builder::on_panic).
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the jobs stay aborted.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.jobs.next().await.is_some() {}
    }
}

impl<T> Stream for Group<T> {
    type Item = Result<T, JobError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_join_next(cx)
    }
}

/// A result is never pinned.
impl<T> Unpin for Group<T> {}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("pool", &self.pool).field("len", &self.len()).finish()
    }
}
