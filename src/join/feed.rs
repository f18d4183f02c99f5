//! Turns the items of a stream into jobs, a bounded number ahead of the results that it yields.

use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use pin_project_lite::pin_project;
use tokio::task::coop;

use super::error::JobError;
use super::finished::Finished;
use super::inbox::Inbox;
use crate::job::{Failure, Job};
use crate::scheduler::{Interest, holder};
use crate::{Pool, SubmitError};

const LOOKAHEAD_PER_SLOT: usize = 4;
const LOOKAHEAD_WHEN_UNBOUNDED: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Ordered,
    Unordered,
    /// Unordered, and the first failure ends the input and aborts the other jobs.
    UntilFailure,
}

pin_project! {
    pub(super) struct Feed<S, T> {
        // `None` once it has ended, or no more of it is wanted.
        #[pin]
        items: Option<S>,
        jobs: Jobs<T>,
    }
}

/// The part of a `Feed` that is not pinned.
struct Jobs<T> {
    pool: Pool,
    inbox: Inbox<T>,
    location: &'static Location<'static>,
    mode: Mode,
    /// From `Map::lookahead`, if that was called.
    lookahead: Option<usize>,
    /// The lowest capacity of the pool and its ancestors, as last seen under the lock.
    capacity: usize,
    accepted: usize,
    yielded: usize,
    /// In `Ordered` mode, a place for each result from the next to be yielded.
    reordered: VecDeque<Option<Finished<T>>>,
    /// Why the input was cut short, and the position of the first item that has no result.
    refusal: Option<(SubmitError, usize)>,
    /// `inbox.would_deadlock` has been turned into a refusal.
    would_deadlock: bool,
}

impl<S: Stream, T> Feed<S, T> {
    #[track_caller]
    pub(super) fn new(pool: &Pool, items: S, mode: Mode) -> Self
    where
        T: 'static,
    {
        let jobs = Jobs {
            pool: pool.clone(),
            inbox: Inbox::new(pool.scheduler(), mode == Mode::UntilFailure),
            location: Location::caller(),
            mode,
            lookahead: None,
            capacity: 1,
            accepted: 0,
            yielded: 0,
            reordered: VecDeque::new(),
            refusal: None,
            would_deadlock: false,
        };
        Self { items: Some(items), jobs }
    }

    /// The next result, and after the last one the refusal that cut the input short, if any. The
    /// output of the jobs that `make_job` returns is a `T`.
    #[inline]
    pub(super) fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut make_job: impl FnMut(S::Item, &Pool) -> Job,
    ) -> Poll<Option<Result<Finished<T>, JobError>>> {
        let this = self.project();
        let (mut items, jobs) = (this.items, this.jobs);
        loop {
            while let Some(input) = items.as_mut().as_pin_mut() {
                if jobs.wants_no_more() {
                    items.set(None);
                } else if !jobs.has_room() {
                    break;
                } else {
                    let Poll::Ready(budget) = coop::poll_proceed(cx) else { break };
                    let Poll::Ready(item) = input.poll_next(cx) else { break };
                    budget.made_progress();
                    match item {
                        Some(item) => jobs.accept(make_job(item, &jobs.pool)),
                        None => items.set(None),
                    }
                }
            }
            if let Some(finished) = jobs.take() {
                return Poll::Ready(Some(Ok(finished)));
            }
            if jobs.inbox.unfinished() == 0 && items.is_none() {
                let refusal = jobs.refusal.take();
                return Poll::Ready(refusal.map(|(reason, at)| Err(JobError::refused(reason, at))));
            }
            if jobs.inbox.unfinished() == 0 || !jobs.fetch(cx) {
                return Poll::Pending;
            }
        }
    }
}

impl<S, T> Feed<S, T> {
    #[track_caller]
    pub(super) fn set_lookahead(&mut self, items: usize) {
        assert!(items > 0, "the look-ahead must be at least 1, not 0");
        self.jobs.lookahead = Some(items);
    }

