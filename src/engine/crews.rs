//! Finds the crew for the runtime that a job should run on.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use super::Engine;
use super::crew::{Crew, Roster};
use crate::SubmitError;
use crate::admission::Ticket;
use crate::base::shim::{AtomicBool, Mutex, Runtime, RuntimeId};

#[cfg(all(test, not(formic_loom)))]
mod tests;

pub(crate) struct Crews {
    /// Where jobs from plain threads run.
    home: Option<Runtime>,
    /// All jobs run at home.
    pinned: bool,
    /// Most pools only ever meet one runtime, whose crew is found without a lock.
    first: OnceLock<(RuntimeId, Arc<Crew>)>,
    others: Mutex<Others>,
    are_many: AtomicBool,
}

struct Others {
    /// Such a crew lasts as long as its tasks and its queued jobs.
    by_runtime: HashMap<RuntimeId, Weak<Crew>>,
    /// For the first crew.
    preallocated: Option<Roster>,
}

/// Names a crew; the first one without touching a reference count.
#[derive(Clone)]
pub(crate) struct CrewRef(Option<Arc<Crew>>);

impl Crews {
    pub(crate) fn new(pinned: Option<Runtime>, preallocated: Option<Roster>) -> Self {
        Self {
            pinned: pinned.is_some(),
            home: pinned.or_else(Runtime::current),
            first: OnceLock::new(),
            are_many: AtomicBool::new(false),
            others: Mutex::new(Others { by_runtime: HashMap::new(), preallocated }),
        }
    }

    #[inline]
    pub(super) fn get<'a>(&'a self, crew: &'a CrewRef) -> &'a Arc<Crew> {
        crew.0.as_ref().unwrap_or_else(|| &self.first.get().expect("the first crew exists").1)
    }

    /// Whether jobs have come from more than one runtime.
    #[inline]
    pub(super) fn are_many(&self) -> bool {
        self.are_many.load(Relaxed)
    }

    /// Takes the lock that crews are added under, so a crew that is missed starts afterwards.
    pub(super) fn all(&self) -> Vec<Arc<Crew>> {
        let others = self.others.lock();
        let first = self.first.get().map(|(_, crew)| crew.clone());
        first.into_iter().chain(others.by_runtime.values().filter_map(Weak::upgrade)).collect()
    }

    #[inline(always)]
    fn for_caller(&self) -> Option<CrewRef> {
        let current = if self.pinned { None } else { Runtime::current() };
        let runtime = current.as_ref().or(self.home.as_ref())?;
        match self.first.get() {
            Some((id, _)) if *id == runtime.id() => Some(CrewRef(None)),
            _ => Some(self.find_or_add(runtime)),
        }
    }

    #[inline(never)]
    fn find_or_add(&self, runtime: &Runtime) -> CrewRef {
        let mut others = self.others.lock();
        let mut new_crew =
            || Arc::new(Crew::new(runtime.clone(), others.preallocated.take().unwrap_or_default()));
        if self.first.get_or_init(|| (runtime.id(), new_crew())).0 == runtime.id() {
            return CrewRef(None);
        }
        self.are_many.store(true, Relaxed);
        let known = others.by_runtime.get(&runtime.id()).and_then(Weak::upgrade);
        CrewRef(Some(known.unwrap_or_else(|| {
            let crew = Arc::new(Crew::new(runtime.clone(), Roster::default()));
            others.by_runtime.retain(|_, crew| crew.strong_count() > 0);
            others.by_runtime.insert(runtime.id(), Arc::downgrade(&crew));
            crew
        })))
    }
}

impl Engine {
    /// The crew that runs the caller's jobs.
    ///
    /// Only by spawning a worker can a crew without any tell whether its runtime is alive. So that
    /// a refused caller leaves no task behind, that is not tried if the pool `is_closed()`.
    #[inline(always)]
    pub(crate) fn crew_for_caller(
        self: &Arc<Self>,
        is_closed: impl FnOnce() -> bool,
    ) -> Result<CrewRef, SubmitError> {
        let found = self.crews.for_caller().ok_or(SubmitError::NoRuntime)?;
        let crew = self.crews.get(&found);
        if crew.is_staffed() {
            Ok(found)
        } else if is_closed() {
            Err(SubmitError::Closed)
        } else {
            crew.hire_first(self).then_some(found).ok_or(SubmitError::NoRuntime)
        }
    }

    /// Sees to it that a job just queued is cancelled if its runtime shuts down, or just has.
    #[inline]
    pub(crate) fn watch_over(self: &Arc<Self>, crew: &CrewRef, queued: Ticket) {
        let crew = self.crews.get(crew);
        if !crew.is_staffed() && !crew.hire_first(self) {
            self.withdraw(queued);
        }
    }
}
