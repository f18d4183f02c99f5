//! The state of admission, as a single-threaded machine.
//!
//! Limits form a tree of levels. A claim climbs from its own level to the root: it takes its slots
//! at one level and only then joins the line of the next. Freeing a slot does not move a line. It
//! marks the level unsettled, and whoever freed it owes a call of [`Ledger::settle`].

mod arrive;
mod control;
mod entry;
mod level;
mod line;
mod nesting;
mod queue;
mod settle;
mod slots;
mod waiter;

use std::collections::VecDeque;

pub(crate) use self::arrive::{Answer, Patience, Want};
pub(crate) use self::control::Aborted;
use self::entry::Entries;
use self::level::{Level, Levels};
use self::queue::Queue;
pub(crate) use self::settle::Pace;
use super::gate::{Allowance, Traffic};
use super::{Adaptive, Claim, Codel, Effects, LevelId, ROOT};
use crate::Stats;
use crate::telemetry::Reading;

#[cfg(all(test, not(formic_loom)))]
mod tests;

/// The options that admission goes by.
pub(crate) struct Rules {
    pub(crate) capacity: usize,
    pub(crate) queue: usize,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) codel: Option<Codel>,
    pub(crate) adaptive: Option<Adaptive>,
    /// Whether to produce [`Reading`]s.
    pub(crate) measured: bool,
}

pub(crate) struct Ledger<J> {
    levels: Levels,
    entries: Entries<J>,
    queue: Queue,
    /// Levels whose line may be able to move, or that may have become idle.
    unsettled: VecDeque<LevelId>,
    effects: Effects<J>,
    /// The last serial number or rank given out. Always odd.
    serial: u64,
    aborts: u64,
    /// The root was tuned to below its slots in use, and is not down to its capacity yet.
    shrinking: bool,
    /// The root has no handle left.
    abandoned: bool,
    /// The last claim was one for the gate, so opening it is likely to pay.
    gate_in_demand: bool,
    codel: Option<Codel>,
    adaptive: Option<Adaptive>,
    /// A claim has found the root full since `adaptive` was last told.
    saturated: bool,
    /// The root's figures as last reported, if the pool is measured.
    reported: Option<Stats>,
}

impl<J> Ledger<J> {
    pub(super) fn new(rules: Rules) -> Self {
        let mut root = Level::new(None, rules.capacity, false);
        root.bound_waiters(rules.max_waiting);
        let queue = Queue::new(rules.queue);
        Self {
            levels: Levels::new(root),
            entries: Entries::keeping(queue.usual_len()),
            queue,
            unsettled: VecDeque::new(),
            effects: Effects::default(),
            serial: 1,
            aborts: 0,
            shrinking: false,
            abandoned: false,
            gate_in_demand: true,
            codel: rules.codel,
            adaptive: rules.adaptive,
            saturated: false,
            reported: rules.measured.then(Stats::default),
        }
    }

    /// The figures of `level`, without those of the workers.
    #[inline]
    pub(crate) fn stats(&self, level: LevelId) -> &Stats {
        &self.levels[level].stats
    }

    pub(crate) fn aborts(&self) -> u64 {
        self.aborts
    }

    pub(crate) fn is_winding_down(&self) -> bool {
        self.abandoned || self.levels[ROOT].closed
    }

    /// Books what went through the gate.
    #[inline]
    pub(super) fn catch_up(&mut self, traffic: Traffic) {
        let root = &mut self.levels[ROOT];
        root.stats.accepted += traffic.taken;
        root.stats.completed += traffic.freed;
        root.stats.rejected += traffic.refused;
        // Either count alone may outgrow a `usize`; the slots in use never do.
        let change = traffic.taken.wrapping_sub(traffic.freed) as usize;
        root.stats.running = root.stats.running.wrapping_add(change);
        if !root.line.is_empty() {
            root.passing.passed(traffic.taken as u32);
        }
        if traffic.freed > 0 {
            self.unsettle(ROOT);
        }
    }

    /// Whether a slot freed through the gate would have to be settled.
    #[inline]
    pub(super) fn awaits_frees(&self) -> bool {
        self.levels[ROOT].awaits_frees() || self.shrinking
    }

    /// What the gate may hand out, if it may open at all.
    #[inline]
    pub(super) fn allowance(&self) -> Option<Allowance> {
        let root = &self.levels[ROOT];
        let open = self.gate_in_demand && !root.closed && !root.paused && !self.is_timed();
        // With waiters and no free slot, the next thing to happen would only shut it again.
        let passable = || root.may_be_passed() && root.fits(Claim::PLAIN);
        (open && (root.line.is_empty() || passable())).then(|| Allowance {
            capacity: root.stats.capacity,
            in_use: root.stats.running,
            passes: (!root.line.is_empty()).then(|| root.passing.passes_left()),
        })
    }

    #[inline]
    pub(super) fn effects(&mut self) -> &mut Effects<J> {
        if self.is_measured() {
            let after = *self.stats(ROOT);
            if let Some(before) = self.reported.replace(after).filter(|before| *before != after) {
                self.effects.readings.push(Reading::Changed { before, after });
            }
        }
        &mut self.effects
    }

    #[inline]
    fn is_measured(&self) -> bool {
        cfg!(feature = "metrics") && self.reported.is_some()
    }

    /// Whether it matters how long each slot is held.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.is_measured() || self.adaptive.is_some()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 2;
        self.serial
    }
}
