//! What `without_slot` does under the lock.

use std::task::Waker;

use super::State;
use crate::effect::Effects;
use crate::limiter::Ticket;
use crate::scheduler::suspensions::{Phase, SuspensionId};

impl State {
    /// Names a new call by the holder of `ticket`.
    pub(crate) fn open_suspension(&mut self, ticket: &mut Ticket) -> SuspensionId {
        SuspensionId {
            holder: self.limiter.entry_of(ticket),
            number: self.suspensions.next_number(),
        }
    }

    /// The call's future is pending.
    pub(crate) fn suspend(&mut self, call: SuspensionId, waker: &Waker, effects: &mut Effects) {
        self.suspensions.set(call, Some((Phase::Pending, waker)), effects);
        if !self.suspensions.must_keep_slots(call) {
            self.limiter.give_up_slots(call.holder);
        }
    }

    /// The call's future has ended. Returns whether the holder has its slots, and the call is over.
    pub(crate) fn resume(
        &mut self,
        call: &mut SuspensionId,
        waker: &Waker,
        effects: &mut Effects,
    ) -> bool {
        self.suspensions.set(*call, None, effects);
        self.limiter.ask_for_slots_back(call.holder);
        self.dispatch(None, effects);
        let waits = self.limiter.is_without_slots(call.holder);
        if waits {
            call.number = self.suspensions.next_number();
            self.suspensions.set(*call, Some((Phase::Finishing, waker)), effects);
        } else {
            self.suspensions.wake_pending(call.holder, effects);
        }
        !waits
    }

    /// The call has been dropped before its end.
    pub(crate) fn drop_suspension(&mut self, call: SuspensionId, effects: &mut Effects) {
        self.suspensions.set(call, None, effects);
        self.limiter.take_slots_back(call.holder);
        self.suspensions.wake_pending(call.holder, effects);
    }
}
