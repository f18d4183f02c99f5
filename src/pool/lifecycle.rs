//! Pausing, closing, draining and reopening.
//!
//! Each call reaches a pool's subpools and keys, and never its parent.

use std::time::Duration;

use super::handle::Pool;
use crate::limiter::{Condition, Limiter, ROOT};
use crate::util::Signal;
use crate::{ReleaseTimeout, shim};

impl Pool {
    /// Closes the pool and its descendants, and resumes any that are paused. Waiters and later
    /// callers get [`Closed`](crate::SubmitError::Closed). Accepted jobs and permits stay good, and
    /// workers end once they are idle.
    #[doc(alias = "close")]
    pub fn release(&self) {
        self.configure("released", None, Limiter::close);
    }

    /// Reopens a released pool, unless an ancestor is closed. It is safe straight after
    /// [`release`](Self::release): old jobs still count and old waiters still get `Closed`. A drain
    /// under way goes on until the pool is idle or its deadline passes.
    #[doc(alias = "reopen")]
    pub fn reboot(&self) {
        self.configure("rebooted", None, Limiter::reopen);
    }

    /// Whether the pool, or an ancestor, has been released.
    #[doc(alias = "IsClosed")]
    pub fn is_closed(&self) -> bool {
        self.scheduler().read(|state| state.limiter.is_closed(self.request.level))
    }

    /// Waits until the pool is closed, for jobs that want to wind down. It sees every release from
    /// this call on, even one that is undone before the future is polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.wait_for(
            self.scheduler().update(|state, _| state.limiter.watch_close(self.node.level)),
        )
    }

    /// Waits until no slot is in use and nothing is queued or waiting. The pool stays open.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn wait_idle(&self) {
        self.watch(Condition::Idle).await;
    }

    /// Waits until no work has a slot, whatever is queued or waiting. After [`pause`](Self::pause),
    /// this is how to let what is running finish.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = formic::Pool::builder(1).queue(10).build()?;
    /// let running = pool.reserve().await?;
    /// pool.submit(async { unreachable!() }).await?;
    ///
    /// pool.pause();
    /// running.submit(async { println!("finishes") })?;
    /// pool.wait_vacant().await;
    /// assert_eq!(pool.cancel_queued(), 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn wait_vacant(&self) {
        self.watch(Condition::Vacant).await;
    }

    /// [Releases](Self::release) the pool, and waits until every slot is free, those of permits and
    /// requests too, and every worker has ended. A subpool waits for its slots only. What is left of
    /// `timeout`, up to 1 s, goes to handing a fleet's slots back to its store.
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
        let began = shim::now();
        let drained = async {
            self.watch(Condition::Drained).await;
            if self.request.level == ROOT {
                self.scheduler().update(|state, _| state.watch_tasks()).wait().await;
            }
        };
        tokio::time::timeout(timeout, drained)
            .await
            .map_err(|_| ReleaseTimeout { running: self.running() })?;
        let left = timeout.saturating_sub(began.elapsed());
        self.scheduler().lease_tasks.flush(self.request.level, left).await;
        Ok(())
    }

    /// Aborts the jobs accepted so far. Queued ones leave the queue and the counts at once, and
    /// running ones end at their next await. Each is dropped on its own runtime, never inside this
    /// call.
    ///
    /// Waiters, permits, [`run`](Self::run), requests and blocking closures that have started are
    /// left alone, and the pool stays open.
    pub fn abort_all(&self) {
        self.log("aborting all jobs", None);
        self.scheduler().update(|state, effects| state.abort_level(self.request.level, effects));
    }

    /// Aborts the jobs that have no slot yet, as [`abort_all`](Self::abort_all) does, and returns
    /// how many they were. Running jobs and waiters go on.
    pub fn cancel_queued(&self) -> usize {
        self.log("cancelling queued jobs", None);
        self.scheduler()
            .update(|state, _| state.limiter.cancel_within(self.request.level, |_| true))
    }

    /// [`release_timeout`](Self::release_timeout); and if that fails,
    /// [`abort_all`](Self::abort_all) and a wait until the aborted jobs have been dropped. After the
    /// grace it does not wait for what it can't abort, such as permits and blocking closures.
    ///
    /// # Errors
    ///
    /// If the pool did not drain within `grace`, so that its jobs were aborted.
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
            self.abort_all();
            self.watch(Condition::AbortedJobsDropped).await;
            self.scheduler().lease_tasks.flush(self.request.level, Duration::MAX).await;
        }
        drained
    }

    /// Stops the pool and its descendants from granting slots, so that they behave as full. Work
    /// that has a slot goes on. Releasing the pool resumes it, and so does dropping its last handle,
    /// unless it is a key of a [`Keyed`](crate::Keyed) that has not been dropped.
    pub fn pause(&self) {
        self.node.note_pause();
        self.configure("paused", None, Limiter::pause);
    }

    /// Undoes [`pause`](Self::pause) on this pool. A paused ancestor or descendant stays paused.
    pub fn resume(&self) {
        self.configure("resumed", None, Limiter::resume);
    }

    /// Whether the pool, or an ancestor, is paused.
    pub fn is_paused(&self) -> bool {
        self.scheduler().read(|state| state.limiter.is_paused(self.request.level))
    }

    /// Sees the condition from this call on, and not only from the first poll.
    fn watch(&self, condition: Condition) -> impl Future<Output = ()> + use<> {
        let level = self.request.level;
        self.wait_for(self.scheduler().update(|state, _| state.limiter.watch(level, condition)))
    }

    fn wait_for(&self, signal: Option<Signal>) -> impl Future<Output = ()> + use<> {
        // The signal is stored in the level, which must outlive the wait.
        let node = self.node.clone();
        async move {
            if let Some(signal) = signal {
                signal.wait().await;
            }
            drop(node);
        }
    }
}
