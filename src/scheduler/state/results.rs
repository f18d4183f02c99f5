//! What a receiver of results does under the lock.

use std::sync::Arc;
use std::task::Waker;

use super::State;
use crate::effect::Effects;
use crate::limiter::{Request, Ticket};
use crate::scheduler::completion::{Collected, Completion, CompletionId, Interest};
use crate::scheduler::result_cell::ResultCell;
use crate::shim::AtomicBool;

impl State {
    /// For one job. It is forgotten as soon as `cell` is filled.
    #[inline]
    pub(crate) fn open_completion_for(&mut self, cell: ResultCell) -> CompletionId {
        let mut completion = Completion::default();
        completion.cell = Some(cell);
        self.completions.insert(completion)
    }

    /// For a group or a stream.
    #[inline]
    pub(crate) fn open_completion(&mut self, fails_fast: bool) -> CompletionId {
        let mut completion = Completion::default();
        completion.fails_fast = fails_fast;
        self.completions.insert(completion)
    }

    /// Fetches the jobs that have ended. If there are none, it registers `receiver`, and returns false.
    #[inline]
    pub(crate) fn collect(
        &mut self,
        id: CompletionId,
        empty: &mut Collected,
        receiver: Option<(&Waker, Interest)>,
        effects: &mut Effects,
    ) -> bool {
        let completion = &mut self.completions[id];
        let any = completion.collect(empty);
        if let (false, Some((waker, interest))) = (any, receiver) {
            completion.register(waker, interest, effects);
            if !completion.stream.is_some_and(|stream| self.limiter.has_queued(stream)) {
                completion.stop_batching(effects);
            }
        }
        any
    }

    pub(crate) fn watch_completion(&mut self, id: CompletionId) -> Arc<AtomicBool> {
        self.completions[id].watch()
    }

    /// The work of `holder` waits for the results of a stream.
    pub(crate) fn block_on_stream(
        &mut self,
        holder: &mut Ticket,
        id: CompletionId,
        request: Request,
        without_slots: bool,
    ) {
        if !self.completions[id].has_jobs_to_drop() {
            let stream = self.stream_of(id, request);
            self.limiter.block(holder, stream, without_slots);
        }
    }

    /// The receiver is going, and has collected what there was. Jobs that have not ended go on, and
    /// their results are dropped.
    #[inline]
    pub(crate) fn close_completion(&mut self, id: CompletionId, effects: &mut Effects) {
        let completion = &mut self.completions[id];
        completion.detach(effects);
        if let Some(stream) = completion.stream.take() {
            self.limiter.close_stream(stream);
        }
        self.forget_if_done(id);
    }

    #[inline]
    pub(super) fn forget_if_done(&mut self, id: CompletionId) {
        if self.completions[id].unfinished == 0 {
            self.completions.remove(id);
        }
    }
}
