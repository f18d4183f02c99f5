//! Ends workers that have been idle too long. It only exists while there are some to wait for.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use super::crew::{Post, Reaping};
use crate::base::shim;

pub(super) fn spawn(post: &Arc<Post>) {
    post.crew.runtime.spawn(Reaper { post: post.clone(), done: false }.run());
}

struct Reaper {
    post: Arc<Post>,
    done: bool,
}

impl Reaper {
    async fn run(mut self) {
        let Post { engine, crew } = &*self.post;
        let mut timer = pin!(None);
        poll_fn(|cx| {
            let Reaping { dismissed, next } =
                crew.update(engine, |roster| roster.reap(cx.waker(), engine));
            if !dismissed.is_empty() {
                engine.spares.clear();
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
            self.post.crew.lock().lose_reaper();
        }
        self.post.engine.drained.notify_waiters();
    }
}
