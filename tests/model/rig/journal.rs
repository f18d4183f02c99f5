//! What jobs and callers write down as they go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use crate::script::{Call, Id, Millis};
use crate::view::{Event, Trace};

#[derive(Clone)]
pub struct Journal {
    began: Instant,
    pages: Arc<Mutex<Pages>>,
}

#[derive(Default)]
pub struct Pages {
    /// Since it was last taken.
    pub trace: Trace,
    pub history: BTreeMap<Id, Vec<Event>>,
    /// The work that is sure to have its slots.
    pub occupants: BTreeMap<Id, Call>,
    /// The occupants, each time one was added.
    pub crowds: Vec<Vec<Call>>,
    /// Running work that is ready for an order.
    pub listening: BTreeSet<Id>,
    pub permits: BTreeSet<Id>,
    pub panics: u64,
}

impl Journal {
    pub fn new() -> Self {
        Self { began: Instant::now(), pages: Arc::default() }
    }

    pub fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    pub fn open(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap()
    }

    pub fn record(&self, id: Id, event: Event) {
        let mut pages = self.open();
        pages.trace.record(id, event, self.now());
        pages.history.entry(id).or_default().push(event);
    }

    pub fn has_seen(&self, id: Id, event: Event) -> bool {
        self.open().history.get(&id).is_some_and(|events| events.contains(&event))
    }
}
