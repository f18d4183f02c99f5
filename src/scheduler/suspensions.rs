//! The calls of `without_slot` that are under way.
//!
//! One job can be in several at once, as in a `join`. It goes without its slots while one of them
//! is pending, unless another is finishing and so needs the slots.

use std::collections::BTreeMap;
use std::task::Waker;

use crate::effect::{Effect, Effects};
use crate::limiter::EntryId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// Its future is pending.
    Pending,
    /// Its future has ended, and it waits for the slots.
    Finishing,
}

#[derive(Default)]
pub(super) struct Suspensions {
    /// By holder, phase and a number for each call.
    calls: BTreeMap<(EntryId, Phase, u64), Waker>,
    last_number: u64,
}

impl Suspensions {
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Puts a call in a phase, or forgets it.
    pub(super) fn set(
        &mut self,
        (holder, number): (EntryId, u64),
        now: Option<(Phase, &Waker)>,
        effects: &mut Effects,
    ) {
        for phase in [Phase::Pending, Phase::Finishing] {
            effects.extend(self.calls.remove(&(holder, phase, number)).map(Effect::DropWaker));
        }
        self.calls.extend(now.map(|(phase, waker)| ((holder, phase, number), waker.clone())));
    }

    /// The waker of the oldest call of `holder` that is in `phase`.
    pub(super) fn first(&self, holder: EntryId, phase: Phase) -> Option<&Waker> {
        let mut calls = self.calls.range((holder, phase, 0)..=(holder, phase, u64::MAX));
        calls.next().map(|(_, waker)| waker)
    }

    /// The holder has its slots. Wakes a call that waits for them, or else one that gives them up
    /// again when it is polled.
    pub(super) fn wake_next(&self, holder: EntryId, effects: &mut Effects) {
        let next = self.first(holder, Phase::Finishing).or(self.first(holder, Phase::Pending));
        effects.extend(next.cloned().map(Effect::WakeReceiver));
    }
}
