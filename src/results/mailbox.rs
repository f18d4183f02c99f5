//! Where the jobs of one group or stream leave their results. A job allocates nothing for it.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Waker, ready};

use crossbeam_utils::CachePadded;
use tokio::task::coop;

use super::JobError;
use crate::base::arena::{Arena, Key};
use crate::base::shim::{AtomicBool, AtomicUsize, Mutex};
use crate::job::{Failure, Job, Origin, Report};
use crate::pool::QueuedJob;

/// A job's result with its position. Dropping it passes a panic to the pool's handler.
pub(super) struct Letter<T> {
    pub(super) index: usize,
    pub(super) result: Result<T, Failure>,
}

impl<T> Letter<T> {
    #[inline]
    pub(super) fn open(self) -> Result<T, JobError> {
        self.result.map_err(|failure| JobError::received(failure, Some(self.index)))
    }
}

/// The owner's end. Dropping it aborts the jobs.
pub(super) struct Mailbox<T> {
    shared: Arc<Shared<T>>,
    /// Results that have been collected and not yet taken.
    collected: VecDeque<Letter<T>>,
    /// The number of jobs accepted so far, which is the index of the next.
    accepted: usize,
    /// Jobs whose result has not been collected.
    outstanding: usize,
    /// Those of them that were queued, by index.
    queued: BTreeMap<usize, QueuedJob>,
}

struct Shared<T> {
    /// Jobs with a lower index are aborted.
    aborted_below: AtomicUsize,
    abandoned: AtomicBool,
    state: CachePadded<Mutex<State<T>>>,
}

struct State<T> {
    letters: VecDeque<Letter<T>>,
    owner: Option<Waker>,
    /// The workers of the jobs that have suspended.
    workers: Arena<Waker>,
}

impl<T> Mailbox<T> {
    pub(super) fn new() -> Self {
        let state = State { letters: VecDeque::new(), owner: None, workers: Arena::default() };
        let shared = Arc::new(Shared {
            aborted_below: AtomicUsize::new(0),
            abandoned: AtomicBool::new(false),
            state: CachePadded::new(Mutex::new(state)),
        });
        Self {
            shared,
            collected: VecDeque::new(),
            accepted: 0,
            outstanding: 0,
            queued: BTreeMap::new(),
        }
    }

    /// The next job, which counts only once it is [`accepted`](Self::accepted).
    #[inline]
    pub(super) fn job<F>(&self, future: F, origin: Origin<'_>) -> Job
    where
        F: Future<Output = T> + Send + 'static,
        T: Send + 'static,
    {
        Job::new(
            future,
            Sender { shared: self.shared.clone(), index: self.accepted, worker: None },
            origin,
        )
    }

    #[inline]
    pub(super) fn accepted(&mut self, queued: Option<QueuedJob>) {
        if let Some(queued) = queued {
            self.queued.insert(self.accepted, queued);
        }
        self.accepted += 1;
        self.outstanding += 1;
    }

    pub(super) fn next_index(&self) -> usize {
        self.accepted
    }

    pub(super) fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// Jobs whose result has not been taken.
    pub(super) fn len(&self) -> usize {
        self.outstanding + self.collected.len()
    }

    /// The result that came first. If there is none yet, `waker` is woken when there is.
    #[inline]
    pub(super) fn take(&mut self, waker: Option<&Waker>) -> Option<Letter<T>> {
        if self.collected.is_empty() && self.outstanding > 0 {
            self.collect(waker);
        }
        self.collected.pop_front()
    }

    /// Polls for the result that comes first, or `None` if no job is left.
    #[inline]
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Letter<T>>> {
        let budget = ready!(coop::poll_proceed(cx));
        let letter = self.take(Some(cx.waker()));
        if letter.is_none() && self.outstanding > 0 {
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(letter)
    }

    pub(super) async fn next(&mut self) -> Option<Letter<T>> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// Aborts the jobs, and waits until they are gone.
    pub(super) async fn shutdown(&mut self) {
        self.abort_all();
        while self.next().await.is_some() {}
    }

    pub(super) fn has_collected(&self) -> bool {
        !self.collected.is_empty()
    }

    /// Fetches every result that has come, under one lock.
    fn collect(&mut self, waker: Option<&Waker>) {
        let mut waker = waker.cloned();
        let mut state = self.shared.state.lock();
        if state.letters.is_empty() && waker.is_some() {
            mem::swap(&mut state.owner, &mut waker);
        }
        mem::swap(&mut state.letters, &mut self.collected);
        drop(state);
        self.outstanding -= self.collected.len();
        if !self.queued.is_empty() {
            self.collected.iter().for_each(|letter| _ = self.queued.remove(&letter.index));
        }
    }

    /// Aborts the jobs accepted so far. Each still leaves a result.
    pub(super) fn abort_all(&mut self) {
        self.shared.aborted_below.store(self.accepted, Release);
        mem::take(&mut self.queued).values().for_each(QueuedJob::withdraw);
        let workers: Vec<_> =
            self.shared.state.lock().workers.iter().map(|(_, waker)| waker.clone()).collect();
        workers.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Mailbox<T> {
    fn drop(&mut self) {
        if self.outstanding > 0 {
            self.shared.abandoned.store(true, Release);
            self.abort_all();
            self.collected.clear();
            self.collect(None);
        }
    }
}

/// The job's end.
struct Sender<T> {
    shared: Arc<Shared<T>>,
    index: usize,
    worker: Option<Key>,
}

impl<T: Send + 'static> Report<T> for Sender<T> {
    #[inline]
    fn is_aborted(&self) -> bool {
        self.index < self.shared.aborted_below.load(Acquire)
    }

    fn suspended(&mut self, worker: &Waker) {
        // A job keeps its worker to the end, so once is enough.
        if self.worker.is_none() {
            self.worker = Some(self.shared.state.lock().workers.insert(worker.clone()));
            if self.is_aborted() {
                worker.wake_by_ref();
            }
        }
    }

    #[inline]
    fn is_awaited(&self) -> bool {
        !self.shared.abandoned.load(Acquire)
    }

    #[inline]
    fn deliver(&mut self, result: Result<T, Failure>) -> Option<Waker> {
        let mut state = self.shared.state.lock();
        if let Some(worker) = self.worker.take() {
            state.workers.remove(worker);
        }
        state.letters.push_back(Letter { index: self.index, result });
        state.owner.take()
    }
}

/// The mailbox never pins a result.
impl<T> Unpin for Mailbox<T> {}
