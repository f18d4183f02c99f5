//! Aborts. Each begins an epoch, and reaches the jobs of earlier ones.

use std::sync::atomic::Ordering::Release;

use super::State;
use crate::effect::Effects;
use crate::job::Header;
use crate::limiter::{LevelId, ROOT};
use crate::scheduler::completion::CompletionId;

impl State {
    fn next_abort_epoch(&mut self) -> u64 {
        self.abort_epoch += 1;
        self.published_epoch.store(self.abort_epoch, Release);
        self.abort_epoch
    }

    /// Aborts the jobs that have been accepted so far at `level` and below.
    pub(crate) fn abort_level(&mut self, level: LevelId, effects: &mut Effects) {
        let epoch = self.next_abort_epoch();
        self.limiter.abort(level, epoch);
        match level {
            ROOT => self.workers.wake_busy(self.workers.all(), effects),
            _ => self.workers.wake_busy(self.limiter.workers_within(level), effects),
        }
    }

    /// Aborts the jobs that have been accepted so far for one completion.
    pub(crate) fn abort_jobs_of(&mut self, id: CompletionId, effects: &mut Effects) {
        if self.completions[id].unfinished == 0 {
            return;
        }
        let epoch = self.next_abort_epoch();
        let completion = &mut self.completions[id];
        completion.aborted_at = epoch;
        let queued = completion.queued.drain(..).filter_map(|id| self.limiter.queued(id));
        for key in queued.chain(completion.stream).collect::<Vec<_>>() {
            self.limiter.cancel(key, |_| true);
        }
        self.workers.wake_busy(completion.workers.iter(|id| self.workers.links(id)), effects);
    }

    /// Whether an abort has reached a job. If none has, the job need not ask again until the next.
    pub(in crate::scheduler) fn is_aborted(&self, header: &mut Header) -> bool {
        let aborted = self.limiter.is_aborted(header.ticket, header.epoch)
            || header.completion.is_some_and(|id| header.epoch < self.completions[id].aborted_at);
        if !aborted {
            header.epoch = self.abort_epoch;
        }
        aborted
    }
}
