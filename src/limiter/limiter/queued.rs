//! Jobs that have been accepted and have no slot yet, on their own or in a stream.

use std::collections::VecDeque;
use std::mem;

use super::{Event, Limiter};
use crate::limiter::entry::{EntryId, Position, State};
use crate::limiter::request::{LevelId, Request, Ticket};
use crate::util::Key;

impl<J> Limiter<J> {
    /// A stream bounds its own jobs, so they take no queue space.
    pub(crate) fn open_stream(&mut self, request: Request, completion: Key) -> Key {
        self.end_plain_queue();
        let key = self.tree.insert(request, State::Stream(Box::default()));
        self.tree.entries[key].completion = Some(completion);
        key
    }

    /// Queues a job behind the other jobs of `stream`.
    #[inline]
    pub(crate) fn enqueue_streamed(&mut self, stream: Key, job: J) {
        let entry = &mut self.tree.entries[stream];
        let State::Stream(jobs) = &mut entry.state else { unreachable!("the entry is a stream") };
        jobs.push_back((job, self.tree.now, self.caller.take()));
        let (level, is_first) = (entry.request.level, jobs.len() == 1);
        self.count_queued(level);
        if is_first {
            self.tree.rejoin(stream);
        }
    }

    #[inline]
    pub(crate) fn has_queued(&self, stream: Key) -> bool {
        self.tree.entries[stream].position != Position::Outside
    }

    pub(crate) fn close_stream(&mut self, stream: Key) {
        self.cancel(stream, |_| true);
        self.deadlock.unblock(&mut self.tree, stream);
        self.remove(stream);
    }

    /// Whether `id` is still a queued job.
    pub(crate) fn queued(&self, id: EntryId) -> Option<Key> {
        self.tree.find(id).filter(|&key| matches!(self.tree.entries[key].state, State::Queued(_)))
    }

    /// Cancels the queued jobs at `top` and below that are `unwanted`. Returns how many they were.
    pub(crate) fn cancel_within(&mut self, top: LevelId, unwanted: impl Fn(&J) -> bool) -> usize {
        if self.stats(top).queued == 0 {
            return 0;
        }
        self.end_plain_queue();
        self.tree.entries_within(top).into_iter().map(|key| self.cancel(key, &unwanted)).sum()
    }

    /// Cancels the queued jobs of one entry that are `unwanted`. Returns how many they were.
    pub(crate) fn cancel(&mut self, key: Key, unwanted: impl Fn(&J) -> bool) -> usize {
        let entry = &mut self.tree.entries[key];
        let request = entry.request;
        let count = match &mut entry.state {
            State::Queued(job) if unwanted(job) => {
                let job = self.take_queued(key, State::Cancelled);
                self.tree.give_back(key);
                self.events.push_back(Event::Cancel(job, Ticket(Some(key))));
                1
            }
            State::Stream(jobs) => {
                let (cancelled, kept): (VecDeque<_>, _) =
                    mem::take(&mut **jobs).into_iter().partition(|(job, ..)| unwanted(job));
                **jobs = kept;
                if jobs.is_empty() {
                    self.tree.give_back(key);
                }
                let count = cancelled.len();
                for (job, _, caller) in cancelled {
                    let own = self.tree.insert(request, State::Cancelled);
                    self.tree.entries[own].caller = caller;
                    self.events.push_back(Event::Cancel(job, Ticket(Some(own))));
                }
                count
            }
            _ => return 0,
        };
        self.tree.update_path(request.level, |level| {
            level.stats.queued -= count;
            level.stats.cancelled += count as u64;
        });
        count
    }

    #[inline]
    pub(super) fn take_queued(&mut self, key: Key, next: State<J>) -> J {
        let entry = &mut self.tree.entries[key];
        let (State::Queued(job), level) =
            (mem::replace(&mut entry.state, next), entry.request.level)
        else {
            unreachable!("the entry is a queued job")
        };
        self.space.give_back(&mut self.tree, level);
        job
    }
}
