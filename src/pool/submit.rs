//! Giving jobs to the pool.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};

use tokio::task::coop;
use tokio::time::Instant;

use super::Pool;
use super::entrance::{Admitted, Place, at_once};
use crate::SubmitError;
use crate::admission::{Ticket, Want};
use crate::engine::{CrewRef, Engine, Queued};
use crate::job::{Detached, Job, Origin};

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
    pub fn submit<F>(&self, job: F) -> impl Future<Output = Result<(), SubmitError>> + use<'_, F>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut submit = Submit::new(self, Job::new(job, Detached, self.origin()));
        poll_fn(move |cx| submit.poll(cx).map_ok(drop))
    }

    /// Like [`submit`](Self::submit), but never waits.
    ///
    /// # Errors
    ///
    /// [`Overload`](SubmitError::Overload) when slots and queue are full,
    /// [`Closed`](SubmitError::Closed) or [`NoRuntime`](SubmitError::NoRuntime).
    #[inline]
    pub fn try_submit<F>(&self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.refuse_job_at_gate()?;
        Submit::new(self, Job::new(job, Detached, self.origin())).now().map(drop)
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
        Submit::new(self, Job::new(job, Detached, self.origin())).block()
    }

    /// For a job that is made now.
    #[inline]
    pub(crate) fn origin(&self) -> Origin<'_> {
        self.node.origin()
    }

    /// Spares a caller that won't wait the making of a job that would be refused.
    #[inline]
    pub(crate) fn refuse_job_at_gate(&self) -> Result<(), SubmitError> {
        if self.node.options.has_queue { Ok(()) } else { self.refuse_at_gate() }
    }

    /// How many jobs a stream keeps unfinished.
    pub(crate) fn stream_window(&self) -> usize {
        const WHEN_UNBOUNDED: usize = 4096;
        match self.peek(|ledger| ledger.reachable_capacity(self.claim.level)) {
            usize::MAX => WHEN_UNBOUNDED,
            capacity => capacity,
        }
    }
}

/// Becomes a job if it is accepted. The change runs under a lock, so it only moves data.
pub(crate) trait IntoJob {
    fn into_job(self) -> Job;
}

impl IntoJob for Job {
    #[inline]
    fn into_job(self) -> Job {
        self
    }
}

/// An accepted job that had no slot yet.
pub(crate) struct QueuedJob {
    engine: Arc<Engine>,
    ticket: Ticket,
}

impl QueuedJob {
    /// Cancels the job if it is still queued.
    pub(crate) fn withdraw(&self) {
        self.engine.withdraw(self.ticket);
    }
}

/// The ticket of a job that was queued, for those who may want to withdraw it.
pub(crate) struct Accepted<'a>(&'a Pool, Option<Ticket>);

impl Accepted<'_> {
    #[inline]
    pub(crate) fn queued(self) -> Option<QueuedJob> {
        self.1.map(|ticket| QueuedJob { engine: self.0.engine().clone(), ticket })
    }
}

type Submitted<'a> = Result<Accepted<'a>, SubmitError>;

/// One job's way into the pool.
pub(crate) struct Submit<'a, J = Job> {
    pool: &'a Pool,
    /// Still here after a refusal.
    pub(super) job: Option<J>,
    place: Place,
}

/// An argument is never pinned.
impl<J> Unpin for Submit<'_, J> {}

impl<'a, J: IntoJob> Submit<'a, J> {
    #[inline]
    pub(crate) fn new(pool: &'a Pool, job: J) -> Self {
        Self { pool, job: Some(job), place: Place::default() }
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Submitted<'a>> {
        // Charged first: once the job is accepted, the caller has to hear of it.
        let budget = ready!(coop::poll_proceed(cx));
        match self.attempt(Some(cx.waker()), false) {
            Poll::Pending => self.pool.poll_deadline(&mut self.place, cx),
            answer => {
                budget.made_progress();
                answer
            }
        }
    }

    /// Submits without waiting.
    #[inline]
    pub(crate) fn now(&mut self) -> Submitted<'a> {
        at_once(self.attempt(None, false))
    }

    /// Submits a job of a stream, which is queued if there is no slot.
    #[inline]
    pub(crate) fn streamed(&mut self) -> Submitted<'a> {
        at_once(self.attempt(None, true))
    }

    fn block(&mut self) -> Result<(), SubmitError> {
        thread_local! {
            static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
        }
        // No runtime need be driving timers for this thread, and tokio's clock may stand still.
        let began = std::time::Instant::now();
        loop {
            if let Poll::Ready(answer) = UNPARK.with(|waker| self.attempt(Some(waker), false)) {
                return answer.map(drop);
            }
            if self.pool.max_wait.is_some_and(|max_wait| began.elapsed() >= max_wait) {
                return Err(self.pool.refuse(&mut self.place, SubmitError::Timeout));
            }
            match self.place.deadline() {
                Some(deadline) => {
                    thread::park_timeout(deadline.saturating_duration_since(Instant::now()))
                }
                None => thread::park(),
            }
        }
    }

    #[inline(always)]
    fn attempt(&mut self, waker: Option<&Waker>, streamed: bool) -> Poll<Submitted<'a>> {
        let (pool, engine) = (self.pool, self.pool.engine());
        let crew = engine
            .crew_for_caller(|| pool.is_closed())
            .map_err(|reason| pool.refuse(&mut self.place, reason))?;
        // Read first, so that an abort that comes after the job is let in can't miss it.
        let stamp = engine.admission.notices.aborts();
        let Some(ticket) = pool.take_at_gate(&self.place) else {
            return self.ask(crew, stamp, waker, streamed);
        };
        engine.start(Queued { job: take_job(&mut self.job, stamp), crew }, ticket);
        Poll::Ready(Ok(Accepted(pool, None)))
    }

    #[inline(never)]
    fn ask(
        &mut self,
        crew: CrewRef,
        stamp: u64,
        waker: Option<&Waker>,
        streamed: bool,
    ) -> Poll<Submitted<'a>> {
        let (pool, engine) = (self.pool, self.pool.engine());
        let mut accept = || Queued { job: take_job(&mut self.job, stamp), crew: crew.clone() };
        let want = if streamed { Want::Streamed(&mut accept) } else { Want::Job(&mut accept) };
        let queued = match ready!(pool.ask(&mut self.place, want, waker))? {
            Admitted::Granted(ticket) => {
                engine.start(accept(), ticket);
                None
            }
            Admitted::Queued(ticket) => {
                engine.watch_over(&crew, ticket);
                Some(ticket)
            }
        };
        Poll::Ready(Ok(Accepted(pool, queued)))
    }
}

#[inline]
fn take_job(source: &mut Option<impl IntoJob>, stamp: u64) -> Job {
    let mut job = source.take().expect("polled after completion").into_job();
    job.label_mut().stamp = stamp;
    job
}

impl<J> Drop for Submit<'_, J> {
    #[inline]
    fn drop(&mut self) {
        self.pool.leave(&mut self.place);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
