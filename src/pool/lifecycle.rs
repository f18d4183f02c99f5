//! Pausing, closing, draining and reopening.
//!
//! Each call reaches a pool's subpools and keys, and never its parent.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Pool;
use crate::ReleaseTimeout;
use crate::admission::{Aborted, ROOT};

impl Pool {
    /// Closes the pool and its descendants, and resumes any that are paused. Waiters and later
    /// callers get [`Closed`](crate::SubmitError::Closed). Accepted jobs and permits stay good, and
    /// workers end once they are idle.
    #[doc(alias = "close")]
    pub fn release(&self) {
        self.engine().update(|ledger| ledger.close(self.claim.level));
        tracing::debug!(pool = self.name(), "released");
    }

    /// Reopens a released pool, unless an ancestor is closed. It is safe straight after
    /// [`release`](Self::release): old jobs still count and old waiters still get `Closed`. A drain
    /// under way goes on until the pool is idle or its deadline passes.
    #[doc(alias = "reopen")]
    pub fn reboot(&self) {
        self.engine().reopen(self.claim.level);
        tracing::debug!(pool = self.name(), "rebooted");
    }

    /// Whether the pool, or an ancestor, has been released.
    #[doc(alias = "IsClosed")]
    pub fn is_closed(&self) -> bool {
        self.peek(|ledger| ledger.is_closed(self.claim.level))
    }

    /// Waits until the pool is closed, for jobs that want to wind down. It sees every release from
    /// this call on, even one that is undone before the future is polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let (node, signal) =
            (self.node.clone(), self.engine().update(|ledger| ledger.on_close(self.claim.level)));
        async move {
            wait_for(signal).await;
            drop(node);
        }
    }

    /// Waits until no slot is in use and nothing is queued or waiting. The pool stays open.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn wait_idle(&self) {
        wait_for(self.engine().update(|ledger| ledger.on_idle(self.claim.level))).await;
    }

    /// [Releases](Self::release) the pool, and waits until every slot is free, those of permits and
    /// requests too, and every worker has ended. A subpool waits for its slots only.
    ///
    /// # Errors
    ///
    /// If that takes longer than `timeout`. The work goes on, and this can be called again.
    ///
    /// # Panics
    ///
    /// Outside a runtime with timers.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the pool stays closed.
    #[doc(alias("ReleaseTimeout", "drain"))]
    pub async fn release_timeout(&self, timeout: Duration) -> Result<(), ReleaseTimeout> {
        self.release();
        let drained = async {
            self.wait_idle().await;
            if self.claim.level == ROOT {
                self.engine().tasks_ended().await;
            }
        };
        tokio::time::timeout(timeout, drained)
            .await
            .map_err(|_| ReleaseTimeout { running: self.running() })
    }

    /// Drops the jobs accepted so far: queued ones at once, running ones at their next await.
    /// Waiters, permits, [`run`](Self::run), requests and blocking closures that have started are
    /// left alone, and the pool stays open.
    pub fn abort_all(&self) {
        self.abort();
    }

    /// [`release_timeout`](Self::release_timeout); and if that fails,
    /// [`abort_all`](Self::abort_all) and a wait until those jobs are gone.
    ///
    /// # Errors
    ///
    /// That of `release_timeout`.
    ///
    /// # Panics
    ///
    /// Outside a runtime with timers.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the pool stays closed. If it is dropped within `grace`,
    /// no job is aborted.
    pub async fn shutdown(&self, grace: Duration) -> Result<(), ReleaseTimeout> {
        let drained = self.release_timeout(grace).await;
        if drained.is_err() {
            self.engine().jobs_gone(&self.abort()).await;
        }
        drained
    }

    /// Stops the pool and its descendants from granting slots, so that they behave as full. Work
    /// that has a slot goes on. Releasing the pool, or dropping its last handle, resumes it.
    pub fn pause(&self) {
        self.node.pause();
        tracing::debug!(pool = self.name(), "paused");
    }

    /// Undoes [`pause`](Self::pause) on this pool. A paused ancestor or descendant stays paused.
    pub fn resume(&self) {
        self.engine().update(|ledger| ledger.resume(self.claim.level));
        tracing::debug!(pool = self.name(), "resumed");
    }

    /// Whether the pool, or an ancestor, is paused.
    pub fn is_paused(&self) -> bool {
        self.peek(|ledger| ledger.is_paused(self.claim.level))
    }

    fn abort(&self) -> Aborted {
        tracing::debug!(pool = self.name(), "aborting all jobs");
        self.engine().abort(self.claim.level)
    }
}

async fn wait_for(signal: Option<CancellationToken>) {
    if let Some(signal) = signal {
        signal.cancelled().await;
    }
}
