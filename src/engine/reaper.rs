//! Ends workers that have been idle too long. It only exists while there are some to wait for.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use super::Engine;
use super::crew::{Crew, Reaping};
use crate::base::shim;

pub(super) fn spawn(engine: &Arc<Engine>, crew: &Arc<Crew>) {
    let reaper = Reaper { engine: engine.clone(), crew: crew.clone(), done: false };
    crew.runtime.spawn(reaper.run());
}

struct Reaper {
    engine: Arc<Engine>,
    crew: Arc<Crew>,
    done: bool,
}

impl Reaper {
    async fn run(mut self) {
        let engine = &self.engine;
        let mut timer = pin!(None);
        poll_fn(|cx| {
            let Reaping { dismissed, next } =
                self.crew.update(engine, |roster, _| roster.reap(cx.waker(), engine));
            if !dismissed.is_empty() {
                tracing::debug!(
                    pool = engine.telemetry.name(),
                    workers = dismissed.len(),
                    "expired"
                );
            }
            engine.wake(dismissed);
            let Some(next) = next else { return Poll::Ready(()) };
            timer.set(Some(shim::sleep_until(next)));
            if timer.as_mut().as_pin_mut().is_some_and(|timer| timer.poll(cx).is_ready()) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        self.done = true;
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Either the runtime is shutting down, or it has no timers and making one panicked.
        if !self.done {
            self.crew.update(&self.engine, |roster, _| roster.lose_reaper());
        }
        self.engine.drained.notify_waiters();
    }
}
