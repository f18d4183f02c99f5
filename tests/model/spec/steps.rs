//! What each step does straight away.

use formic::SubmitError;

use super::{ForEach, Level, Model, Phase, Rank, Until, Watcher, Work};
use crate::script::*;
use crate::view::{Event, Outcome};

impl Model<'_> {
    pub(super) fn take(&mut self, id: Id, step: Step) {
        match step {
            Step::Call(call) => match call.way.stream() {
                Some(stream) => self.offer(id, call, stream),
                None => self.call(id, call, None),
            },
            Step::Nest(holder, call) => self.call(id, call, Some(holder)),
            Step::NestWithoutSlot(holder, call) => {
                self.work_mut(holder).without_slot = Some(Until::Answered);
                self.call(id, call, Some(holder));
            }
            Step::GiveUpSlot(id) => self.work_mut(id).without_slot = Some(Until::Commanded),
            Step::TakeSlotBack(id) => self.work_mut(id).without_slot = Some(Until::Answered),
            Step::Finish(id) => _ = self.work_mut(id).fate.get_or_insert(Outcome::Completed),
            Step::Panic(id) => _ = self.work_mut(id).fate.get_or_insert(Outcome::Panicked),
            Step::Cancel(id) => self.cancel(id),
            Step::Redeem(id, way) => self.redeem(id, way),
            Step::Split(whole, slots) => self.split(whole, id, slots),
            Step::Collect(batch) => self.collect(batch),
            Step::Abandon(batch) => self.abandon(batch),
            Step::AbortGroup => {
                self.members(Batch::Group).into_iter().for_each(|id| self.abort(id))
            }
            Step::Control(level, control) => {
                self.levels[level].kept = true;
                self.control(id, level, control);
            }
            Step::DropHandle(key) => self.levels[key].kept = false,
            Step::Forget(key) => {
                let Level { capacity, closed, paused, .. } = &mut self.levels[key];
                (*capacity, *closed, *paused) = (self.setup.levels[key].capacity, false, false);
            }
            // The pool is not adaptive.
            Step::ReportOverload(_) | Step::Sleep(_) => {}
        }
    }

    fn call(&mut self, first: Id, call: Call, made_by: Option<Id>) {
        let for_each = matches!(call.way, Way::ForEach(_)).then_some(first);
        let has_handle = matches!(call.way, Way::Spawn | Way::TrySpawn | Way::Run);
        let work = Work {
            call,
            phase: Phase::Unseen,
            rank: Rank::Of(call.priority),
            slots: [0; MOST_LEVELS],
            fate: None,
            made_by,
            for_each,
            awaited: has_handle || for_each.is_some() || call.way.batch().is_some(),
            started: false,
            without_slot: None,
        };
        let is_closed = self.is_closed(call.level);
        if for_each.is_some() && !is_closed {
            self.for_each.insert(first, ForEach { level: call.level, made_by, failure: None });
        }
        self.work.insert(first, work);
        self.arrive(first);
        for id in first + 1..first + call.way.jobs() {
            if is_closed {
                self.emit(id, Event::Dropped);
            } else {
                self.work.insert(id, work);
            }
        }
    }

    fn cancel(&mut self, id: Id) {
        let work = self.work_mut(id);
        match (work.call.way, work.for_each) {
            (_, Some(first)) => return self.drop_for_each(first),
            _ if work.is_waiting() => {}
            (Way::Run, _) => work.awaited = false,
            (Way::Spawn | Way::TrySpawn | Way::Reserve | Way::TryReserve, _) => {}
            // Once it is accepted, the caller has no hold on it.
            _ => return,
        }
        self.abort(id);
    }

    /// The fewest that a permit has at any level.
    fn slots_of(&self, id: Id) -> usize {
        let work = &self.work[&id];
        self.setup.path(work.call.level).map(|level| work.slots[level]).fold(usize::MAX, usize::min)
    }

    fn redeem(&mut self, id: Id, way: Way) {
        if self.slots_of(id) == 0 {
            self.count(self.work[&id].call.level, |totals| &mut totals.rejected);
            self.emit(id, Event::Answered(Err(SubmitError::Overload)));
            return self.end(id);
        }
        let work = self.work_mut(id);
        (work.call.way, work.awaited) = (way, way == Way::Spawn);
    }

    fn split(&mut self, whole: Id, id: Id, slots: usize) {
        if slots > self.slots_of(whole) {
            return self.emit(id, Event::Dropped);
        }
        let mut part = self.work[&whole];
        part.call.weight = slots;
        if slots > 0 {
            self.work_mut(whole).call.weight = self.slots_of(whole) - slots;
        }
        for level in self.setup.path(part.call.level) {
            self.work_mut(whole).slots[level] -= slots;
            part.slots[level] = slots;
        }
        self.work.insert(id, part);
        self.note_arrival(id);
        self.accept(id, Phase::Running);
    }

    fn control(&mut self, id: Id, level: LevelId, control: Control) {
        match control {
            Control::Tune(capacity) => self.levels[level].capacity = capacity,
            Control::Pause => self.pause(level),
            Control::Resume => self.levels[level].paused = false,
            Control::Release => self.release(level),
            Control::Reboot => self.levels[level].closed = false,
            Control::AbortAll => self.abort_all(level),
            Control::CancelQueued => {
                let queued = self.ids_within(level, Work::is_queued);
                self.emit(id, Event::Counted(queued.len()));
                queued.into_iter().for_each(|id| self.abort(id));
            }
            Control::Watch(watch) => {
                let deadline = match watch {
                    Watch::Idle | Watch::Vacant | Watch::Closed => None,
                    Watch::ReleaseTimeout => Some(self.now + RELEASE_TIMEOUT),
                    Watch::Shutdown => Some(self.now + GRACE),
                };
                if deadline.is_some() {
                    self.release(level);
                }
                self.watchers.insert(id, Watcher { watch, level, deadline });
            }
        }
    }

    fn release(&mut self, top: LevelId) {
        self.levels[top].closed = true;
        for level in self.level_ids().filter(|&level| self.setup.is_within(level, top)) {
            self.levels[level].paused = false;
        }
        for id in self.ids_within(top, Work::is_waiting) {
            self.refuse(id, SubmitError::Closed);
        }
    }

    fn members(&self, batch: Batch) -> Vec<Id> {
        self.ids(|work| work.call.way.batch() == Some(batch) && work.awaited)
    }

    /// A stream pulls an item while fewer than its look-ahead are pulled and not yet yielded. It
    /// pulls none after a refusal.
    fn offer(&mut self, id: Id, call: Call, stream: Batch) {
        self.collect(stream);
        let capacities = self.setup.path(call.level).map(|level| self.levels[level].capacity);
        let by_default = capacities.fold(usize::MAX, usize::min).checked_mul(4).unwrap_or(4096);
        let members = self.members(stream);
        let is_refused = |id| matches!(self.work[id].phase, Phase::Ended(Outcome::Refused(_)));
        if members.len() < self.setup.lookahead.unwrap_or(by_default)
            && !members.iter().any(is_refused)
        {
            self.call(id, call, None);
            self.collect(stream);
        } else {
            self.emit(id, Event::Dropped);
        }
    }

    fn collect(&mut self, batch: Batch) {
        let mut is_first = true;
        for id in self.members(batch) {
            let in_turn = |outcome| batch.is_ordered() || matches!(outcome, Outcome::Refused(_));
            match self.work[&id].phase {
                Phase::Ended(outcome) if is_first || !in_turn(outcome) => {
                    self.work.remove(&id);
                    self.emit(id, Event::Delivered(outcome));
                }
                _ => is_first = false,
            }
        }
    }

    fn abandon(&mut self, batch: Batch) {
        for id in self.members(batch) {
            self.work_mut(id).awaited = false;
            match self.work[&id].phase {
                Phase::Ended(outcome) => self.deliver(id, outcome),
                _ => self.abort(id),
            }
        }
    }
}
