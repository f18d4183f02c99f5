//! The worker loop: one long-lived tokio task that runs job after job.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::coop;

use super::crew::{Next, Post, SeatId, Visit};
use super::{blocking, reaper};
use crate::admission::Pace;
use crate::base::shim::Stopwatch;
use crate::job::Job;

/// A worker gives up its thread after this many jobs, or this long.
const MOST_JOBS: u32 = 128;
const TIME_SLICE: Duration = Duration::from_micros(50);

/// Three words: with one more, tokio would allocate 256 bytes for the task in place of 128.
pub(super) struct Worker {
    post: Arc<Post>,
    job: Option<Job>,
    seat: SeatId,
    dismissed: bool,
}

impl Worker {
    pub(super) fn new(post: Arc<Post>, seat: SeatId) -> Self {
        Self { post, job: None, seat, dismissed: false }
    }
}

impl Future for Worker {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { post, job: place, seat, dismissed } = self.get_mut();
        let (Post { engine, crew }, seat) = (&**post, *seat);
        let (mut shift, mut visit) = (Shift::default(), Visit::default());
        loop {
            let mut roster;
            if let Some(mut job) = place.take() {
                let Poll::Ready(outcome) = engine.poll_job(&mut job, cx) else {
                    *place = Some(job);
                    if visit.left_work {
                        crew.reinforce(engine);
                    }
                    return Poll::Pending;
                };
                let errand = engine.finish(job, outcome);
                (visit.settle, visit.wake) = (errand.settle, errand.wake);
                // Another runtime's waiters can't rely on this one being driven any further.
                if visit.settle && engine.crews.are_many() {
                    engine.settle();
                    (visit.settle, visit.must_yield) = (false, true);
                }
                shift.end_job(&mut visit);
                roster = crew.lock();
                *place = roster.follow_on(seat, &mut visit);
                if place.is_some() {
                    drop(roster);
                    shift.start_job(&visit);
                    continue;
                }
            } else {
                visit.must_yield |= !coop::has_budget_remaining();
                roster = crew.lock();
            }

            let _sweeps = roster.take_sweeps(seat);
            let next = roster.visit(seat, cx.waker(), &mut visit, engine);
            crew.publish(roster, engine);
            match next {
                Next::Run(job) => {
                    *place = Some(job);
                    shift.start_job(&visit);
                    continue;
                }
                Next::Offload(job, seat) => {
                    blocking::offload(post, job, seat);
                    shift.end_job(&mut visit);
                    continue;
                }
                Next::Settle => {
                    let aftermath = engine.settle_once(Pace::InRounds);
                    (visit.settle, visit.settled) = (aftermath.unsettled, Some(aftermath.woke));
                    visit.must_yield |= aftermath.woke;
                    continue;
                }
                Next::Relay => crew.reinforce(engine),
                Next::IdleAndStartReaper => reaper::spawn(post),
                Next::Yield | Next::Idle | Next::Leave => {}
            }
            if !visit.wakes.is_empty() {
                engine.wake(visit.wakes);
            }
            engine.wake(visit.wake);
            if matches!(next, Next::Relay | Next::Yield) {
                // Unlike `yield_now`, this requeues the worker at once, where it can be stolen.
                cx.waker().wake_by_ref();
            }
            *dismissed = matches!(next, Next::Leave);
            return if *dismissed { Poll::Ready(()) } else { Poll::Pending };
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Post { engine, crew } = &*self.post;
        // Only a runtime that shuts down drops a worker that was not dismissed.
        if !self.dismissed {
            if let Some((jobs, wakes)) = crew.update(engine, |roster| roster.abandon()) {
                engine.withdraw_jobs_of(crew);
                jobs.into_iter().for_each(|job| _ = engine.cancel_lazily(job));
                engine.wake(wakes);
            }
            _ = self.job.take().map(|job| engine.cancel_lazily(job));
            engine.settle();
        }
        self.post.vacate(self.seat);
    }
}

/// The time that one poll of a worker takes. Reading the clock costs as much as a small job, so
/// it is read ever more rarely, and mostly not at all for a single job.
#[derive(Default)]
struct Shift {
    ended: u32,
    /// When timing began, and how many jobs had ended by then.
    timed_from: Option<(Stopwatch, u32)>,
    /// The value of `ended` at which to read the clock again.
    next_look: u32,
}

impl Shift {
    #[inline]
    fn start_job(&mut self, visit: &Visit) {
        if self.timed_from.is_none() && (visit.timed || self.ended >= 2) {
            self.timed_from = Some((Stopwatch::now(), self.ended));
            self.next_look = self.ended + if visit.timed { 1 } else { 8 };
        }
    }

    #[inline]
    fn end_job(&mut self, visit: &mut Visit) {
        self.ended += 1;
        visit.must_yield |= self.ended >= MOST_JOBS || !coop::has_budget_remaining();
        if let (true, Some((began, before))) = (self.ended == self.next_look, self.timed_from) {
            let (elapsed, jobs) = (began.elapsed(), self.ended - before);
            visit.must_yield |= elapsed >= TIME_SLICE;
            visit.slow = elapsed >= TIME_SLICE * jobs;
            self.next_look = self.ended + (4 * jobs).min(32);
        }
    }
}
