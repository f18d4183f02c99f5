//! Work that awaits its own pool, and the call that is refused when no slot can come free.

use formic::SubmitError;

use super::{Model, Phase, Work};
use crate::script::*;
use crate::view::Outcome;

impl Model<'_> {
    /// The calls that pass through `level`, and that work within it awaits, oldest first. Each comes
    /// with that work and its own level.
    fn nested_calls(&self, level: LevelId) -> Vec<(Id, Id, LevelId)> {
        let waiters = self.ids(|work| work.is_waiting() && work.slots[ROOT] == 0);
        let waiters =
            waiters.iter().map(|id| (*id, self.work[id].made_by, self.work[id].call.level));
        // The results of cancelled jobs come without a slot.
        let needs_slots = |first| {
            let items = self.items(first);
            !items.is_empty() && !items.iter().any(|id| self.work[id].is_doomed())
        };
        let streams = self.for_each.iter().filter(|&(&first, _)| needs_slots(first));
        let is_within = |at| self.setup.is_within(at, level);
        let mut calls: Vec<_> = waiters
            .chain(streams.map(|(&first, call)| (first, call.made_by, call.level)))
            .filter_map(|(id, caller, at)| Some((id, caller?, at)))
            .filter(|(_, caller, at)| is_within(*at) && is_within(self.work[caller].call.level))
            .collect();
        calls.sort_unstable();
        calls
    }

    /// If every slot in use at `level` is held by work that awaits it, the calls of which one is
    /// refused. Also says whether that is at once: a stream's consumer may have to be polled first.
    pub(super) fn deadlocked_calls(&self, level: LevelId) -> (Vec<Id>, bool) {
        let (line, released) =
            (&self.levels[level].line, self.ids_within(level, Work::is_released));
        let (calls, slotless): (Vec<_>, Vec<_>) = (self.nested_calls(level).into_iter())
            .partition(|(_, caller, _)| self.work[caller].without_slot.is_none());
        let held_up: usize =
            calls.iter().map(|(_, holder, _)| self.work[holder].slots[level]).sum();
        // Work without its slots can take free ones back and end, unless it awaits the pool too, or
        // already waits for them.
        let is_stuck = |id: &Id| {
            let work = &self.work[id];
            slotless.iter().any(|(_, by, at)| by == id && !self.is_paused(*at))
                || (work.phase == Phase::Returning && !self.is_paused(work.call.level))
        };
        let all_stuck = !released.is_empty() && released.iter().all(is_stuck);
        let may_return = line.is_empty() && !released.is_empty() && !all_stuck;
        let awaits_resume = calls.iter().any(|&(.., at)| self.is_paused(at));
        if held_up == 0 || held_up < self.running(level) || may_return || awaits_resume {
            return (Vec::new(), true);
        }
        let (streams, waiters): (Vec<_>, Vec<_>) =
            calls.iter().map(|&(id, ..)| id).partition(|id| self.for_each.contains_key(id));
        let has_queued = |first: &Id| self.items(*first).iter().any(|id| self.work[id].is_queued());
        let mut victims: Vec<_> = streams.iter().copied().filter(has_queued).collect();
        victims.extend(waiters.last());
        // Otherwise their jobs have given up their slots, and one may want them back.
        let returns = line.iter().any(|id| self.work[id].phase == Phase::Returning);
        if victims.is_empty() && (returns || all_stuck) {
            victims.clone_from(&streams);
        }
        (victims, streams.is_empty())
    }

    /// A stream loses the items that are stuck.
    pub(super) fn break_deadlock(&mut self, id: Id) {
        let Some(call) = self.for_each.get_mut(&id) else {
            return self.refuse(id, SubmitError::WouldDeadlock);
        };
        call.failure = Some((id, Outcome::Refused(SubmitError::WouldDeadlock)));
        let (level, consumer) = (call.level, call.made_by);
        if consumer.is_some_and(|consumer| !self.work[&consumer].is_doomed()) {
            self.count(level, |totals| &mut totals.rejected);
        }
        let (queued, others): (Vec<_>, Vec<_>) =
            self.items(id).into_iter().partition(|id| self.work[id].is_queued());
        let stuck = if queued.is_empty() { others } else { queued };
        stuck.into_iter().for_each(|id| self.abort(id));
    }
}
