//! What jobs and callers write down as they go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use tokio::time::Instant;

use crate::script::{Call, Id, Millis};
use crate::view::{Event, Trace};

#[derive(Clone)]
pub struct Journal {
    began: Instant,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub struct Log {
    /// Since it was last taken.
    pub trace: Trace,
    pub history: BTreeMap<Id, Vec<Event>>,
    /// The same events, in the order in which they happened.
    pub sequence: Vec<(Id, Event)>,
    /// Every job that has been made.
    pub calls: BTreeMap<Id, Call>,
    /// The work that is sure to have its slots.
    pub occupants: BTreeMap<Id, Occupant>,
    /// The occupants, each time one was added.
    pub snapshots: Vec<Vec<Occupant>>,
    /// Running work that is ready for a command.
    pub listening: BTreeSet<Id>,
    /// Work that is ready for a command inside `without_slot`.
    pub listening_without_slot: BTreeSet<Id>,
    /// Accepted work that may hold no slot: it is inside `without_slot`, or came of a `split`.
    pub slotless: BTreeSet<Id>,
    pub permits: BTreeSet<Id>,
    /// The jobs that have panicked.
    pub panicked: BTreeSet<Id>,
    /// The thread that is in a call that aborts jobs.
    aborting: Option<ThreadId>,
    pub dropped_inside_abort: Vec<Id>,
}

#[derive(Clone, Copy, Debug)]
pub struct Occupant {
    pub call: Call,
    /// The slots that have been split off.
    pub split_off: usize,
}

impl Journal {
    pub fn new() -> Self {
        Self { began: Instant::now(), log: Arc::default() }
    }

    pub fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    pub fn open(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn record(&self, id: Id, event: Event) {
        let mut log = self.open();
        log.trace.record(id, event, self.now());
        log.history.entry(id).or_default().push(event);
        log.sequence.push((id, event));
        if event == Event::Dropped && log.aborting == Some(thread::current().id()) {
            log.dropped_inside_abort.push(id);
        }
    }

    /// Makes a call that aborts jobs, and notes any that it drops.
    pub fn aborting<R>(&self, abort: impl FnOnce() -> R) -> R {
        self.open().aborting = Some(thread::current().id());
        let result = abort();
        self.open().aborting = None;
        result
    }
}

impl Log {
    /// When `event` happened to `id`, as a position in the sequence.
    pub fn position(&self, id: Id, event: Event) -> Option<usize> {
        self.sequence.iter().position(|&entry| entry == (id, event))
    }
}
