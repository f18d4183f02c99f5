//! One level of a pool, shared by its handles, its children and the limiter while it has work.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::SubmitError;
use crate::limiter::{Level, LevelId, ROOT};
use crate::scheduler::Scheduler;
use crate::shim::{AtomicBool, AtomicUsize};

/// Each call walks from its level to the root, and dropping a level may drop every ancestor.
const MAX_DEPTH: u16 = 256;

type OnDrop = Box<dyn FnOnce() + Send + Sync>;

pub(super) struct Node {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) level: LevelId,
    /// The name of this subpool, or else of the nearest subpool above it that has one.
    pub(super) name: Option<Arc<str>>,
    depth: u16,
    /// How many of its references are `Pool`s. Nothing else can resume it, so the last one does.
    handles: AtomicUsize,
    /// Spares the last handle the lock, if the level was never paused.
    ever_paused: AtomicBool,
    on_drop: Option<OnDrop>,
    pub(super) parent: Option<Arc<Node>>,
}

impl Node {
    pub(super) fn root(scheduler: Arc<Scheduler>) -> Arc<Self> {
        Arc::new(Self::new(scheduler, ROOT))
    }

    /// Panics if a child would be nested too deep.
    #[track_caller]
    pub(super) fn check_depth(&self) {
        assert!(self.depth < MAX_DEPTH, "subpools and keys nest at most {MAX_DEPTH} deep");
    }

    /// Adds `level` below this one. It has metrics of its own if it has a `name`.
    pub(super) fn child(
        self: &Arc<Self>,
        mut level: Level,
        name: Option<Arc<str>>,
        on_drop: Option<OnDrop>,
    ) -> Arc<Self> {
        Arc::<Self>::new_cyclic(|node| {
            let meters = name.as_deref().and_then(|name| self.scheduler.meters(Some(name)));
            level.owner = Some(node.clone());
            level.measured = meters.is_some();
            let level = self.scheduler.update(|state, _| {
                let id = state.limiter.add_level(self.level, level);
                meters.into_iter().for_each(|meters| state.measure(id, meters));
                id
            });
            let mut child = Self::new(self.scheduler.clone(), level);
            (child.name, child.depth) = (name.or_else(|| self.name.clone()), self.depth + 1);
            (child.on_drop, child.parent) = (on_drop, Some(self.clone()));
            child
        })
    }

    fn new(scheduler: Arc<Scheduler>, level: LevelId) -> Self {
        Self {
            scheduler,
            level,
            name: None,
            depth: 0,
            handles: AtomicUsize::new(0),
            ever_paused: AtomicBool::new(false),
            on_drop: None,
            parent: None,
        }
    }

    #[cold]
    pub(super) fn refuse(&self, reason: SubmitError) -> SubmitError {
        self.scheduler.update(|state, _| state.count_refusal(self.level, reason));
        self.log_refusal(reason)
    }

    #[inline]
    pub(super) fn log_refusal(&self, reason: SubmitError) -> SubmitError {
        let (pool, subpool) = (&self.scheduler.options.name, &self.name);
        tracing::debug!(pool = pool.as_deref(), subpool = subpool.as_deref(), ?reason, "refused");
        reason
    }

    /// See `Limiter::reset_key`.
    pub(super) fn reset_key(&self, capacity: Option<usize>) {
        self.scheduler.update(|state, _| state.limiter.reset_key(self.level, capacity));
    }

    pub(super) fn note_pause(&self) {
        self.ever_paused.store(true, Release);
    }

    #[inline]
    pub(super) fn add_handle(&self) {
        self.handles.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn drop_handle(&self) {
        if self.handles.fetch_sub(1, AcqRel) == 1 && self.ever_paused.load(Acquire) {
            self.scheduler.update(|state, _| state.limiter.resume_unless_remembered(self.level));
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.scheduler.update(|state, effects| match self.level {
            ROOT => state.abandon(effects),
            level => state.remove_level(level, effects),
        });
        if let Some(on_drop) = self.on_drop.take() {
            on_drop();
        }
    }
}
