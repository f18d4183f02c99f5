//! A job for each item of a stream, with a bounded number under way.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures_core::Stream;
use pin_project_lite::pin_project;
use tokio::task::coop;

use super::mailbox::{Letter, Mailbox};
use super::{JobError, TryError};
use crate::pool::Submit;
use crate::{Pool, SubmitError};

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
    /// At most as many jobs as the capacity are unfinished, or 4,096 on an unbounded pool, and as
    /// many results again may wait to be taken. An item that has been pulled is accepted at once,
    /// and queued if there is no slot: it runs while the consumer is busy, whatever `queue`,
    /// `nonblocking`, `max_waiting`, `max_wait` and `codel` say. The stream holds no slot itself.
    ///
    /// # Errors
    ///
    /// A job that panics or is aborted yields its [`JobError`], and the stream goes on. If an item
    /// is refused, as when the pool is closed, the stream yields the results of the jobs under way,
    /// then one [refusal](JobError::refusal), and ends. Inside a job of the same pool, an item is
    /// refused with `WouldDeadlock` if, when it is pulled, no slot can come free for it.
    ///
    /// # Cancel safety
    ///
    /// Waiting for the next result is cancel safe. Dropping the stream aborts its jobs.
    #[doc(alias = "buffered")]
    pub fn map<S, F, Fut>(
        &self,
        items: S,
        job: F,
    ) -> impl Stream<Item = Result<Fut::Output, JobError>> + use<S, F, Fut>
    where
        S: Stream,
        F: FnMut(S::Item) -> Fut,
        Fut: Future<Output: Send> + Send + 'static,
    {
        Feed::new(self, items, job, Mode::Ordered(Reorder::default()))
    }

    /// Like [`map`](Self::map), but yields each result as soon as its job ends.
    ///
    /// # Cancel safety
    ///
    /// Waiting for the next result is cancel safe. Dropping the stream aborts its jobs.
    #[doc(alias = "buffer_unordered")]
    pub fn map_unordered<S, F, Fut>(
        &self,
        items: S,
        job: F,
    ) -> impl Stream<Item = Result<Fut::Output, JobError>> + use<S, F, Fut>
    where
        S: Stream,
        F: FnMut(S::Item) -> Fut,
        Fut: Future<Output: Send> + Send + 'static,
    {
        Feed::new(self, items, job, Mode::Unordered)
    }

    /// Runs `job(item)` for each item in parallel, as [`map`](Self::map) does, until one fails.
    ///
    /// # Errors
    ///
    /// The first failure. It stops the input and aborts the other jobs, and is returned once they
    /// are gone.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts its jobs.
    #[doc(alias("try_for_each_concurrent", "errgroup"))]
    pub async fn try_for_each<I, F, Fut, E>(&self, items: I, job: F) -> Result<(), TryError<E>>
    where
        I: IntoIterator,
        F: FnMut(I::Item) -> Fut,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Send + 'static,
    {
        let mut feed = pin!(Feed::new(self, Iter(items.into_iter()), job, Mode::Cautious));
        while let Some(next) = poll_fn(|cx| feed.as_mut().poll_letter(cx)).await {
            let letter = next.map_err(TryError::Job)?;
            if !matches!(letter.result, Ok(Ok(()))) {
                // Still unopened, so that a panic reaches `on_panic` if this future is dropped.
                feed.project().mailbox.shutdown().await;
                return letter.open().map_err(TryError::Job)?.map_err(TryError::Failed);
            }
        }
        Ok(())
    }
}

enum Mode<T> {
    Ordered(Reorder<T>),
    Unordered,
    /// Unordered, and pulls no item while there is a result that might be a failure.
    Cautious,
}

pin_project! {
    struct Feed<S, F, T> {
        // `None` once it has ended, or an item has been refused.
        #[pin]
        items: Option<S>,
        job: F,
        pool: Pool,
        mailbox: Mailbox<T>,
        mode: Mode<T>,
        window: usize,
        refusal: Option<SubmitError>,
    }
}

