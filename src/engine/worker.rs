//! The worker loop: one long-lived tokio task that runs job after job.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::task::coop;

use super::crew::{Next, Post, SeatId, Visit};
use super::shift::{self, Shift};
use super::{blocking, lookout, reaper};
use crate::admission::Pace;
use crate::job::Job;

// With more, tokio would allocate 256 bytes for the task in place of 128.
const _: () = assert!(size_of::<Worker>() <= 24);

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
        let (mut shift, mut visit) = (Shift::begin(), Visit::default());
        visit.resumed = place.is_some();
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
                if engine.crews.are_many() {
                    // Other runtimes can't rely on this one being driven any further.
                    visit.must_yield |= engine.finish_fully(job, outcome);
                } else {
                    visit.errand = engine.finish_lazily(job, outcome);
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

            // Dropping a sweep may wake a task.
            let sweeps = roster.take_sweeps(seat);
            visit.must_yield |= sweeps.is_some();
            let next = roster.visit(seat, cx.waker(), &mut visit, engine);
            let _transit = (!visit.taken.frees.is_empty()).then(|| engine.transit());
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
                    let aftermath = engine.settle_once(visit.taken.frees.drain(..), Pace::InRounds);
                    (visit.errand.settle, visit.settled) =
                        (aftermath.unsettled, Some(aftermath.woke));
                    visit.must_yield |= aftermath.woke;
                    continue;
                }
                Next::Relay => crew.reinforce(engine),
                Next::IdleAndStartReaper => reaper::spawn(post),
                Next::Yield | Next::Idle | Next::Leave => {}
            }
            if visit.hands_over {
                shift::hand_over_thread(cx);
            }
            if visit.post_lookout {
                lookout::post(post);
            }
            if !visit.taken.wakes.is_empty() {
                engine.wake(visit.taken.wakes);
            }
            engine.wake(visit.errand.wake);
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
            if let Some(jobs) = crew.update(engine, |roster| roster.abandon()) {
                engine.withdraw_jobs_of(crew);
                jobs.into_iter().for_each(|job| _ = engine.cancel_lazily(job));
            }
            crew.do_uncovered_errands(engine);
            _ = self.job.take().map(|job| engine.cancel_lazily(job));
            engine.settle();
        }
        self.post.vacate(self.seat);
    }
}
