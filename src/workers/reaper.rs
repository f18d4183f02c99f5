//! The task that ends workers that have been idle too long. It exists only while there are some.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;

use super::supervisor::{SetId, Supervisor};
use crate::shim::{self, Runtime};
use crate::util::Signal;

/// Tokio's timers are no finer.
const RESOLUTION: Duration = Duration::from_millis(1);

pub(crate) fn spawn_reaper<S: Supervisor>(
    pool: &Arc<S>,
    runtime: &Runtime,
    set: SetId,
    expiry: Duration,
    stop: Signal,
) {
    let reaper = Reaper { pool: pool.clone(), set, failed: true };
    runtime.spawn_named("reaper", pool.name(), reaper.run(expiry.max(RESOLUTION), stop));
}

struct Reaper<S: Supervisor> {
    pool: Arc<S>,
    set: SetId,
    /// True until `run` returns, so that a panic or a shutdown counts as a failure.
    failed: bool,
}

impl<S: Supervisor> Reaper<S> {
    async fn run(mut self, period: Duration, stop: Signal) {
        let reap = async {
            let mut interval = shim::interval(period);
            interval.tick().await;
            while self.pool.reap(self.set) {
                interval.tick().await;
            }
        };
        select(pin!(stop.wait()), pin!(reap)).await;
        self.failed = false;
    }
}

impl<S: Supervisor> Drop for Reaper<S> {
    fn drop(&mut self) {
        self.pool.reaper_ended(self.set, self.failed);
    }
}
