//! Lets a drain wait until leased slots have been handed back, since the process may exit next.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::limiter::LevelId;
use crate::shim::Mutex;

/// A store that is down must not hold up a shutdown. The lease will expire there by itself.
const MAX_FLUSH_TIME: Duration = Duration::from_secs(1);

/// Dropped by a task once it has no call to its store that is due.
type Drain = oneshot::Sender<()>;

/// The drains that wait for one task.
pub(crate) type Drains = mpsc::UnboundedReceiver<Drain>;

/// The tasks that hold a pool's leases, each with its level and that level's ancestors. They are
/// kept apart from the tree because a task outlives its level.
#[derive(Default)]
pub(crate) struct LeaseTasks(Mutex<Vec<(Vec<LevelId>, mpsc::UnboundedSender<Drain>)>>);

impl LeaseTasks {
    pub(crate) fn add(&self, path: Vec<LevelId>) -> Drains {
        let (sender, drains) = mpsc::unbounded_channel();
        let mut tasks = self.0.lock();
        tasks.retain(|(_, task)| !task.is_closed());
        tasks.push((path, sender));
        drains
    }

    /// Waits for the tasks of the levels at `top` and below, for `timeout` at most.
    pub(crate) async fn flush(&self, top: LevelId, timeout: Duration) {
        let mut tasks = self.0.lock().clone();
        tasks.retain(|(path, _)| path.contains(&top));
        let flushed = tasks.into_iter().map(async |(_, task)| {
            let (drain, dropped) = oneshot::channel();
            _ = task.send(drain);
            _ = dropped.await;
        });
        let all = futures_util::future::join_all(flushed);
        _ = tokio::time::timeout(timeout.min(MAX_FLUSH_TIME), all).await;
    }
}
