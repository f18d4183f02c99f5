//! What each step does straight away.

use std::cmp::Reverse;

use formic::SubmitError;

use super::{Model, Phase, Watcher, Work};
use crate::script::*;
use crate::view::{Event, Outcome};

impl Model<'_> {
    pub(super) fn take(&mut self, id: Id, step: Step) {
        match step {
            Step::Call(call @ Call { way: Way::Into(stream), .. }) if stream != Batch::Group => {
                self.offer(id, call, stream);
            }
            Step::Call(call) => self.call(id, call, None),
            Step::Nest(holder, call) => self.call(id, call, Some(holder)),
            Step::Finish(id) => _ = self.work_mut(id).fate.get_or_insert(Outcome::Completed),
            Step::Panic(id) => _ = self.work_mut(id).fate.get_or_insert(Outcome::Panicked),
            Step::Cancel(id) => self.cancel(id),
            Step::Redeem(id, way) => {
                let work = self.work_mut(id);
                (work.call.way, work.awaited) = (way, way == Way::Spawn);
                self.emit(id, Event::Started);
            }
            Step::Collect(batch) => self.collect(batch),
            Step::Abandon(batch) => self.abandon(batch),
            Step::AbortGroup => self.members(Batch::Group).into_iter().for_each(|id| self.doom(id)),
            Step::Control(level, control) => {
                self.levels[level].kept = true;
                self.control(id, level, control);
            }
            Step::Forget(key) => self.levels[key].kept = false,
            Step::Sleep(_) => {}
        }
    }

    fn call(&mut self, id: Id, call: Call, made_by: Option<Id>) {
        let awaited =
            matches!(call.way, Way::Spawn | Way::TrySpawn | Way::Run | Way::ForEach | Way::Into(_));
        let (phase, slots) = (Phase::Arriving, [0; MOST_LEVELS]);
        self.work.insert(id, Work { call, phase, slots, fate: None, made_by, awaited });
        self.arrive(id);
    }

    fn cancel(&mut self, id: Id) {
        let work = self.work_mut(id);
        match work.call.way {
            _ if work.is_waiting() => {}
            Way::Run | Way::ForEach => work.awaited = false,
            Way::Spawn | Way::TrySpawn | Way::Reserve | Way::TryReserve => {}
            // Once it is accepted, the caller has no hold on it.
            _ => return,
        }
        self.doom(id);
    }

    /// A call that the work is in the middle of is dropped with it.
    fn doom(&mut self, id: Id) {
        let inner = self.ids(|work| work.made_by == Some(id) && work.is_waiting());
        for id in inner.into_iter().chain([id]) {
            self.work_mut(id).fate = Some(Outcome::Cancelled);
        }
    }

    fn control(&mut self, id: Id, level: LevelId, control: Control) {
        match control {
            Control::Tune(capacity) => self.levels[level].capacity = capacity,
            Control::Pause => self.pause(level),
            Control::Resume => self.levels[level].paused = false,
            Control::Release => self.release(level),
            Control::Reboot => self.levels[level].closed = false,
            Control::AbortAll => self.abort_all(level),
            Control::Watch(watch) => {
                let deadline = match watch {
                    Watch::Idle | Watch::Closed => None,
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

    /// Whoever has got past `top` and still stands in line goes back to the front, oldest first.
    fn pause(&mut self, top: LevelId) {
        self.levels[top].paused = true;
        let past = self.ids_within(top, |work| work.slots[top] > 0 && work.phase != Phase::Running);
        for level in self.setup.path(top) {
            self.levels[level].line.retain(|id| !past.contains(id));
            past.iter().for_each(|&id| self.work_mut(id).slots[level] = 0);
        }
        let mut line = [past, self.levels[top].line.clone()].concat();
        line.sort_by_key(|id| Reverse(self.standing(top, self.work[id].call)));
        self.levels[top].line = line;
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

    pub(super) fn abort_all(&mut self, top: LevelId) {
        for id in self.ids_within(top, |work| work.is_accepted() && work.call.way.is_job()) {
            self.doom(id);
        }
    }

    fn members(&self, batch: Batch) -> Vec<Id> {
        self.ids(|work| work.call.way == Way::Into(batch) && work.awaited)
    }

    /// A stream pulls an item while fewer jobs than the capacity are unfinished, and fewer than
    /// twice that many are untaken. It pulls none after a refusal.
    fn offer(&mut self, id: Id, call: Call, stream: Batch) {
        self.collect(stream);
        let capacities = self.setup.path(call.level).map(|level| self.levels[level].capacity);
        let window = capacities.fold(usize::MAX, usize::min);
        let members: Vec<_> = self.members(stream).iter().map(|id| self.work[id]).collect();
        let unfinished = members.iter().filter(|work| work.is_accepted()).count();
        let refused = members.iter().any(|w| matches!(w.phase, Phase::Ended(Outcome::Refused(_))));
        if unfinished < window && members.len() < window.saturating_mul(2) && !refused {
            self.call(id, call, None);
            self.collect(stream);
        } else {
            self.emit(id, Event::Dropped);
        }
    }

    fn collect(&mut self, batch: Batch) {
        let mut is_first = true;
        for id in self.members(batch) {
            let in_turn = |outcome| batch == Batch::Map || matches!(outcome, Outcome::Refused(_));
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
                _ => self.doom(id),
            }
        }
    }
}
