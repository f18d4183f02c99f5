//! The limiter's record of one request, from its arrival until its slots are free.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::policy::Feedback;
use super::request::{Caller, LevelId, Request};
use super::wait_queue::Rank;
use crate::SubmitError;
use crate::util::{Key, Links};

/// Names an entry that may be gone by now, and its key reused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId {
    pub(super) serial: u64,
    pub(super) key: Key,
}

pub(super) struct Entry<J> {
    /// Rises with the order of arrival.
    pub(super) serial: u64,
    pub(super) request: Request,
    pub(super) state: State<J>,
    pub(super) position: Position,
    /// The rank of its priority, unless it has inherited a higher one.
    pub(super) rank: Rank,
    pub(super) in_wait_queue: Links,
    pub(super) in_level: Links,
    /// It is a waiter that could use queue space.
    pub(super) has_job: bool,
    /// The level at which it waits for queue space, if it does.
    pub(super) wants_space_at: Option<LevelId>,
    pub(super) in_space_queue: Links,
    /// When it arrived or, once it runs, when it got its slots. Only if the limiter is told the time.
    pub(super) since: Option<Instant>,
    /// When a waiter joined the wait queue that it is in or was granted its slots, or when running
    /// work gave up its slots.
    pub(super) moved: Option<Instant>,
    /// Wakes the caller that waits for it.
    pub(super) notify: Option<Arc<Notify>>,
    /// The CoDel of the wait queue that it is in leaves it alone.
    pub(super) spared: bool,
    pub(super) caller: Option<Caller>,
    /// It holds its slots, and has done so for too long.
    pub(super) overdue: bool,
    /// It has been reported as overdue, which happens only once.
    pub(super) was_overdue: bool,
    pub(super) feedback: Feedback,
    /// It holds its slots for work that has not come yet, as a service does after `poll_ready`.
    pub(super) is_idle: bool,
    /// The worker of a running job. The limiter only stores it for the scheduler.
    pub(super) worker: Option<Key>,
    /// The completion of a stream, stored likewise.
    pub(super) completion: Option<Key>,
    /// The levels at which its slots are not as many as its weight, and how many they are.
    #[expect(clippy::box_collection, reason = "few entries have any")]
    pub(super) clamped: Option<Box<Vec<(LevelId, usize)>>>,
}

/// A queued job of a stream, with its time of arrival and its caller.
type Streamed<J> = (J, Option<Instant>, Option<Caller>);

pub(super) enum State<J> {
    /// A waiter.
    Waiting,
    /// A waiter that has been given queue space for its job, and has yet to learn of it.
    HasSpace,
    /// A waiter that has been given its slots, and has yet to learn of it.
    Granted,
    /// A waiter that holds nothing, and has yet to learn why.
    Refused(SubmitError),
    /// An accepted job.
    Queued(J),
    /// The accepted jobs of a stream, which share one place.
    #[expect(clippy::box_collection, reason = "it keeps every other entry small")]
    Stream(Box<VecDeque<Streamed<J>>>),
    /// A job that was taken out of the queue, and has yet to be dropped.
    Cancelled,
    /// Accepted work that has its slots.
    Running,
    /// Accepted work that has given up its slots for a while.
    WithoutSlots,
    /// Accepted work that waits to have its slots back.
    Returning,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    /// It holds no slot, and waits for none.
    Outside,
    /// It is in this level's wait queue, and holds its slots at each level below.
    Waits(LevelId),
    /// It holds its slots at every level.
    Holds,
}

impl<J> Entry<J> {
    #[inline]
    pub(super) fn new(
        serial: u64,
        request: Request,
        state: State<J>,
        now: Option<Instant>,
    ) -> Self {
        Self {
            serial,
            request,
            state,
            position: Position::Outside,
            rank: request.priority.into(),
            in_wait_queue: Links::default(),
            in_level: Links::default(),
            has_job: false,
            wants_space_at: None,
            in_space_queue: Links::default(),
            since: now,
            moved: None,
            notify: None,
            spared: false,
            caller: None,
            overdue: false,
            was_overdue: false,
            feedback: Feedback::None,
            is_idle: false,
            worker: None,
            completion: None,
            clamped: None,
        }
    }

    /// Whether it counts in `Stats::waiting`.
    #[inline]
    pub(super) fn is_waiter(&self) -> bool {
        matches!(self.state, State::Waiting | State::HasSpace)
    }

    #[inline]
    pub(super) fn is_returning(&self) -> bool {
        matches!(self.state, State::Returning)
    }

    /// The slots that it has taken at `level`.
    #[inline]
    pub(super) fn slots_at(&self, level: LevelId) -> usize {
        let clamped = self.clamped.as_ref().and_then(|all| all.iter().find(|(at, _)| *at == level));
        clamped.map_or(self.request.weight, |&(_, slots)| slots)
    }

    #[inline]
    pub(super) fn set_slots_at(&mut self, level: LevelId, slots: usize) {
        if let Some(clamped) = &mut self.clamped {
            clamped.retain(|(at, _)| *at != level);
        }
        if slots != self.request.weight {
            self.clamped.get_or_insert_default().push((level, slots));
        }
    }
}
