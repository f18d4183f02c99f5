//! The task that warns of slots that are held too long. It exists only while slots are in use.

use std::pin::pin;

use futures_util::future::select;
use tokio::time::{Instant, sleep_until};

use super::holder::Holder;
use crate::limiter::Hold;
use crate::util::Signal;

/// `check` gives the holders that have become overdue, and when to call it again, if ever. `ended`
/// is told whether the task failed, because its runtime has no timers or is shutting down.
pub(crate) fn watch_holders(
    pool: Option<String>,
    stop: Signal,
    mut check: impl FnMut() -> (Vec<Hold>, Option<Instant>),
    ended: impl FnMut(bool),
) -> impl Future<Output = ()> {
    // Made outside the future, so that `ended` is called even if that is never polled.
    let mut guard = Guard { ended, failed: true };
    async move {
        let watch = async {
            loop {
                let (overdue, next) = check();
                overdue.into_iter().for_each(|hold| warn(pool.as_deref(), &Holder(hold)));
                let Some(next) = next else { break };
                sleep_until(next).await;
            }
        };
        select(pin!(stop.wait()), pin!(watch)).await;
        guard.succeed();
    }
}

fn warn(pool: Option<&str>, holder: &Holder) {
    let (location, held_for, slots) = (holder.location(), holder.held_for(), holder.slots());
    let _entered = holder.span().enter();
    tracing::warn!(pool, %location, ?held_for, slots, "a slot is held too long");
}

struct Guard<F: FnMut(bool)> {
    ended: F,
    failed: bool,
}

impl<F: FnMut(bool)> Guard<F> {
    fn succeed(&mut self) {
        self.failed = false;
    }
}

impl<F: FnMut(bool)> Drop for Guard<F> {
    fn drop(&mut self) {
        (self.ended)(self.failed);
    }
}
