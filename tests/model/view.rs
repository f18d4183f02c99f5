//! What a user can see of a pool, in the terms that the model and the rig share.

use formic::SubmitError;

use crate::script::{Id, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Completed,
    Panicked,
    Cancelled,
    /// Only a stream yields this.
    Refused(SubmitError),
}

/// Each can happen to a call at most once.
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
}

impl Event {
    fn stage(self) -> u8 {
        match self {
            Self::Answered(_) => 0,
            Self::Started => 1,
            Self::Dropped => 2,
            Self::Delivered(_) | Self::PanicHandled | Self::Returned(_) => 3,
        }
    }
}

/// The events of one step, with as much of their order as the pool answers for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    /// By call, and not by time.
    pub events: Vec<(Id, Event, Millis)>,
    /// The callers that were let in, in order.
    admitted: Vec<Id>,
    /// The jobs of earlier steps that started, in order. Those that were waiters are not among
    /// them: they start whenever their callers are next polled.
    dequeued: Vec<Id>,
}

impl Trace {
    pub fn record(&mut self, id: Id, event: Event, at: Millis) {
        match event {
            Event::Answered(Ok(())) => self.admitted.push(id),
            Event::Started if !self.admitted.contains(&id) => self.dequeued.push(id),
            _ => {}
        }
        let place = self.events.partition_point(|(i, e, _)| (*i, e.stage()) < (id, event.stage()));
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
    pub known_keys: usize,
    pub busy_workers: usize,
}
