//! What holds of every pool, whatever its options and however its steps are timed.

use std::ops::RangeInclusive;

use formic::SubmitError;

use crate::rig::{Journal, Log, Rig};
use crate::script::*;
use crate::view::{Event, Figures, Outcome, View};

const DEADLOCK: Outcome = Outcome::Refused(SubmitError::WouldDeadlock);

/// Holds at any moment.
pub fn check_bounds(script: &Script, journal: &Journal, view: &View) {
    let slotless = journal.open().slotless.len();
    for (level, figures) in view.levels.iter().enumerate() {
        let Figures { capacity, running, queued, waiting, totals, .. } = *figures;
        let capacities = capacities(script, level);
        let max_waiting = script.setup.levels[level].max_waiting.unwrap_or(usize::MAX);
        let ended = totals.completed + totals.panicked + totals.cancelled;
        let unfinished = (totals.accepted - ended) as usize;
        assert!(
            capacities.contains(&capacity)
                && running <= *capacities.end()
                && waiting <= if script.setup.nonblocking { 0 } else { max_waiting }
                && (queued..=running.saturating_add(queued + slotless)).contains(&unfinished),
            "level {level} shows {figures:?}"
        );
    }
}

/// Holds once the runtime is quiet.
pub fn check_at_rest(rig: &Rig, view: &View) {
    for (level, figures) in view.levels.iter().enumerate() {
        let Figures { capacity, running, waiting, .. } = *figures;
        let pool = rig.pool(level);
        assert_eq!(
            (pool.capacity(), pool.running(), pool.free(), pool.waiting()),
            (capacity, running, capacity.saturating_sub(running), waiting),
            "the getters of level {level} differ from its stats"
        );
    }
    let root = view.levels[ROOT];
    let paused = view.levels.iter().any(|level| level.paused);
    // If the root clamped its weight, a permit may be left with slots of a subpool alone.
    let split = rig.journal.open().occupants.values().any(|occupant| occupant.split_off > 0);
    assert!(
        root.running > 0 || root.is_idle() || paused || split,
        "the line stands still: {root:?}"
    );
}

/// Holds once all work has been told to end, and has had the time to.
pub fn check_the_end(script: &Script, journal: &Journal, view: &View) {
    assert!(view.levels.iter().all(Figures::is_idle), "work is left: {:?}", view.levels);
    let log = journal.open();
    for (&id, events) in &log.history {
        match log.calls.get(&id) {
            Some(&call) => check_life(id, call, events),
            None => assert_eq!(events.len(), 1, "step {id} gave {events:?}"),
        }
    }
    assert!(log.dropped_inside_abort.is_empty(), "jobs were dropped by the call that aborted them");
    for (first, step) in script.numbered_steps() {
        match step {
            Step::Control(_, Control::Watch(watch)) if watch != Watch::Closed => {
                assert!(log.history.contains_key(&first), "watch {first} never returned");
            }
            _ => step.call().into_iter().for_each(|call| check_failure(&log, first, call.way)),
        }
    }

    let count = |wanted: fn(&Event) -> bool| {
        log.history.values().flatten().filter(|event| wanted(event)).count() as u64
    };
    let totals = view.levels[ROOT].totals;
    assert_eq!(totals.accepted, count(|event| matches!(event, Event::Answered(Ok(())))));
    // A stream is refused after its items are accepted, and its consumer may be gone before it ends.
    let refused = count(|e| matches!(e, Event::Answered(Err(_)) | Event::Delivered(DEADLOCK)));
    let unheard = script.numbered_steps().filter(|(id, step)| {
        let ended =
            [Outcome::Completed, DEADLOCK].map(|end| log.position(*id, Event::Delivered(end)));
        !matches!(step, Step::Call(_))
            && step.call().is_some_and(|call| call.way.is_streamed())
            && ended == [None; 2]
    });
    assert!((refused..=refused + unheard.count() as u64).contains(&totals.rejected), "{totals:?}");
    assert_eq!(totals.panicked, log.panicked.len() as u64);
    let heard_of =
        count(|e| matches!(e, Event::PanicHandled | Event::Delivered(Outcome::Panicked)));
    assert_eq!(heard_of, totals.panicked, "each panic is reported once");

    for level in 0..view.levels.len() {
        let (least, most) = capacities(script, level).into_inner();
        for snapshot in &log.snapshots {
            let here = snapshot.iter().filter(|it| script.setup.is_within(it.call.level, level));
            let held = here.map(|it| {
                // What is left of a split permit weighs as much as it has at its smallest level.
                let path = script.setup.path(it.call.level).filter(|_| it.split_off > 0);
                let least = path.map(|at| *capacities(script, at).start()).fold(least, usize::min);
                it.call.weight.min(least).saturating_sub(it.split_off)
            });
            let slots: u128 = held.map(|slots| slots as u128).sum();
            assert!(slots <= most as u128, "the limit of level {level} was passed by {snapshot:?}");
        }
    }
}