    pub(super) fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map")
            .field("pool", &self.jobs.pool)
            .field("pulled", &self.jobs.accepted)
            .field("yielded", &self.jobs.yielded)
            .finish_non_exhaustive()
    }
}

impl<T> Jobs<T> {
    #[inline]
    fn lookahead(&self) -> usize {
        self.lookahead.unwrap_or(match self.capacity {
            usize::MAX => LOOKAHEAD_WHEN_UNBOUNDED,
            capacity => capacity.saturating_mul(LOOKAHEAD_PER_SLOT),
        })
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.accepted - self.yielded < self.lookahead()
    }

    #[inline]
    fn wants_no_more(&self) -> bool {
        self.refusal.is_some() || (self.mode == Mode::UntilFailure && self.inbox.any_failed)
    }

    #[inline]
    fn accept(&mut self, job: Job) {
        let (scheduler, request, mut job) = (self.pool.scheduler(), self.pool.request, Some(job));
        let capacity = scheduler.with_destination(|destination| {
            scheduler.update_for(self.location, |state, effects| {
                if state.limiter.is_closed(request.level) {
                    return Err(SubmitError::Closed.into());
                }
                let place = state.place(destination)?;
                let mut job = job.take().expect("a job is accepted once");
                self.inbox.attach(self.accepted)(state, job.header_mut(), effects);
                state.accept_streamed(request, job, place, effects);
                Ok(state.limiter.reachable_capacity(request.level))
            })
        });
        match capacity {
            Ok(capacity) => {
                (self.capacity, self.accepted) = (capacity, self.accepted + 1);
                self.inbox.unpack();
                self.note_deadlock();
            }
            Err(reason) => self.refuse(reason),
        }
    }

    /// Returns whether any results or a refusal have come, and fetches them. If not, `cx` is woken
    /// once there are results that are worth a wake in this mode.
    #[inline]
    fn fetch(&mut self, cx: &mut Context<'_>) -> bool {
        let interest = match self.mode {
            _ if self.would_deadlock => Interest::Count(1),
            Mode::Ordered => Interest::Index(self.yielded),
            Mode::Unordered => Interest::Count(1),
            // Nobody awaits a success, so sleep until half of the queued jobs need replacing.
            Mode::UntilFailure => {
                Interest::Count(self.lookahead().saturating_sub(self.capacity) / 2)
            }
        };
        let (scheduler, request) = (&**self.pool.scheduler(), self.pool.request);
        let any = self.inbox.fetch(Some((cx.waker(), interest)), |state, id, any| {
            self.capacity = state.limiter.reachable_capacity(request.level);
            if !any {
                holder::for_each_ticket(scheduler, |held, without_slots| {
                    state.block_on_stream(held, id, request, without_slots);
                });
            }
        });
        self.note_deadlock();
        any
    }

    #[inline]
    fn note_deadlock(&mut self) {
        if self.inbox.would_deadlock && !self.would_deadlock {
            self.would_deadlock = true;
            self.refuse(SubmitError::WouldDeadlock);
        }
    }

    #[cold]
    fn refuse(&mut self, reason: SubmitError) {
        let reason = self.pool.refuse(reason);
        self.refusal = Some((reason, self.accepted));
    }

    /// The next result to yield, if it has come.
    #[inline]
    fn take(&mut self) -> Option<Finished<T>> {
        while self.reordered.front().is_none_or(Option::is_none) {
            let finished = self.inbox.results.pop_front()?;
            // The one refusal stands for all the jobs that were cancelled to break a deadlock.
            let is_cancelled = matches!(finished.result, Err(Failure::Cancelled));
            if let (true, Some((_, first))) =
                (self.would_deadlock && is_cancelled, &mut self.refusal)
            {
                *first = finished.index.min(*first);
            } else if self.mode != Mode::Ordered {
                self.yielded += 1;
                return Some(finished);
            } else {
                let place = finished.index - self.yielded;
                if self.reordered.len() <= place {
                    self.reordered.resize_with(place + 1, || None);
                }
                self.reordered[place] = Some(finished);
            }
        }
        self.yielded += 1;
        self.reordered.pop_front().flatten()
    }
}
