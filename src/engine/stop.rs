//! Aborting jobs, and waiting for workers to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use tokio_util::sync::CancellationToken;

use super::crew::{Crew, Sweep};
use super::{Engine, Ledger};
use crate::admission::{Aborted, LevelId, Ticket};

impl Engine {
    /// Aborts the jobs accepted so far at `level` and below.
    pub(crate) fn abort(self: &Arc<Self>, level: LevelId) -> Aborted {
        let (queued, aborted) = self.update(|ledger| ledger.abort(level));
        self.discard(queued);
        self.sweep(&aborted, None);
        aborted
    }

    /// Waits until the jobs of an abort are gone.
    pub(crate) async fn jobs_gone(self: &Arc<Self>, aborted: &Aborted) {
        self.transit_over().await;
        let gone = CancellationToken::new();
        self.sweep(aborted, Some(&Arc::new(gone.clone().drop_guard())));
        gone.cancelled().await;
        for crew in self.crews.all() {
            let frees = crew.lock().take_frees();
            self.settle_after(frees);
        }
        self.transit_over().await;
    }

    /// Jobs and slots between the ledger and a crew are in neither, for a few instructions.
    async fn transit_over(&self) {
        while self.in_transit.load(Acquire) > 0 {
            tokio::task::yield_now().await;
        }
    }

    /// Cancels the aborted jobs that have no worker, and wakes the workers of the others.
    fn sweep(self: &Arc<Self>, aborted: &Aborted, sweep: Option<&Sweep>) {
        for crew in self.crews.all() {
            let (unstarted, workers) = crew.lock().abort(aborted, sweep);
            unstarted.into_iter().for_each(|job| _ = self.cancel_lazily(job));
            self.wake(workers);
        }
        self.settle();
    }

    /// Cancels one job if it is still queued.
    pub(crate) fn withdraw(self: &Arc<Self>, ticket: Ticket) {
        self.discard(self.update(|ledger| ledger.withdraw(ticket)));
    }

    pub(super) fn withdraw_jobs_of(self: &Arc<Self>, crew: &Arc<Crew>) {
        let is_for_crew =
            |_: &Ledger, _, queued: &super::Queued| Arc::ptr_eq(self.crews.get(&queued.crew), crew);
        self.discard(self.update(|ledger| ledger.withdraw_all(is_for_crew)));
    }

    pub(crate) fn reopen(self: &Arc<Self>, level: LevelId) {
        self.update(|ledger| ledger.reopen(level));
        self.drained.notify_waiters();
    }

    /// Waits until every task of the pool has ended, or the pool has reopened.
    pub(crate) async fn tasks_ended(&self) {
        loop {
            let changed = self.drained.notified();
            if !self.admission.peek(Ledger::is_winding_down)
                || self.crews.all().iter().all(|crew| crew.lock().is_gone())
            {
                return;
            }
            changed.await;
        }
    }
}
