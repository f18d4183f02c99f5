//! How work ends, and where its result goes.

use super::{Model, Phase};
use crate::script::*;
use crate::view::{Event, Outcome};

impl Model<'_> {
    /// A queued job leaves the line and the counts at once. Anything else ends when it is next
    /// polled, along with a call that it is in the middle of.
    pub(super) fn abort(&mut self, id: Id) {
        let inner = self.ids(|work| work.made_by == Some(id) && work.is_waiting());
        for id in inner.into_iter().chain([id]) {
            self.work_mut(id).fate = Some(Outcome::Cancelled);
        }
        let work = self.work[&id];
        if work.is_queued() {
            self.give_back(id, work.call.level);
            self.work_mut(id).phase = Phase::Cancelled;
            self.count(work.call.level, |totals| &mut totals.cancelled);
        }
    }

    pub(super) fn abort_all(&mut self, top: LevelId) {
        let jobs =
            self.ids_within(top, |w| w.call.way.is_job() && (w.is_queued() || w.is_under_way()));
        jobs.into_iter().for_each(|id| self.abort(id));
    }

    pub(super) fn can_end(&self, id: Id) -> bool {
        let work = &self.work[&id];
        let is_due = match work.phase {
            Phase::Unseen | Phase::Arriving | Phase::Ended(_) => false,
            Phase::Running => work.fate.is_some(),
            _ => work.is_doomed(),
        };
        is_due && !self.is_in_a_call(id)
    }

    /// Whether it has a slot that it has not yet been polled in.
    pub(super) fn can_start(&self, id: Id) -> bool {
        let work = &self.work[&id];
        work.phase == Phase::Running && !work.started && !work.call.way.is_permit()
    }

    pub(super) fn start(&mut self, id: Id) {
        if self.can_start(id) {
            self.work_mut(id).started = true;
            self.emit(id, Event::Started);
        }
    }

    pub(super) fn end(&mut self, id: Id) {
        let work = self.work[&id];
        self.discard(id);
        if work.is_waiting() {
            self.work.remove(&id);
            return;
        }
        let outcome = work.fate.filter(|_| !work.call.way.is_permit());
        let outcome = outcome.unwrap_or(Outcome::Completed);
        if work.phase != Phase::Cancelled {
            self.just_ended = Some(id);
            self.count(work.call.level, |totals| match outcome {
                Outcome::Completed => &mut totals.completed,
                Outcome::Panicked => &mut totals.panicked,
                _ => &mut totals.cancelled,
            });
        }
        self.deliver(id, outcome);
    }

    /// What it captured is dropped, and it holds nothing.
    pub(super) fn discard(&mut self, id: Id) {
        self.give_back(id, self.work[&id].call.level);
        self.arrivals.retain(|&other| other != id);
        self.emit(id, Event::Dropped);
    }

    pub(super) fn deliver(&mut self, id: Id, outcome: Outcome) {
        let work = self.work[&id];
        if work.awaited && work.call.way.batch().is_some() {
            return self.work_mut(id).phase = Phase::Ended(outcome);
        }
        self.work.remove(&id);
        match (work.awaited, work.for_each) {
            (true, Some(first)) if outcome != Outcome::Completed => self.fail(first, id, outcome),
            (true, None) => self.emit(id, Event::Delivered(outcome)),
            (false, _) if outcome == Outcome::Panicked => self.emit(id, Event::PanicHandled),
            _ => {}
        }
    }

    // `try_for_each`.

    /// The first failure aborts the other items.
    fn fail(&mut self, first: Id, id: Id, outcome: Outcome) {
        let call = self.for_each.get_mut(&first).expect("its items are awaited");
        match outcome {
            Outcome::Panicked => call.failure = Some((id, outcome)),
            _ => _ = call.failure.get_or_insert((first, outcome)),
        }
        self.items(first).into_iter().for_each(|id| self.abort(id));
    }

    /// Its items are gone.
    pub(super) fn return_from_for_each(&mut self, first: Id) {
        let failure = self.for_each.remove(&first).and_then(|call| call.failure);
        let (id, outcome) = failure.unwrap_or((first, Outcome::Completed));
        self.emit(id, Event::Delivered(outcome));
    }

    pub(super) fn drop_for_each(&mut self, first: Id) {
        let failure = self.for_each.remove(&first).and_then(|call| call.failure);
        if let Some((id, Outcome::Panicked)) = failure {
            self.emit(id, Event::PanicHandled);
        }
        for id in self.items(first) {
            self.work_mut(id).awaited = false;
            self.abort(id);
        }
    }
}
