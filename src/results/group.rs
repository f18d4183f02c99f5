//! A set of jobs to await together.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use super::JobError;
use super::mailbox::{Letter, Mailbox};
use crate::pool::Submit;
use crate::{Pool, SubmitError};

impl Pool {
    /// An empty [`Group`] whose jobs run in this pool.
    #[doc(alias("JoinSet", "WaitGroup"))]
    pub fn group<T>(&self) -> Group<T> {
        Group { pool: self.clone(), mailbox: Mailbox::new() }
    }
}

/// A set of jobs and their results: tokio's `JoinSet`, within a pool's limit.
///
/// Dropping a group aborts its jobs.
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
    mailbox: Mailbox<T>,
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
    pub fn spawn<F>(
        &mut self,
        job: F,
    ) -> impl Future<Output = Result<(), SubmitError>> + use<'_, F, T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        spawn_into(&mut self.mailbox, job, &self.pool)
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
    pub fn spawn_on<'a, F>(
        &'a mut self,
        job: F,
        pool: &'a Pool,
    ) -> impl Future<Output = Result<(), SubmitError>> + use<'a, F, T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        spawn_into(&mut self.mailbox, job, pool)
    }
}

#[inline]
fn spawn_into<'a, F, T>(
    mailbox: &'a mut Mailbox<T>,
    job: F,
    pool: &'a Pool,
) -> impl Future<Output = Result<(), SubmitError>> + use<'a, F, T>
where
    F: Future<Output = T> + Send + 'static,
    T: Send + 'static,
{
    let mut submit = Submit::new(pool, mailbox.job(job, pool.origin()));
    poll_fn(move |cx| submit.poll(cx).map_ok(|accepted| mailbox.accepted(accepted.queued())))
}

impl<T> Group<T> {
    /// Waits for the next job to end. Returns `None` if the group is empty.
    ///
    /// # Cancel safety
    ///
    /// No result is lost if the future is dropped.
    pub async fn join_next(&mut self) -> Option<Result<T, JobError>> {
        self.mailbox.next().await.map(Letter::open)
    }

    /// The result of a job that has already ended, if there is one.
    pub fn try_join_next(&mut self) -> Option<Result<T, JobError>> {
        self.mailbox.take(None).map(Letter::open)
    }

    /// Polls for the next job to end, as [`join_next`](Self::join_next) waits for it.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JobError>>> {
        self.mailbox.poll_next(cx).map(|letter| letter.map(Letter::open))
    }

    /// Waits for all the jobs, and returns their results in the order they were spawned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the group, which aborts its jobs.
    pub async fn join_all(mut self) -> Vec<Result<T, JobError>> {
        let mut letters = Vec::with_capacity(self.len());
        while let Some(letter) = self.mailbox.next().await {
            letters.push(letter);
        }
        letters.sort_unstable_by_key(|letter| letter.index);
        letters.into_iter().map(Letter::open).collect()
    }

    /// The number of jobs whose result has not been taken.
    pub fn len(&self) -> usize {
        self.mailbox.len()
    }

    /// Whether every result has been taken.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Aborts the jobs spawned so far. They stay in the group until their results are taken.
    pub fn abort_all(&mut self) {
        self.mailbox.abort_all();
    }

    /// Aborts the jobs, and waits until they are gone. Their results are dropped, and their panics
    /// go to [`on_panic`](crate::Builder::on_panic).
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the jobs stay aborted.
    pub async fn shutdown(&mut self) {
        self.mailbox.shutdown().await;
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("pool", &self.pool).field("len", &self.len()).finish()
    }
}
