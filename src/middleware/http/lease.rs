//! A slot lent to a response body for a limited time.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::request_pool::HttpRequestPool;
use crate::limiter::Feedback;
use crate::pool::Slot;
use crate::shim::{self, Mutex};

type RequestSlot = Slot<HttpRequestPool>;

/// Dropping it frees the slot as cancelled, unless the slot is free already.
pub(super) struct Lease {
    tenure: Arc<Mutex<Tenure>>,
    /// A task of its own, because nobody polls a body whose client has stopped reading.
    timer: Option<AbortHandle>,
}

struct Tenure {
    /// Also absent while the body is being polled, so that the poll runs under no lock.
    slot: Option<RequestSlot>,
    over: bool,
}

impl Lease {
    pub(super) fn new(slot: RequestSlot, max: Duration) -> Self {
        let tenure = Arc::new(Mutex::new(Tenure { slot: Some(slot), over: false }));
        let timer = shim::now().checked_add(max).map(|deadline| {
            let (tenure, expiry) = (tenure.clone(), tokio::time::sleep_until(deadline));
            let timer = tokio::spawn(async move {
                expiry.await;
                end(&tenure);
            });
            timer.abort_handle()
        });
        Self { tenure, timer }
    }

    /// Runs `work` as the slot's holder, if the lease still lasts, and reports how it went.
    pub(super) fn hold<R>(
        &self,
        work: impl FnOnce() -> R,
        feedback: impl FnOnce(&R) -> Feedback,
    ) -> R {
        let slot = self.tenure.lock().slot.take();
        let Some(mut slot) = slot else { return work() };
        let result = slot.hold(work);
        slot.report(|| feedback(&result));
        let mut tenure = self.tenure.lock();
        if tenure.over {
            drop(tenure);
            slot.complete();
        } else {
            tenure.slot = Some(slot);
        }
        result
    }

    /// Frees the slot of a body that has reached its end.
    pub(super) fn complete(self) {
        end(&self.tenure);
    }
}

fn end(tenure: &Mutex<Tenure>) {
    let Tenure { slot, .. } =
        std::mem::replace(&mut *tenure.lock(), Tenure { slot: None, over: true });
    if let Some(mut slot) = slot {
        slot.complete();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The timer shares the tenure until its runtime gets round to dropping it.
        let slot = self.tenure.lock().slot.take();
        drop(slot);
        if let Some(timer) = &self.timer {
            timer.abort();
        }
    }
}
