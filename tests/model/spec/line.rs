//! The order in which slots are granted, at each level from a caller's own up to the root.

use std::cmp::Reverse;

use super::{Level, Model, Phase, Rank};
use crate::script::*;

impl Model<'_> {
    /// Whether a newcomer would pass nobody, and find its slots free at every level.
    pub(super) fn is_clear_for(&self, call: Call) -> bool {
        self.setup.path(call.level).all(|level| {
            self.highest_rank(level) < Some(Rank::Of(call.priority)) && self.fits(level, call)
        })
    }

    /// Joins the line of its own level, as a newcomer.
    pub(super) fn enter(&mut self, id: Id) {
        self.note_arrival(id);
        self.levels[self.work[&id].call.level].line.push(id);
    }

    pub(super) fn note_arrival(&mut self, id: Id) {
        self.arrivals.retain(|&other| other != id);
        self.arrivals.push(id);
    }

    /// Leaves whatever line it is in, and frees its slots at `lowest` and above.
    pub(super) fn give_back(&mut self, id: Id, lowest: LevelId) {
        for level in self.setup.path(lowest) {
            self.levels[level].line.retain(|&other| other != id);
            self.work_mut(id).slots[level] = 0;
        }
    }

    /// The oldest queued job of the stream that `id` belongs to.
    pub(super) fn next_of_stream(&self, id: Id) -> Option<Id> {
        let own = Some(self.work[&id]).filter(|work| work.call.way.is_streamed())?;
        let queued = self.ids(|work| {
            work.is_queued() && (work.call.way, work.for_each) == (own.call.way, own.for_each)
        });
        queued.first().copied()
    }

    fn age(&self, id: Id) -> Reverse<Option<usize>> {
        Reverse(self.arrivals.iter().position(|&other| other == id))
    }

    fn highest_rank(&self, level: LevelId) -> Option<Rank> {
        self.levels[level].line.iter().map(|id| self.work[id].rank).max()
    }

    /// A key of limit 1 does, though work that takes its slot back still goes first.
    fn keeps_arrival_order(&self, level: LevelId) -> bool {
        self.setup.levels[level].is_key
            && self.levels[level].capacity == 1
            && self.highest_rank(level) != Some(Rank::Returning)
    }

    fn head(&self, level: LevelId) -> Option<Id> {
        let mut line = self.levels[level].line.iter().copied();
        if self.keeps_arrival_order(level) {
            line.max_by_key(|&id| self.age(id))
        } else {
            line.find(|id| Some(self.work[id].rank) == self.highest_rank(level))
        }
    }

    fn slots_for(&self, level: LevelId, call: Call) -> usize {
        call.weight.min(self.levels[level].capacity)
    }

    fn fits(&self, level: LevelId, call: Call) -> bool {
        let free = self.levels[level].capacity.saturating_sub(self.running(level));
        !self.is_paused(level) && self.slots_for(level, call) <= free
    }

    /// Whoever has got past `level` and stands in the line of an ancestor.
    fn past(&self, level: LevelId) -> Vec<Id> {
        let above = self.setup.path(level).skip(1).flat_map(|above| &self.levels[above].line);
        above.copied().filter(|id| self.setup.is_within(self.work[id].call.level, level)).collect()
    }

    /// The newest of the lowest rank among them.
    fn last_past(&self, level: LevelId) -> Option<Id> {
        self.past(level).into_iter().min_by_key(|&id| (self.work[&id].rank, self.age(id)))
    }

    /// Lower work that has not started, and keeps someone in the line of `level` waiting.
    fn in_the_way(&self, level: LevelId) -> Option<Id> {
        let is_lower = |id: &Id| Some(self.work[id].rank) < self.highest_rank(level);
        self.last_past(level).filter(|id| is_lower(id) && !self.is_paused(level))
    }

    fn servable(&self, level: LevelId) -> Option<Id> {
        self.head(level).filter(|id| self.fits(level, self.work[id].call))
    }

    pub(super) fn can_move(&self, level: LevelId) -> bool {
        self.servable(level).or_else(|| self.in_the_way(level)).is_some()
    }

    /// Serves the head of the line, or else does something about the work that is in its way.
    pub(super) fn advance(&mut self, level: LevelId) {
        if let Some(head) = self.servable(level) {
            return self.serve(head, level);
        }
        let lower = self.in_the_way(level).expect("the line can move");
        if !self.keeps_arrival_order(level) {
            return self.send_back(lower, level);
        }
        // It inherits the priority, and stands behind the others that have it.
        self.work_mut(lower).rank = self.highest_rank(level).expect("someone waits");
        for Level { line, .. } in &mut self.levels {
            line.sort_by_key(|&id| id == lower);
        }
    }

    fn send_back(&mut self, id: Id, level: LevelId) {
        self.give_back(id, level);
        self.levels[level].line.insert(0, id);
    }

    /// Whoever has got past `level` and has not started goes back to the front, oldest first.
    pub(super) fn pause(&mut self, level: LevelId) {
        self.levels[level].paused = true;
        while let Some(id) = self.last_past(level) {
            self.send_back(id, level);
        }
    }

    fn serve(&mut self, id: Id, level: LevelId) {
        self.levels[level].line.retain(|&other| other != id);
        self.work_mut(id).slots[level] = self.slots_for(level, self.work[&id].call);
        match self.setup.levels[level].parent {
            Some(parent) => self.levels[parent].line.push(id),
            None => self.grant(id),
        }
    }

    fn grant(&mut self, id: Id) {
        let work = self.work[&id];
        match work.phase {
            // It holds the slots until it is dropped, and never hears of them.
            Phase::Waiting { .. } if work.is_doomed() => return,
            Phase::Waiting { .. } => self.accept(id, Phase::Running),
            _ => self.work_mut(id).phase = Phase::Running,
        }
        if work.phase == Phase::Returning {
            self.work_mut(id).without_slot = None;
            return;
        }
        self.handovers.extend(self.just_ended.map(|ended| (ended, id)));
        if work.call.way.is_streamed() {
            self.next_of_stream(id).into_iter().for_each(|next| self.enter(next));
            self.note_arrival(id);
        }
    }
}
