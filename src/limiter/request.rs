//! What a caller asks for, and what it gets.

use std::panic::Location;
use std::sync::Arc;

use tracing::Span;

use crate::util::Key;

/// A pool, subpool or key in the tree of limits.
pub(crate) type LevelId = Key;

pub(crate) const ROOT: LevelId = Key::MIN;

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
pub(crate) struct Request {
    pub(crate) level: LevelId,
    pub(crate) priority: Priority,
    pub(crate) weight: usize,
}

impl Request {
    pub(crate) const DEFAULT: Self = Self { level: ROOT, priority: Priority::Normal, weight: 1 };

    #[inline]
    pub(crate) fn is_one_root_slot(self) -> bool {
        self.level == ROOT && self.weight == 1
    }
}

/// Where a request comes from, if the pool tracks that.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) location: &'static Location<'static>,
    /// Shared, because cloning a span calls the subscriber.
    pub(crate) span: Option<Arc<Span>>,
}

/// The proof that accepted work holds its slots. It is given back exactly once.
///
/// It names the work's entry. One slot of the root needs none: the limiter only counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ticket(pub(super) Option<Key>);

/// Names a waiter until it is let in or leaves.
#[derive(Clone, Copy)]
pub(crate) enum WaiterId {
    Entry(Key),
    /// Its number in the plain queue, which stays good if it is given an entry.
    Plain(u64),
}
