//! What a user can see of a pool, in the terms that the model and the rig share.

use formic::SubmitError;

use crate::script::{Id, LevelId, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Completed,
    Panicked,
    Cancelled,
    /// Only a stream yields this.
    Refused(SubmitError),
}

/// Each happens to a call at most once. Only a permit is answered again, if its job is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Answered(Result<(), SubmitError>),
    Started,
    /// What the job captured is gone, whether or not it ran.
    Dropped,
    /// A handle, a batch or the caller of `run` has the result.
    Delivered(Outcome),
    /// `on_panic` has the payload.
    PanicHandled,
    /// A watch has returned. The error holds the slots still in use.
    Returned(Result<(), usize>),
    /// What `cancel_queued` has returned.
    Counted(usize),
}

impl Event {
    fn stage(self) -> u8 {
        match self {
            Self::Answered(_) => 0,
            Self::Started => 1,
            Self::Dropped => 2,
            Self::Delivered(_) | Self::PanicHandled | Self::Returned(_) | Self::Counted(_) => 3,
        }
    }
}

/// The events of one step, sorted by call and not by time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub events: Vec<(Id, Event, Millis)>,
}

impl Trace {
    pub fn record(&mut self, id: Id, event: Event, at: Millis) {
        let place = self.events.partition_point(|(i, e, _)| (*i, e.stage()) <= (id, event.stage()));
        self.events.insert(place, (id, event, at));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Totals {
    pub accepted: u64,
    pub completed: u64,
    pub panicked: u64,
    pub cancelled: u64,
    pub rejected: u64,
}

/// One level's `stats()` and flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figures {
    pub capacity: usize,
    pub running: usize,
    pub queued: usize,
    pub waiting: usize,
    pub totals: Totals,
    pub closed: bool,
    pub paused: bool,
}

impl Figures {
    pub fn is_idle(&self) -> bool {
        (self.running, self.queued, self.waiting) == (0, 0, 0)
    }
}

/// The pool after a step.
#[derive(Debug, PartialEq, Eq)]
pub struct View {
    pub trace: Trace,
    pub levels: Vec<Figures>,
    pub keys: Vec<LevelId>,
    pub busy_workers: usize,
}