/// No item of a `try_for_each` starts once one has panicked.
fn check_failure(log: &Log, first: Id, way: Way) {
    let items = first..first + way.jobs();
    for failed in items.clone().filter(|id| log.panicked.contains(id)) {
        let failure = log.position(failed, Event::Dropped);
        let late = items.clone().find(|&id| log.position(id, Event::Started) > failure);
        assert_eq!(late, None, "an item started after {failed} had failed");
    }
}

fn check_life(id: Id, call: Call, events: &[Event]) {
    let count = |wanted: fn(&Event) -> bool| events.iter().filter(|event| wanted(event)).count();
    let accepted = count(|event| *event == Event::Answered(Ok(())));
    let started = count(|event| *event == Event::Started);
    let results = count(|event| matches!(event, Event::Delivered(_)));
    let ran = count(|e| matches!(e, Event::Delivered(Outcome::Completed | Outcome::Panicked)));
    let has_handle = matches!(call.way, Way::Spawn | Way::TrySpawn | Way::SpawnBlocking);
    assert!(
        count(|event| *event == Event::Dropped) == 1
            && (ran <= started && started <= accepted)
            && if has_handle { results == accepted } else { results <= 1 },
        "call {id} went through {events:?}"
    );
}

/// The capacities that a level can have in the course of a script.
fn capacities(script: &Script, level: LevelId) -> RangeInclusive<usize> {
    let first = script.setup.levels[level].capacity;
    let tuned = script.steps.iter().fold(first..=first, |range, step| match *step {
        Step::Control(at, Control::Tune(to)) if at == level => {
            to.min(*range.start())..=to.max(*range.end())
        }
        _ => range,
    });
    script.setup.adaptive.clone().filter(|_| level == ROOT).unwrap_or(tuned)
}

/// Follows the number of workers, which the model leaves open, from one rest to the next.
#[derive(Default)]
pub struct WorkerCount {
    workers: usize,
    most_slots: usize,
    last_event: Millis,
}

impl WorkerCount {
    pub fn check(&mut self, setup: &Setup, rig: &Rig, step: Step, view: &View) {
        let (root, workers) = (view.levels[ROOT], rig.pool(ROOT).stats().workers);
        let before = std::mem::replace(&mut self.workers, workers);
        let times = view.trace.events.iter().map(|&(_, _, at)| at);
        self.last_event = times.fold(self.last_event, Millis::max);
        // A call may spawn a worker without being answered.
        if step.call().is_some() {
            self.last_event = rig.journal.now();
        }
        let slots = root.capacity.max(root.running);
        let resized = matches!(step, Step::Control(ROOT, Control::Tune(_)));
        self.most_slots = if resized { slots } else { slots.max(self.most_slots) };

        // One stays for the queue, to notice if its runtime shuts down.
        let needed = view.busy_workers.max(usize::from(root.queued > 0));
        let overdue = setup.expiry.is_some_and(|e| rig.journal.now() - self.last_event > 2 * e);
        let most = match (root.closed, overdue) {
            (true, _) => needed,
            (false, true) => needed.max(setup.min_workers),
            (false, false) => needed.max(self.most_slots),
        };
        let spared = if setup.expiry.is_some() { setup.min_workers } else { usize::MAX };
        let fewest = if root.closed { 0 } else { before.min(spared).min(root.capacity) };
        assert!(
            (fewest..=most).contains(&workers),
            "{workers} workers, not {fewest} to {most}, after {step:?}: {root:?}"
        );
    }
}
