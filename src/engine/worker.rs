//! The worker loop: one long-lived tokio task that runs job after job.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::task::{JoinHandle, coop};

use super::crew::{Crew, Next, Visit, WorkerId};
use super::task::{Errand, Offloaded, Task};
use super::{Engine, reaper};
use crate::admission::Pace;
use crate::base::shim::Stopwatch;

/// A worker gives up its thread after this many jobs, or this long.
const MOST_JOBS: u32 = 128;
const TIME_SLICE: Duration = Duration::from_micros(50);

pin_project! {
    pub(super) struct Worker {
        #[pin]
        task: Option<Task>,
        // Stands in for a task that is on a blocking thread.
        offloaded: Option<JoinHandle<()>>,
        engine: Arc<Engine>,
        crew: Arc<Crew>,
        id: WorkerId,
        dismissed: bool,
    }

    impl PinnedDrop for Worker {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl Worker {
    pub(super) fn new(engine: Arc<Engine>, crew: Arc<Crew>, id: WorkerId) -> Self {
        Self { task: None, offloaded: None, engine, crew, id, dismissed: false }
    }

    fn end(self: Pin<&mut Self>) {
        let this = self.project();
        let (engine, crew) = (&*this.engine, &*this.crew);
        // Only a runtime that shuts down drops a worker that was not dismissed.
        if !*this.dismissed {
            if let Some((tasks, wakes)) = crew.update(engine, |roster, _| roster.abandon()) {
                engine.withdraw_jobs_of(crew);
                tasks.into_iter().for_each(|task| _ = engine.cancel_lazily(pin!(Some(task))));
                engine.wake(wakes);
            }
            _ = engine.cancel_lazily(this.task);
            engine.settle();
        }
        let (_sweeps, gone) = crew.update(engine, |roster, _| {
            roster.vacate(*this.id);
            (roster.take_sweeps(*this.id), roster.is_gone())
        });
        if gone {
            engine.drained.notify_waiters();
        }
    }
}

impl Future for Worker {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let (engine, crew, id) = (&*this.engine, &*this.crew, *this.id);
        let mut shift = Shift::default();
        let mut errand = Errand::default();
        let mut settled = false;
        loop {
            if let Some(task) = this.task.as_mut().as_pin_mut() {
                let Poll::Ready(ended) = engine.poll_task(task, cx) else {
                    if shift.ended == 0 && shift.began.is_some() {
                        // Called for one job, it can take no other, and likely the next can't either.
                        crew.make(
                            engine,
                            crew.update(engine, |roster, hiring| roster.reinforce(hiring)),
                        );
                    }
                    return Poll::Pending;
                };
                errand = engine.finish(this.task.as_mut(), ended);
                shift.count_job();
            } else if let Some(offloaded) = this.offloaded {
                _ = ready!(Pin::new(offloaded).poll(cx));
                *this.offloaded = None;
            }

            let visit = Visit {
                id,
                waker: cx.waker(),
                errand: std::mem::take(&mut errand),
                must_yield: shift.over || !coop::has_budget_remaining(),
                settled: std::mem::take(&mut settled),
                slow: shift.slow,
            };
            let (_sweeps, next) = crew.update(engine, |roster, hiring| {
                (roster.take_sweeps(id), roster.visit(visit, this.task.as_mut(), hiring, engine))
            });
            match next {
                Next::Run(call) => {
                    crew.make(engine, call);
                    shift.began.get_or_insert_with(Stopwatch::now);
                }
                Next::Offload(task, call) => {
                    crew.make(engine, call);
                    let task = Offloaded::new(engine.clone(), task);
                    *this.offloaded = Some(crew.runtime.spawn_blocking(|| task.run()));
                }
                Next::Settle => {
                    let aftermath = engine.settle_once(Pace::InRounds);
                    errand.settle = aftermath.unsettled;
                    shift.over |= aftermath.woke;
                    settled = true;
                }
                Next::Yield(call, wakes) => {
                    engine.wake(wakes);
                    crew.make(engine, call);
                    // Unlike `yield_now`, this requeues the worker at once, where it can be stolen.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Next::Idle { wakes, start_reaper } => {
                    if start_reaper {
                        reaper::spawn(engine, crew);
                    }
                    engine.wake(wakes);
                    return Poll::Pending;
                }
                Next::Leave(wakes) => {
                    engine.wake(wakes);
                    *this.dismissed = true;
                    return Poll::Ready(());
                }
            }
        }
    }
}

/// One poll of a worker.
#[derive(Default)]
struct Shift {
    /// When it first started a job.
    began: Option<Stopwatch>,
    ended: u32,
    /// It should start no more jobs.
    over: bool,
    /// Its jobs took a time slice each, on average.
    slow: bool,
}

impl Shift {
    #[inline]
    fn count_job(&mut self) {
        self.ended += 1;
        self.over |= self.ended >= MOST_JOBS;
        // Reading the clock costs as much as a small job.
        if let (1 | 4 | 16 | 64, Some(began)) = (self.ended, self.began) {
            let elapsed = began.elapsed();
            self.over |= elapsed >= TIME_SLICE;
            self.slow = elapsed >= TIME_SLICE * self.ended;
        }
    }
}
