//! The ledger's record of one claim, from its arrival until its slot is free.

use std::task::Waker;

use tokio::time::Instant;

use crate::SubmitError;
use crate::admission::{Anchor, Claim, LevelId, Ticket};
use crate::base::arena::{Arena, Key};

pub(super) type Entries<J> = Arena<Entry<J>>;

pub(super) struct Entry<J> {
    pub(super) serial: u64,
    pub(super) claim: Claim,
    pub(super) state: State,
    /// The level in whose line it stands. It has its slots at every level below that one.
    pub(super) line: Option<LevelId>,
    /// Orders it within that line.
    pub(super) rank: u64,
    pub(super) ahead: Option<Key>,
    pub(super) behind: Option<Key>,
    /// When it arrived or, once it has its slot, when it got it. Only read where it matters.
    pub(super) since: Option<Instant>,
    pub(super) rare: Option<Box<Rare>>,
    /// While it is queued.
    pub(super) job: Option<J>,
    pub(super) waker: Option<Waker>,
    pub(super) anchor: Option<Anchor>,
}

/// What few entries have.
#[derive(Default)]
pub(super) struct Rare {
    /// The levels that gave it fewer slots than its weight, and how many they gave.
    pub(super) clamped: Vec<(LevelId, usize)>,
    /// The slots whose holders wait for it.
    pub(super) blocks: Vec<Ticket>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// A waiter that only a slot will do for.
    WantsSlot,
    /// A waiter with a job, for which room in the queue will do too.
    WantsRoom,
    /// A waiter for whose job room in the queue is set aside.
    HasRoom,
    /// An accepted job. Those of streams take no room.
    Queued { takes_room: bool },
    /// A waiter that has its slot and has yet to learn of it.
    Chosen,
    /// A waiter that holds nothing and has yet to learn why.
    Refused(SubmitError),
    /// Accepted work that has its slot.
    Running,
}

impl State {
    /// Whether it counts in `Stats::waiting`.
    pub(super) fn is_waiting(self) -> bool {
        matches!(self, Self::WantsSlot | Self::WantsRoom | Self::HasRoom)
    }

    pub(super) fn is_queued(self) -> bool {
        matches!(self, Self::Queued { .. })
    }
}

impl<J> Entry<J> {
    #[inline]
    pub(super) fn new(
        serial: u64,
        claim: Claim,
        since: Option<Instant>,
        anchor: Option<Anchor>,
    ) -> Self {
        Self {
            serial,
            claim,
            state: State::WantsSlot,
            line: None,
            rank: 0,
            ahead: None,
            behind: None,
            since,
            rare: None,
            job: None,
            waker: None,
            anchor,
        }
    }

    /// The slots it has taken at `level`.
    #[inline]
    pub(super) fn slots_at(&self, level: LevelId) -> usize {
        let clamped =
            self.rare.as_ref().and_then(|rare| rare.clamped.iter().find(|(at, _)| *at == level));
        clamped.map_or(self.claim.weight, |(_, slots)| *slots)
    }

    pub(super) fn age(&self, now: Instant) -> std::time::Duration {
        now.saturating_duration_since(self.since.unwrap_or(now))
    }
}
