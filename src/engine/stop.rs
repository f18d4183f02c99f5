//! Aborting jobs, and waiting for workers to end.

use std::pin::pin;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::crew::Crew;
use super::{Engine, Ledger};
use crate::admission::{LevelId, Ticket};

impl Engine {
    /// Aborts the jobs accepted so far at `level` and below. The signal fires when they are gone.
    pub(crate) fn abort(self: &Arc<Self>, level: LevelId) -> CancellationToken {
        let gone = CancellationToken::new();
        let sweep = Arc::new(gone.clone().drop_guard());
        let (queued, aborted) = self.update(|ledger| ledger.abort(level));
        self.discard(queued);
        for crew in self.crews.all() {
            let (unstarted, workers) =
                crew.update(self, |roster, _| roster.abort(&aborted, &sweep));
            unstarted.into_iter().for_each(|task| _ = self.cancel_lazily(pin!(Some(task))));
            self.wake(workers);
        }
        self.settle();
        gone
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
            if !self.admission.notices.winding_down()
                || self.crews.all().iter().all(|crew| crew.is_gone())
            {
                return;
            }
            changed.await;
        }
    }
}
