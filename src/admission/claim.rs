//! What a caller asks for, and what it gets.

use std::num::NonZeroU64;
use std::sync::Arc;

use crate::base::arena::{self, Key};

/// A pool, subpool or key in the tree of limits.
pub(crate) type LevelId = Key;

pub(crate) const ROOT: LevelId = arena::FIRST;

/// Keeps a level in the ledger for as long as anything waits or runs there.
pub(crate) type Anchor = Arc<dyn Send + Sync>;

/// A place in a pool's line, for [`Pool::with_priority`](crate::Pool::with_priority).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Served only when nobody else waits, so it can starve.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Served before all others.
    High,
}

/// A request for `weight` slots at `level` and at each of its ancestors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) level: LevelId,
    pub(crate) priority: Priority,
    pub(crate) weight: usize,
}

impl Claim {
    pub(crate) const PLAIN: Self = Self { level: ROOT, priority: Priority::Normal, weight: 1 };

    /// Only ordinary claims pass, or are passed by, one another.
    #[inline]
    pub(super) fn is_ordinary(self) -> bool {
        self.priority == Priority::Normal && self.weight == 1
    }

    /// Whether the gate can answer this claim.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.level == ROOT && self.is_ordinary()
    }
}

/// Names a granted slot, or a place in line. A slot's ticket is given back exactly once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    serial: NonZeroU64,
    /// The key of its entry or 0, and the `NESTED` flag. Two words travel in two registers.
    entry: u64,
}

impl Ticket {
    /// The holder has waited on its own pool, so the ledger must hear when it ends.
    const NESTED: u64 = 1 << Key::BITS;

    /// One slot of the root, of which the ledger keeps only a count.
    #[inline]
    pub(super) fn counted(serial: u64) -> Self {
        Self { serial: NonZeroU64::new(serial).expect("serials start above 0"), entry: 0 }
    }

    #[inline]
    pub(super) fn recorded(serial: u64, entry: Key) -> Self {
        Self { entry: entry.get().into(), ..Self::counted(serial) }
    }

    /// Never reused in one pool: even from the gate, odd from the ledger.
    #[inline]
    pub(crate) fn serial(self) -> u64 {
        self.serial.get()
    }

    #[inline]
    pub(super) fn entry(self) -> Option<Key> {
        Key::new(self.entry as u32)
    }

    pub(super) fn mark_nested(&mut self) {
        self.entry |= Self::NESTED;
    }

    #[inline]
    pub(crate) fn is_nested(self) -> bool {
        self.entry & Self::NESTED != 0
    }

    /// Whether the slot may go back through the gate.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.entry == 0
    }
}