impl<S, F, Fut> Feed<S, F, Fut::Output>
where
    S: Stream,
    F: FnMut(S::Item) -> Fut,
    Fut: Future<Output: Send> + Send + 'static,
{
    fn new(pool: &Pool, items: S, job: F, mode: Mode<Fut::Output>) -> Self {
        Self {
            items: Some(items),
            job,
            pool: pool.clone(),
            mailbox: Mailbox::new(),
            mode,
            window: 0,
            refusal: None,
        }
    }

    /// Pulls items while the window has room. Returns whether any job was accepted.
    fn fill(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let mut this = self.project();
        let before = this.mailbox.next_index();
        let reordering = if let Mode::Ordered(reorder) = this.mode { reorder.held } else { 0 };
        while this.mailbox.outstanding() < *this.window
            && (this.mailbox.len() + reordering) / 2 < *this.window
        {
            let Some(items) = this.items.as_mut().as_pin_mut() else { break };
            let Poll::Ready(budget) = coop::poll_proceed(cx) else { break };
            let Poll::Ready(item) = items.poll_next(cx) else { break };
            budget.made_progress();
            let accepted = item.map(|item| {
                let job = this.mailbox.job((this.job)(item), this.pool.origin());
                Submit::new(this.pool, job).streamed()
            });
            match accepted.transpose() {
                Ok(Some(accepted)) => this.mailbox.accepted(accepted.queued()),
                ended => {
                    *this.refusal = ended.err();
                    this.items.set(None);
                }
            }
        }
        this.mailbox.next_index() > before
    }

    /// The next result, or at the end the refusal that ended the input.
    fn poll_letter(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Letter<Fut::Output>, JobError>>> {
        loop {
            let this = self.as_mut().project();
            // Once per batch of results is often enough to follow `tune`.
            if !this.mailbox.has_collected()
                && !matches!(this.mode, Mode::Ordered(reorder) if reorder.is_ready())
            {
                *this.window = this.pool.stream_window();
            }
            let letter = match this.mode {
                Mode::Ordered(reorder) => reorder.take(this.mailbox, cx),
                _ => this.mailbox.take(Some(cx.waker())),
            };
            let may_fill = letter.is_none() || !matches!(this.mode, Mode::Cautious);
            let filled = may_fill && self.as_mut().fill(cx);
            if let Some(letter) = letter {
                return Poll::Ready(Some(Ok(letter)));
            }
            // New jobs have to be given a waker, so look again.
            if !filled {
                let this = self.project();
                if this.items.is_some() || this.mailbox.len() > 0 {
                    return Poll::Pending;
                }
                let index = this.mailbox.next_index();
                return Poll::Ready(
                    this.refusal.take().map(|reason| Err(JobError::refused(reason, index))),
                );
            }
        }
    }
}

impl<S, F, Fut> Stream for Feed<S, F, Fut::Output>
where
    S: Stream,
    F: FnMut(S::Item) -> Fut,
    Fut: Future<Output: Send> + Send + 'static,
{
    type Item = Result<Fut::Output, JobError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_letter(cx).map(|next| next.map(|letter| letter?.open()))
    }
}

/// Holds results back until those before them have come.
struct Reorder<T> {
    /// The index of the front of `waiting`.
    next: usize,
    waiting: VecDeque<Option<Letter<T>>>,
    /// The results in `waiting`.
    held: usize,
}

impl<T> Reorder<T> {
    fn is_ready(&self) -> bool {
        self.waiting.front().is_some_and(Option::is_some)
    }

    fn take(&mut self, mailbox: &mut Mailbox<T>, cx: &mut Context<'_>) -> Option<Letter<T>> {
        while !self.is_ready() {
            let letter = mailbox.take(Some(cx.waker()))?;
            let place = letter.index - self.next;
            if self.waiting.len() <= place {
                self.waiting.resize_with(place + 1, || None);
            }
            self.waiting[place] = Some(letter);
            self.held += 1;
        }
        (self.next, self.held) = (self.next + 1, self.held - 1);
        self.waiting.pop_front().flatten()
    }
}

impl<T> Default for Reorder<T> {
    fn default() -> Self {
        Self { next: 0, waiting: VecDeque::new(), held: 0 }
    }
}

/// An iterator as a stream that is always ready.
struct Iter<I>(I);

impl<I> Unpin for Iter<I> {}

impl<I: Iterator> Stream for Iter<I> {
    type Item = I::Item;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<I::Item>> {
        Poll::Ready(self.0.next())
    }
}
