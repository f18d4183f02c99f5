//! What jobs do.

use std::future::pending;
use std::panic::resume_unwind;

use formic::{report_overload, without_slot};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::records::{Mark, Record};
use crate::subject::MILLISECOND;

/// The payload of a panic that is part of the test.
pub struct Deliberate;

pub enum Task {
    Nothing,
    Yield(u32),
    Sleep,
    Panic,
    /// Only an abort or its runtime's shutdown ends it.
    Hang,
    ReportOverload,
    Await(BoxFuture<'static, ()>),
    AwaitWithoutSlot(BoxFuture<'static, ()>),
    /// Drops a call of `without_slot` before its end.
    DropWithoutSlot,
}

pub struct Job {
    // Declared first, so that a nested call is gone by the time the record says so.
    pub task: Task,
    pub record: Record,
}

impl Job {
    /// Gives the job's number.
    pub async fn run(mut self) -> usize {
        self.start();
        match &mut self.task {
            Task::Nothing | Task::Panic => {}
            Task::Yield(times) => yield_times(*times).await,
            Task::Sleep => sleep(MILLISECOND).await,
            Task::Hang => pending().await,
            Task::ReportOverload => report_overload(),
            Task::Await(call) => call.await,
            Task::AwaitWithoutSlot(call) => {
                self.record.vacate();
                without_slot(call).await;
                self.record.occupy();
            }
            // It may be over the limit afterwards, so it stays uncounted.
            Task::DropWithoutSlot => {
                self.record.vacate();
                assert_eq!(without_slot(pending::<()>()).now_or_never(), None);
            }
        }
        self.end()
    }

    pub fn run_blocking(mut self) -> usize {
        self.start();
        std::thread::yield_now();
        self.end()
    }

    fn start(&mut self) {
        self.record.occupy();
        self.record.mark(Mark::Started);
    }

    fn end(&self) -> usize {
        if matches!(self.task, Task::Panic) {
            self.record.mark(Mark::Panicked);
            resume_unwind(Box::new(Deliberate));
        }
        self.record.mark(Mark::Finished);
        self.record.id
    }
}

pub async fn yield_times(times: u32) {
    for _ in 0..times {
        yield_now().await;
    }
}
