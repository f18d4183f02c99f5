//! One level of a pool, shared by its handles, its children and the limiter while it has work.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::limiter::{Level, LevelId, ROOT};
use crate::scheduler::Scheduler;
use crate::shim::{AtomicBool, AtomicUsize};

/// Each call walks from its level to the root, and dropping a level may drop every ancestor.
const MOST_DEPTH: u16 = 256;

type OnDrop = Box<dyn FnOnce() + Send + Sync>;

pub(super) struct Node {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) level: LevelId,
    /// That of the subpool. A key has its parent's.
    pub(super) name: Option<Arc<str>>,
    depth: u16,
    /// How many of its references are `Pool`s, which alone can resume it.
    handles: AtomicUsize,
    ever_paused: AtomicBool,
    on_drop: Option<OnDrop>,
    _parent: Option<Arc<Node>>,
}

impl Node {
    pub(super) fn root(scheduler: Arc<Scheduler>) -> Arc<Self> {
        Arc::new(Self::new(scheduler, ROOT))
    }

    /// Panics unless it may have children.
    #[track_caller]
    pub(super) fn check_depth(&self) {
        assert!(self.depth < MOST_DEPTH, "subpools and keys nest at most {MOST_DEPTH} deep");
    }

    /// Adds `level` below this one. Runs no foreign code.
    pub(super) fn child(
        self: &Arc<Self>,
        mut level: Level,
        name: Option<Arc<str>>,
        on_drop: Option<OnDrop>,
    ) -> Arc<Self> {
        Arc::<Self>::new_cyclic(|node| {
            level.owner = Some(node.clone());
            let level =
                self.scheduler.update(|state, _| state.limiter.add_level(self.level, level));
            let mut child = Self::new(self.scheduler.clone(), level);
            (child.name, child.depth) = (name, self.depth + 1);
            (child.on_drop, child._parent) = (on_drop, Some(self.clone()));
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
            _parent: None,
        }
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
            level => state.limiter.remove_level(level),
        });
        if let Some(on_drop) = self.on_drop.take() {
            on_drop();
        }
    }
}
