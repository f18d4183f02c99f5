//! What follows from a step: first all that the pool does at once, and then one task's next act.

use std::collections::HashSet;

use formic::SubmitError;

use super::{Level, Model, Phase, Rank, Until, Watcher, Work};
use crate::script::*;
use crate::view::Event;

#[derive(Clone, Copy)]
enum Move {
    Arrive(Id),
    /// The first is refused, so that the second can wait.
    Displace(Id, Id),
    Advance(LevelId),
    Enqueue(Id),
    BreakDeadlock(Id),
    ReturnFromWatch(Id),
    GiveUpSlots(Id),
    AskForSlotsBack(Id),
    TimeOut(Id),
    End(Id),
    /// It is aborted before its first poll.
    EndUnstarted(Id),
    ReturnFromForEach(Id),
    DropForEach(Id),
}

impl Model<'_> {
    /// Every state that the model can rest in at the time `until`.
    pub(super) fn futures(self, until: Millis) -> Vec<Self> {
        let (mut open, mut seen, mut resting) = (vec![self], HashSet::new(), Vec::new());
        while let Some(mut model) = open.pop() {
            let mut moves = model.moves_of_the_pool();
            if moves.is_empty() {
                model.just_ended = None;
                moves = model.moves_of_tasks();
            }
            match moves[..] {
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

    fn moves_of_the_pool(&self) -> Vec<Move> {
        if let Some(&id) = self.ids(|work| work.phase == Phase::Arriving).first() {
            return self.victims(id).into_iter().map(|victim| Move::Displace(victim, id)).collect();
        }
        // A level waits for its descendants, which may send up someone of a higher priority.
        let movable: Vec<_> = self.level_ids().filter(|&level| self.can_move(level)).collect();
        let is_lowest = |top: &&LevelId| {
            !movable.iter().any(|level| level != *top && self.setup.is_within(*level, **top))
        };
        if !movable.is_empty() {
            return movable.iter().filter(is_lowest).map(|&level| Move::Advance(level)).collect();
        }
        if let Some(id) = self.next_for_the_queue() {
            return vec![Move::Enqueue(id)];
        }
        if self
            .level_ids()
            .any(|level| matches!(self.deadlocked_calls(level), (ids, true) if !ids.is_empty()))
        {
            return self.deadlock_refusals();
        }
        let met = self.watchers.iter().find(|(_, watcher)| self.is_met(watcher));
        let Some((&id, _)) = met else { return Vec::new() };
        // If a stream's consumer has been polled already, its deadlock is broken first.
        [Move::ReturnFromWatch(id)].into_iter().chain(self.deadlock_refusals()).collect()
    }

    fn deadlock_refusals(&self) -> Vec<Move> {
        let victims = self.level_ids().flat_map(|level| self.deadlocked_calls(level).0);
        victims.map(Move::BreakDeadlock).collect()
    }

    fn moves_of_tasks(&self) -> Vec<Move> {
        // These two go on with the poll in which a call was made.
        if let Some(&id) = self.ids(|work| work.phase == Phase::Unseen).first() {
            return vec![Move::Arrive(id)];
        }
        if let Some(&id) =
            self.ids(|w| w.phase == Phase::Running && w.without_slot.is_some()).first()
        {
            return vec![Move::GiveUpSlots(id)];
        }
        // The order in which work ends only matters to those in line, and to other items.
        let ending: Vec<_> = self.work.keys().copied().filter(|&id| self.can_end(id)).collect();
        let is_contended = self.levels.iter().any(|level| !level.line.is_empty())
            || self.work.values().any(Work::is_released);
        let concerns_nobody = |work: &Work| {
            work.for_each.is_none() && (work.phase == Phase::Cancelled || !is_contended)
        };
        if let Some(&id) = ending.iter().find(|id| concerns_nobody(&self.work[id])) {
            return vec![Move::End(id)];
        }

        let mut moves = self.deadlock_refusals();
        for id in ending {
            moves.push(Move::End(id));
            moves.extend(
                (self.work[&id].is_doomed() && self.can_start(id))
                    .then_some(Move::EndUnstarted(id)),
            );
        }
        for (&id, work) in &self.work {
            let has_waited = work.without_slot == Some(Until::Answered) || work.fate.is_some();
            if work.phase == Phase::Released
                && has_waited
                && !work.is_doomed()
                && !self.is_in_a_call(id)
            {
                moves.push(Move::AskForSlotsBack(id));
            }
            if work.phase == (Phase::Waiting { deadline: Some(self.now) }) {
                moves.push(Move::TimeOut(id));
            }
        }
        for (&first, call) in &self.for_each {
            if call.made_by.is_some_and(|consumer| self.work[&consumer].is_doomed()) {
                moves.push(Move::DropForEach(first));
            } else if self.items(first).is_empty() {
                moves.push(Move::ReturnFromForEach(first));
            }
        }
        moves
    }

    fn after(mut self, next: Move) -> Self {
        match next {
            Move::Arrive(id) => self.arrive(id),
            Move::Displace(victim, id) => {
                self.refuse(victim, SubmitError::Overload);
                if victim != id {
                    self.wait(id);
                }
            }
            Move::Advance(level) => self.advance(level),
            Move::Enqueue(id) => self.accept(id, Phase::Queued),
            Move::BreakDeadlock(id) => self.break_deadlock(id),
            Move::ReturnFromWatch(id) => {
                self.watchers.remove(&id);
                self.emit(id, Event::Returned(Ok(())));
            }
            Move::GiveUpSlots(id) => self.give_up_slots(id),
            Move::AskForSlotsBack(id) => {
                let work = self.work_mut(id);
                (work.phase, work.rank) = (Phase::Returning, Rank::Returning);
                let level = work.call.level;
                self.levels[level].line.push(id);
            }
            Move::TimeOut(id) => self.refuse(id, SubmitError::Timeout),
            Move::End(id) => {
                self.start(id);
                self.end(id);
            }
            Move::EndUnstarted(id) => self.end(id),
            Move::ReturnFromForEach(first) => self.return_from_for_each(first),
            Move::DropForEach(first) => self.drop_for_each(first),
        }
        self
    }

    /// It keeps them if what it awaits is ready at once.
    fn give_up_slots(&mut self, id: Id) {
        let work = self.work[&id];
        if work.without_slot == Some(Until::Commanded) || self.is_in_a_call(id) {
            self.give_back(id, work.call.level);
            self.work_mut(id).phase = Phase::Released;
        } else {
            self.work_mut(id).without_slot = None;
        }
    }

    fn is_met(&self, &Watcher { watch, level, .. }: &Watcher) -> bool {
        let in_line = |id: &Id| self.levels.iter().any(|level| level.line.contains(id));
        match watch {
            Watch::Closed => self.is_closed(level),
            Watch::Vacant => self.ids(|work| work.slots[level] > 0).iter().all(in_line),
            _ => {
                self.figures(level).is_idle()
                    && self.ids_within(level, Work::is_released).is_empty()
            }
        }
    }

    /// With no move left: starts what has its slots, forgets unused keys, and goes on to the next
    /// deadline. Returns whether there was one by `until`.
    fn pass_time(&mut self, until: Millis) -> bool {
        self.ids(|_| true).into_iter().for_each(|id| self.start(id));
        for key in self.keys().filter(|&key| !self.is_remembered(key)).collect::<Vec<_>>() {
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
}
