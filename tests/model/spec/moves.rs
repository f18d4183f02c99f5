//! What a pool does by itself.

use std::cmp::Reverse;
use std::collections::HashSet;

use formic::SubmitError;

use super::{Level, Model, Phase, Watcher, Work};
use crate::script::*;
use crate::view::{Event, Outcome};

#[derive(Clone, Copy)]
enum Move {
    /// The head of this level's line takes its slots.
    Serve(LevelId),
    Enqueue(Id),
    Refuse(Id, SubmitError),
    End(Id),
    /// A paused key has lost its last handle.
    Resume(LevelId),
}

impl Model<'_> {
    /// Every state that the model can rest in at the time `until`.
    pub(super) fn futures(self, until: Millis) -> Vec<Self> {
        let (mut open, mut seen, mut resting) = (vec![self], HashSet::new(), Vec::new());
        while let Some(mut model) = open.pop() {
            match model.moves()[..] {
                [] if !model.pass_time(until) => resting.push(model),
                [] => open.push(model),
                [only] => open.push(model.after(only)),
                ref several if seen.insert(model.clone()) => {
                    open.extend(several.iter().map(|&next| model.clone().after(next)));
                }
                _ => {}
            }
        }
        resting
    }

    fn moves(&self) -> Vec<Move> {
        let servable = self.level_ids().filter(|&level| self.can_serve(level));
        let mut moves: Vec<_> = servable.map(Move::Serve).collect();
        moves.extend(self.next_for_the_queue().map(Move::Enqueue));
        if moves.is_empty() {
            let stuck = self.level_ids().filter_map(|level| self.deadlocked_waiter(level));
            moves.extend(stuck.map(|id| Move::Refuse(id, SubmitError::WouldDeadlock)));
        }
        let overdue = self.ids(|work| work.phase == Phase::Waiting { deadline: Some(self.now) });
        moves.extend(overdue.into_iter().map(|id| Move::Refuse(id, SubmitError::Timeout)));
        // The order in which work ends only matters to those in line.
        let orders = if self.levels.iter().all(|l| l.line.is_empty()) { 1 } else { usize::MAX };
        let ending = self.work.keys().filter(|&&id| self.can_end(id));
        moves.extend(ending.take(orders).map(|&id| Move::End(id)));
        let deserted = self.keys().filter(|&key| self.levels[key].paused && !self.has_handle(key));
        moves.extend(deserted.map(Move::Resume));
        moves
    }

    fn after(mut self, next: Move) -> Self {
        match next {
            Move::Serve(level) => self.serve(level),
            Move::Enqueue(id) => self.accept(id, Phase::Queued),
            Move::Refuse(id, reason) => self.refuse(id, reason),
            Move::End(id) => self.end(id),
            Move::Resume(key) => self.levels[key].paused = false,
        }
        self
    }

    /// With no move left: lets one watcher return, or else forgets unused keys and goes on to the
    /// next deadline. Returns whether anything happened by `until`.
    fn pass_time(&mut self, until: Millis) -> bool {
        for (id, Watcher { watch, level, .. }) in self.watchers.clone() {
            let figures = self.figures(level);
            let is_met = if watch == Watch::Closed { figures.closed } else { figures.is_idle() };
            if is_met {
                self.watchers.remove(&id);
                self.emit(id, Event::Returned(Ok(())));
                return true;
            }
        }
        for key in self.keys().filter(|&key| !self.is_in_use(key)).collect::<Vec<_>>() {
            self.levels[key] = Level::new(&self.setup.levels[key]);
        }
        let of_waiters = self.work.iter().filter_map(|(&id, work)| match work.phase {
            Phase::Waiting { deadline } => Some((deadline?, id)),
            _ => None,
        });
        let of_watchers = self.watchers.iter().filter_map(|(&id, w)| Some((w.deadline?, id)));
        let due = of_waiters.chain(of_watchers).min().filter(|&(at, _)| at <= until);
        self.now = due.map_or(until, |(at, _)| at);
        due.inspect(|&(_, id)| self.give_up_watching(id)).is_some()
    }

    fn give_up_watching(&mut self, id: Id) {
        let Some(Watcher { watch, level, .. }) = self.watchers.remove(&id) else { return };
        self.emit(id, Event::Returned(Err(self.running(level))));
        if watch == Watch::Shutdown {
            self.abort_all(level);
        }
    }

    pub(super) fn arrive(&mut self, id: Id) {
        let call = self.work[&id].call;
        if self.is_closed(call.level) {
            return self.refuse(id, SubmitError::Closed);
        }
        let is_clear = |level| self.place_in_line(level, call) == 0 && self.fits(level, call);
        if call.way.is_streamed() || (call.way.is_job() && self.has_room()) {
            self.accept(id, Phase::Queued);
        } else if self.setup.path(call.level).all(is_clear) {
            // It is served at every level as soon as it joins the line.
            self.work_mut(id).phase = Phase::Waiting { deadline: None };
        } else if !call.way.may_wait() || self.setup.nonblocking {
            return self.refuse(id, SubmitError::Overload);
        } else if let Some(crowd) = self.crowd_in_the_way(call.level) {
            let lower = crowd.into_iter().filter(|id| self.work[id].call.priority < call.priority);
            let displaced = lower.min_by_key(|id| (self.work[id].call.priority, Reverse(*id)));
            self.refuse(displaced.unwrap_or(id), SubmitError::Overload);
            return displaced.into_iter().for_each(|_| self.arrive(id));
        } else {
            let wait = call.max_wait.or(self.setup.max_wait);
            let deadline = wait.map(|wait| self.now.saturating_add(wait));
            self.work_mut(id).phase = Phase::Waiting { deadline };
        }
        self.join_line(call.level, id);
    }

    /// The waiters of the nearest level that has all it may have.
    fn crowd_in_the_way(&self, home: LevelId) -> Option<Vec<Id>> {
        self.setup.path(home).find_map(|level| {
            let waiters = self.ids_within(level, Work::is_waiting);
            (waiters.len() >= self.setup.levels[level].max_waiting?).then_some(waiters)
        })
    }

    fn has_room(&self) -> bool {
        let takes_room = |work: &Work| work.phase == Phase::Queued && !work.call.way.is_streamed();
        self.ids(takes_room).len() < self.setup.queue
    }

    fn next_for_the_queue(&self) -> Option<Id> {
        let with_jobs = self.ids(|w| w.is_waiting() && w.call.way.is_job() && !w.is_doomed());
        let first = with_jobs.into_iter().min_by_key(|id| Reverse(self.work[id].call.priority));
        first.filter(|_| self.has_room())
    }

    /// Behind everyone of its priority or higher.
    fn place_in_line(&self, level: LevelId, call: Call) -> usize {
        let own = self.standing(level, call);
        self.levels[level]
            .line
            .partition_point(|id| self.standing(level, self.work[id].call) >= own)
    }

    fn join_line(&mut self, level: LevelId, id: Id) {
        let place = self.place_in_line(level, self.work[&id].call);
        self.levels[level].line.insert(place, id);
        if place == 0 && self.can_serve(level) {
            self.serve(level);
        }
    }

    fn slots_for(&self, level: LevelId, call: Call) -> usize {
        call.weight.min(self.levels[level].capacity)
    }

    fn fits(&self, level: LevelId, call: Call) -> bool {
        let free = self.levels[level].capacity.saturating_sub(self.running(level));
        !self.is_paused(level) && self.slots_for(level, call) <= free
    }

    fn can_serve(&self, level: LevelId) -> bool {
        self.levels[level].line.first().is_some_and(|id| self.fits(level, self.work[id].call))
    }

    fn serve(&mut self, level: LevelId) {
        let id = self.levels[level].line.remove(0);
        let work = self.work[&id];
        self.work_mut(id).slots[level] = self.slots_for(level, work.call);
        if let Some(parent) = self.setup.levels[level].parent {
            return self.join_line(parent, id);
        }
        if work.is_doomed() {
            return;
        }
        if work.is_waiting() {
            self.accept(id, Phase::Running);
        }
        self.work_mut(id).phase = Phase::Running;
        if !work.call.way.is_permit() {
            self.emit(id, Event::Started);
        }
    }

    /// If every slot in use is held by work that waits for this level, the newest of its calls.
    fn deadlocked_waiter(&self, level: LevelId) -> Option<Id> {
        if self.levels[level].line.is_empty() || self.is_paused(level) {
            return None;
        }
        let held_up = |work: &Work| work.made_by.map_or(0, |by| self.work[&by].slots[level]);
        let nested = self.ids_within(level, |work| work.is_waiting() && held_up(work) > 0);
        let slots: usize = nested.iter().map(|id| held_up(&self.work[id])).sum();
        nested.last().copied().filter(|_| slots == self.running(level))
    }

    fn can_end(&self, id: Id) -> bool {
        let work = &self.work[&id];
        let is_due = match work.phase {
            Phase::Running => work.fate.is_some(),
            Phase::Queued | Phase::Waiting { .. } => work.is_doomed(),
            Phase::Arriving | Phase::Ended(_) => false,
        };
        is_due && self.ids(|inner| inner.made_by == Some(id) && inner.is_waiting()).is_empty()
    }

    fn accept(&mut self, id: Id, phase: Phase) {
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
        self.vacate(id);
        if matches!(work.call.way, Way::Into(Batch::Map | Batch::MapUnordered)) {
            self.deliver(id, Outcome::Refused(reason));
        } else {
            self.work.remove(&id);
        }
    }

    fn end(&mut self, id: Id) {
        let work = self.work[&id];
        self.vacate(id);
        if work.is_waiting() {
            self.work.remove(&id);
            return;
        }
        let outcome = work.fate.filter(|_| !work.call.way.is_permit());
        let outcome = outcome.unwrap_or(Outcome::Completed);
        self.count(work.call.level, |totals| match outcome {
            Outcome::Completed => &mut totals.completed,
            Outcome::Panicked => &mut totals.panicked,
            _ => &mut totals.cancelled,
        });
        self.deliver(id, outcome);
    }

    fn vacate(&mut self, id: Id) {
        self.levels.iter_mut().for_each(|level| level.line.retain(|&other| other != id));
        self.work_mut(id).slots = [0; MOST_LEVELS];
        self.emit(id, Event::Dropped);
    }

    pub(super) fn deliver(&mut self, id: Id, outcome: Outcome) {
        let work = self.work_mut(id);
        match (work.awaited, work.call.way) {
            (true, Way::Into(_)) => return work.phase = Phase::Ended(outcome),
            (true, _) => self.emit(id, Event::Delivered(outcome)),
            (false, _) if outcome == Outcome::Panicked => self.emit(id, Event::PanicHandled),
            (false, _) => {}
        }
        self.work.remove(&id);
    }
}
