//! One level of a pool, shared by its handles, its children and the work it has let in.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use tracing::Span;
use tracing::level_filters::LevelFilter;

use crate::admission::{Anchor, LevelId, ROOT};
use crate::base::shim::{AtomicBool, AtomicUsize};
use crate::engine::{Engine, Ledger};
use crate::job::Origin;

/// Runs when the last reference to a level has gone.
pub(super) type Farewell = Box<dyn FnOnce() + Send + Sync>;

pub(super) struct Node {
    pub(super) engine: Arc<Engine>,
    pub(super) level: LevelId,
    pub(super) options: Options,
    /// How many of its references are `Pool`s, which alone can resume it.
    handles: AtomicUsize,
    ever_paused: AtomicBool,
    farewell: Option<Farewell>,
    _parent: Option<Arc<Node>>,
}

/// The options that every level takes from the root, and reads without a lock.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) nonblocking: bool,
    pub(super) has_queue: bool,
    pub(super) propagate_span: bool,
}

impl Node {
    pub(super) fn root(engine: Arc<Engine>, options: Options) -> Arc<Self> {
        Arc::new(Self::new(engine, ROOT, options))
    }

    /// The node for `level`, which has just been added to the ledger below this one.
    pub(super) fn child(self: &Arc<Self>, level: LevelId, farewell: Option<Farewell>) -> Arc<Self> {
        let mut child = Self::new(self.engine.clone(), level, self.options);
        (child.farewell, child._parent) = (farewell, Some(self.clone()));
        Arc::new(child)
    }

    fn new(engine: Arc<Engine>, level: LevelId, options: Options) -> Self {
        let (handles, ever_paused) = (AtomicUsize::new(0), AtomicBool::new(false));
        Self { engine, level, options, handles, ever_paused, farewell: None, _parent: None }
    }

    /// The root is never removed from the ledger, so it needs none.
    #[inline]
    pub(super) fn anchor(self: &Arc<Self>) -> Option<Anchor> {
        (self.level != ROOT).then(|| self.clone() as Anchor)
    }

    /// For a job that is made now.
    #[inline]
    pub(super) fn origin(&self) -> Origin<'_> {
        // With no subscriber, the level is a much quicker way to learn that there is no span.
        let traced = self.options.propagate_span && LevelFilter::current() != LevelFilter::OFF;
        let span = if traced { Some(Span::current()).filter(|span| !span.is_none()) } else { None };
        Origin { spares: &self.engine.spares, span }
    }

    pub(super) fn pause(&self) {
        self.ever_paused.store(true, Release);
        self.engine.update(|ledger| ledger.pause(self.level));
    }

    #[inline]
    pub(super) fn add_handle(&self) {
        self.handles.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn drop_handle(&self) {
        if self.handles.fetch_sub(1, AcqRel) == 1 && self.ever_paused.load(Acquire) {
            self.engine.update(|ledger| {
                // A key may have been given a new handle since, and been paused through that.
                if self.handles.load(Acquire) == 0 {
                    ledger.resume(self.level);
                }
            });
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.level == ROOT {
            self.engine.update(Ledger::abandon);
        } else {
            self.engine.admission.edit(|ledger| ledger.remove_level(self.level));
        }
        if let Some(farewell) = self.farewell.take() {
            farewell();
        }
    }
}
