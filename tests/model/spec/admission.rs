//! Who is accepted, who waits, and who is refused.

use std::cmp::Reverse;

use formic::SubmitError;

use super::{Model, Phase, Work};
use crate::script::*;
use crate::view::{Event, Outcome};

impl Model<'_> {
    pub(super) fn arrive(&mut self, id: Id) {
        self.work_mut(id).phase = Phase::Arriving;
        let call = self.work[&id].call;
        if self.is_closed(call.level) {
            return self.refuse(id, SubmitError::Closed);
        }
        if call.way.is_streamed() || (call.way.is_job() && self.may_queue(call.level)) {
            self.accept(id, Phase::Queued);
            // A stream has one place in line, which its oldest queued job takes.
            if self.next_of_stream(id).is_none_or(|oldest| oldest == id) {
                self.enter(id);
            }
        } else if self.is_clear_for(call) {
            self.work_mut(id).phase = Phase::Waiting { deadline: None };
            self.enter(id);
        } else if !call.way.may_wait() || self.setup.nonblocking {
            self.refuse(id, SubmitError::Overload);
        } else {
            self.wait(id);
        }
    }

    /// The caller stays `Arriving` while a level has all the waiters that it may have.
    pub(super) fn wait(&mut self, id: Id) {
        let call = self.work[&id].call;
        match call.max_wait.or(self.setup.max_wait) {
            Some(0) => self.refuse(id, SubmitError::Timeout),
            _ if self.full_level(call.level).is_some() => {}
            wait => {
                let deadline = wait.map(|wait| self.now.saturating_add(wait));
                self.work_mut(id).phase = Phase::Waiting { deadline };
                self.enter(id);
            }
        }
    }

    pub(super) fn accept(&mut self, id: Id, phase: Phase) {
        self.work_mut(id).phase = phase;
        self.count(self.work[&id].call.level, |totals| &mut totals.accepted);
        self.emit(id, Event::Answered(Ok(())));
    }

    pub(super) fn refuse(&mut self, id: Id, reason: SubmitError) {
        let work = self.work[&id];
        // A caller that is being dropped never hears of it.
        if !work.is_doomed() {
            self.count(work.call.level, |totals| &mut totals.rejected);
            self.emit(id, Event::Answered(Err(reason)));
        }
        self.discard(id);
        if work.call.way.stream().is_some() {
            self.deliver(id, Outcome::Refused(reason));
        } else {
            self.work.remove(&id);
        }
    }

    // Queue space.

    /// Streams take none.
    fn space_used(&self, level: LevelId) -> usize {
        self.ids_within(level, |work| work.is_queued() && !work.call.way.is_streamed()).len()
    }

    /// A key may have its own bound, or else fewer than there is space left.
    fn may_queue(&self, level: LevelId) -> bool {
        let (left, limit) = (self.setup.queue - self.space_used(ROOT), self.setup.levels[level]);
        left > 0 && (!limit.is_key || self.space_used(level) < limit.max_queued.unwrap_or(left))
    }

    /// Keys that share the space by what is left take turns, least used first. Otherwise it goes by
    /// priority and arrival.
    pub(super) fn next_for_the_queue(&self) -> Option<Id> {
        let wants_space =
            |work: &Work| work.is_waiting() && work.call.way.is_job() && !work.is_doomed();
        let candidates = self.ids(|work| wants_space(work) && self.may_queue(work.call.level));
        candidates.into_iter().min_by_key(|id| {
            let Call { level, priority, .. } = self.work[id].call;
            let Limit { is_key, max_queued, .. } = self.setup.levels[level];
            let used = if is_key && max_queued.is_none() { self.space_used(level) } else { 0 };
            (used, Reverse(priority))
        })
    }

    // `max_waiting`.

    fn waiters_within(&self, level: LevelId) -> Vec<Id> {
        self.ids_within(level, Work::is_waiting)
    }

    fn own_waiters(&self, level: LevelId) -> Vec<Id> {
        self.ids(|work| work.is_waiting() && work.call.level == level)
    }

    /// The nearest level that has all the waiters that it may have.
    fn full_level(&self, home: LevelId) -> Option<LevelId> {
        let bound = |level: LevelId| self.setup.levels[level].max_waiting.unwrap_or(usize::MAX);
        self.setup.path(home).find(|&level| self.waiters_within(level).len() >= bound(level))
    }

    /// Who may be refused so that the caller `id` can wait. That may be the caller itself.
    pub(super) fn victims(&self, id: Id) -> Vec<Id> {
        let Call { level: home, priority, .. } = self.work[&id].call;
        let full = self.full_level(home).expect("the caller would be waiting");
        let priority_of = |id: &Id| self.work[id].call.priority;
        let mut victims = Vec::new();

        // From its own level upwards, it displaces one of a branch with far more waiters.
        let mut ours = self.own_waiters(home).len();
        for fork in self.setup.path(home).filter(|&fork| self.setup.is_within(fork, full)) {
            let (theirs, floods) = self.floods(fork);
            if is_far_more(theirs, ours) {
                let last = floods.iter().filter_map(|&level| self.last(self.own_waiters(level)));
                let (displaced, spared): (Vec<_>, Vec<_>) =
                    last.partition(|id| priority_of(id) <= priority);
                victims.extend(displaced);
                if spared.is_empty() {
                    return victims;
                }
            }
            ours = self.waiters_within(fork).len();
        }

        // Or else one of a lower priority: of its own level, if that is the one with far more.
        let last_if_lower = |ids| self.last(ids).filter(|id| priority_of(id) < priority);
        victims.push(last_if_lower(self.waiters_within(full)).map_or(id, |lowest| {
            let (ours, theirs) = (self.own_waiters(home), self.work[&lowest].call.level);
            let floods = is_far_more(ours.len(), self.own_waiters(theirs).len());
            last_if_lower(ours).filter(|_| floods).unwrap_or(lowest)
        }));
        victims
    }

    /// The newest of the lowest priority.
    fn last(&self, waiters: Vec<Id>) -> Option<Id> {
        waiters.into_iter().min_by_key(|id| (self.work[id].call.priority, Reverse(*id)))
    }

    /// The waiters of the largest branch of `fork`, whose own waiters count as one branch, and the
    /// levels that following the largest branch at each fork can lead to.
    fn floods(&self, fork: LevelId) -> (usize, Vec<LevelId>) {
        let children = self.level_ids().filter(|&l| self.setup.levels[l].parent == Some(fork));
        let mut branches: Vec<_> = children
            .map(|child| (self.waiters_within(child).len(), self.floods(child).1))
            .collect();
        branches.push((self.own_waiters(fork).len(), vec![fork]));
        let most = branches.iter().map(|&(waiters, _)| waiters).fold(0, usize::max);
        branches.retain(|&(waiters, _)| waiters == most);
        (most, branches.into_iter().flat_map(|(_, levels)| levels).collect())
    }
}

/// At least twice as many as there would be with the newcomer.
fn is_far_more(theirs: usize, ours: usize) -> bool {
    theirs >= 2 * (ours + 1)
}
