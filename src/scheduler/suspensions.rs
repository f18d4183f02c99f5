//! The calls of `without_slot` that are under way.
//!
//! One job can be in several at once, as in a `join`. It goes without its slots while one of them
//! is pending, unless another is finishing and so needs the slots.

use std::collections::BTreeMap;
use std::task::Waker;

use crate::effect::{Effect, Effects};
use crate::limiter::EntryId;

/// Names one call.
#[derive(Clone, Copy)]
pub(crate) struct SuspensionId {
    pub(crate) holder: EntryId,
    /// Says when it began or, once it is finishing, when it was last polled.
    pub(super) number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// Its future is pending.
    Pending,
    /// Its future has ended, and it waits for the slots.
    Finishing,
}

#[derive(Default)]
pub(super) struct Suspensions {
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
        SuspensionId { holder, number }: SuspensionId,
        next: Option<(Phase, &Waker)>,
        effects: &mut Effects,
    ) {
        for phase in [Phase::Pending, Phase::Finishing] {
            effects.extend(self.calls.remove(&(holder, phase, number)).map(Effect::DropWaker));
        }
        self.calls.extend(next.map(|(phase, waker)| ((holder, phase, number), waker.clone())));
    }

    /// Whether the holder must keep its slots for a finishing call, though this call is pending.
    /// Only one that was polled after this call began counts: another may not be polled again until
    /// this call ends.
    pub(super) fn must_keep_slots(&self, SuspensionId { holder, number }: SuspensionId) -> bool {
        self.wakers(holder, Phase::Finishing, number).next().is_some()
    }

    /// The holder has its slots back. Wakes the calls that wait for them.
    pub(super) fn wake_finishing(&self, holder: EntryId, effects: &mut Effects) {
        effects.extend(self.wakers(holder, Phase::Finishing, 0).cloned().map(Effect::WakeReceiver));
    }

    /// The holder has its slots. Wakes a call that may give them up again when it is polled.
    pub(super) fn wake_pending(&self, holder: EntryId, effects: &mut Effects) {
        let newest = self.wakers(holder, Phase::Pending, 0).next_back();
        effects.extend(newest.cloned().map(Effect::WakeReceiver));
    }

    fn wakers(
        &self,
        holder: EntryId,
        phase: Phase,
        from: u64,
    ) -> impl DoubleEndedIterator<Item = &Waker> {
        self.calls.range((holder, phase, from)..=(holder, phase, u64::MAX)).map(|(_, waker)| waker)
    }
}
