//! A job for each item of a stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, Stream};
use pin_project_lite::pin_project;

use super::error::{JobError, TryError};
use super::feed::{Feed, Mode};
use crate::Pool;
use crate::job::{Job, OkOutput};

impl Pool {
    /// Runs `job(item)` for each item in parallel, and yields the results in the order of the items.
    ///
    /// ```
    /// use futures::{StreamExt, TryStreamExt, stream};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), formic::JobError> {
    /// let pool = formic::Pool::new(4);
    /// let doubled = pool.map(stream::iter(1..=3), |n| async move { n * 2 });
    /// assert_eq!(doubled.try_collect::<Vec<_>>().await?, [2, 4, 6]);
    /// # Ok(()) }
    /// ```
    ///
    /// The stream pulls items up to its [look-ahead](Map::lookahead). An item that has been pulled is
    /// accepted at once, and queued if there is no slot: it runs while the consumer is busy, whatever
    /// `queue`, `nonblocking`, `max_waiting`, `max_wait` and `codel` say. However many items it has
    /// pulled, the stream has one place in the pool's line, like a loop around
    /// [`submit`](Self::submit). It holds no slot itself.
    ///
    /// # Errors
    ///
    /// A job that panics or is aborted yields its [`JobError`], and the stream goes on. If an item
    /// is refused, as when the pool is closed, the stream yields the results of the jobs under way,
    /// then one [refusal](JobError::refusal), and ends.
    ///
    /// A job that consumes a stream of its own pool [waits for that pool](Self#nesting). If no slot
    /// can come free, one such stream drops the items that are stuck and is refused with
    /// `WouldDeadlock`. Consume it inside [`without_slot`](crate::without_slot) to avoid that.
    ///
    /// # Cancel safety
    ///
    /// Waiting for the next result is cancel safe. Dropping the stream aborts its jobs.
    #[doc(alias = "buffered")]
    #[track_caller]
    pub fn map<S, F, Fut>(&self, items: S, job: F) -> Map<S, F, Fut::Output>
    where
        S: Stream,
        F: FnMut(S::Item) -> Fut,
        Fut: Future<Output: Send> + Send + 'static,
    {
        Map::new(self, items, job, Mode::Ordered)
    }

    /// Like [`map`](Self::map), but yields each result as soon as its job ends.
    ///
    /// # Cancel safety
    ///
    /// Waiting for the next result is cancel safe. Dropping the stream aborts its jobs.
    #[doc(alias = "buffer_unordered")]
    #[track_caller]
    pub fn map_unordered<S, F, Fut>(&self, items: S, job: F) -> Map<S, F, Fut::Output>
    where
        S: Stream,
        F: FnMut(S::Item) -> Fut,
        Fut: Future<Output: Send> + Send + 'static,
    {
        Map::new(self, items, job, Mode::Unordered)
    }

    /// Like [`map`](Self::map), for a function that runs on tokio's blocking threads.
    ///
    /// ```
    /// use futures::{TryStreamExt, stream};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), formic::JobError> {
    /// let pool = formic::Pool::new(4);
    /// let sums = pool.map_blocking(stream::iter([10_u64, 100]), |n| (1..=n).sum::<u64>());
    /// assert_eq!(sums.try_collect::<Vec<_>>().await?, [55, 5050]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Waiting for the next result is cancel safe. Dropping the stream aborts the calls that have not
    /// started. One that has keeps its slot until it returns.
    #[track_caller]
    pub fn map_blocking<S, F, T>(&self, items: S, work: F) -> Map<S, Arc<F>, T>
    where
        S: Stream<Item: Send + 'static>,
        F: Fn(S::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        let make_job = |work: &mut Arc<F>, item, pool: &Self| {
            let work = work.clone();
            pool.blocking_job(move || work(item))
        };
        Map { feed: Feed::new(self, items, Mode::Ordered), function: Arc::new(work), make_job }
    }

    /// Runs `job(item)` for each item in parallel, as [`map`](Self::map) does with its default
    /// look-ahead, until one fails.
    ///
    /// # Errors
    ///
    /// The first failure. No item starts after it. The other jobs are aborted, and it is returned
    /// once they are gone.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts its jobs.
    #[doc(alias("try_for_each_concurrent", "errgroup"))]
    #[track_caller]
    pub fn try_for_each<I, F, Fut, E>(
        &self,
        items: I,
        mut job: F,
    ) -> impl Future<Output = Result<(), TryError<E>>>
    where
        I: IntoIterator,
        F: FnMut(I::Item) -> Fut,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Send + 'static,
    {
        let feed = Feed::new(self, stream::iter(items), Mode::UntilFailure);
        first_failure(feed, move |item, pool: &Self| pool.scheduler().job::<_, OkOutput>(job(item)))
    }
}

async fn first_failure<S: Stream, E>(
    feed: Feed<S, Result<(), E>>,
    mut make_job: impl FnMut(S::Item, &Pool) -> Job,
) -> Result<(), TryError<E>> {
    let mut feed = pin!(feed);
    // It stays unclaimed, so that a panic reaches `on_panic` if this future is dropped.
    let mut failure = None;
    while let Some(next) = poll_fn(|cx| feed.as_mut().poll_next(cx, &mut make_job)).await {
        if failure.is_none() && !next.as_ref().is_ok_and(|next| matches!(next.result, Ok(Ok(())))) {
            failure = Some(next);
        }
    }
    let Some(failure) = failure else { return Ok(()) };
    failure.and_then(|failure| failure.claim()).map_err(TryError::Job)?.map_err(TryError::Failed)
}

pin_project! {
    /// The stream of [`Pool::map`], [`Pool::map_unordered`] and [`Pool::map_blocking`], whose jobs
    /// give a `T`.
    #[must_use = "streams do nothing unless polled"]
    pub struct Map<S: Stream, F, T> {
        #[pin]
        feed: Feed<S, T>,
        function: F,
        // A pointer, to keep the bounds on `F` off the `Stream` impl. With them there and boxed
        // futures as jobs, the compiler could not prove that a future holding this is `Send`.
        make_job: fn(&mut F, S::Item, &Pool) -> Job,
    }
}

impl<S: Stream, F, T> Map<S, F, T> {
    #[track_caller]
    fn new<Fut>(pool: &Pool, items: S, function: F, mode: Mode) -> Self
    where
        F: FnMut(S::Item) -> Fut,
        Fut: Future<Output = T> + Send + 'static,
        T: Send + 'static,
    {
        let make_job = |function: &mut F, item, pool: &Pool| pool.job(function(item));
        Self { feed: Feed::new(pool, items, mode), function, make_job }
    }

    /// At most this many items are pulled and not yet yielded. The default is four times the
    /// capacity, or 4,096 on an unbounded pool.
    ///
    /// In an ordered stream, one slow job holds back the results behind it, and the slots stay busy
    /// only while the look-ahead lasts. So make it about as many items as end during the slowest job.
    ///
    /// # Panics
    ///
    /// If `items` is 0.
    #[track_caller]
    pub fn lookahead(mut self, items: usize) -> Self {
        self.feed.set_lookahead(items);
        self
    }
}

impl<S: Stream, F, T> Stream for Map<S, F, T> {
    type Item = Result<T, JobError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        let next = this.feed.poll_next(cx, |item, pool| (this.make_job)(this.function, item, pool));
        next.map(|next| next.map(|finished| finished?.claim()))
    }
}

impl<S: Stream, F, T> fmt::Debug for Map<S, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.feed.describe(f)
    }
}
