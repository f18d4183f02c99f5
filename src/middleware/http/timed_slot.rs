//! A slot that a response body holds until it ends or a deadline passes.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::request_pool::HttpRequestPool;
use crate::limiter::Feedback;
use crate::pool::Slot;
use crate::shim::{self, Mutex};

type RequestSlot = Slot<HttpRequestPool>;

/// Dropping it frees the slot as cancelled, unless the slot is free already.
pub(super) struct TimedSlot {
    state: Arc<Mutex<State>>,
    /// A task of its own, because nobody polls a body whose client has stopped reading.
    timer: Option<AbortHandle>,
}

struct State {
    /// Also absent while the body is being polled, so that the poll runs under no lock.
    slot: Option<RequestSlot>,
    /// Tells a poll that has taken the slot out to free it, and not to put it back.
    ended: bool,
}

impl TimedSlot {
    pub(super) fn new(slot: RequestSlot, max: Duration) -> Self {
        let state = Arc::new(Mutex::new(State { slot: Some(slot), ended: false }));
        let timer = shim::now().checked_add(max).map(|deadline| {
            let (state, expiry) = (state.clone(), tokio::time::sleep_until(deadline));
            let timer = tokio::spawn(async move {
                expiry.await;
                end(&state);
            });
            timer.abort_handle()
        });
        Self { state, timer }
    }

    /// Runs `work` as the slot's holder, and reports how it went. Past the deadline it only runs it.
    pub(super) fn hold<R>(
        &self,
        work: impl FnOnce() -> R,
        feedback: impl FnOnce(&R) -> Feedback,
    ) -> R {
        let slot = self.state.lock().slot.take();
        let Some(mut slot) = slot else { return work() };
        let result = slot.hold(work);
        slot.report(|| feedback(&result));
        let mut state = self.state.lock();
        if state.ended {
            drop(state);
            slot.complete();
        } else {
            state.slot = Some(slot);
        }
        result
    }

    /// Frees the slot of a body that has reached its end.
    pub(super) fn complete(self) {
        end(&self.state);
    }
}

fn end(state: &Mutex<State>) {
    let State { slot, .. } =
        std::mem::replace(&mut *state.lock(), State { slot: None, ended: true });
    if let Some(mut slot) = slot {
        slot.complete();
    }
}

impl Drop for TimedSlot {
    fn drop(&mut self) {
        // An aborted timer keeps the state alive until its runtime drops it, so free the slot here.
        let slot = self.state.lock().slot.take();
        drop(slot);
        if let Some(timer) = &self.timer {
            timer.abort();
        }
    }
}
