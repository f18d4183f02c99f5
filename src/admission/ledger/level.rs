//! The tree of limits: the pool at the root, subpools and keys below it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use tokio_util::sync::CancellationToken;

use super::line::Line;
use super::nesting::Nesting;
use crate::Stats;
use crate::admission::policy::Passing;
use crate::admission::{Claim, LevelId, Priority};
use crate::base::arena::{Arena, Key};

pub(super) struct Level {
    pub(super) parent: Option<LevelId>,
    pub(super) children: u32,
    /// Includes the descendants.
    pub(super) stats: Stats,
    pub(super) line: Line,
    pub(super) passing: Passing,
    /// This level's own flags. Those of its ancestors apply too.
    pub(super) closed: bool,
    pub(super) paused: bool,
    /// Jobs with an earlier stamp than this are aborted.
    pub(super) aborted_at: u64,
    pub(super) unsettled: bool,
    pub(super) crowd: Option<Box<Crowd>>,
    pub(super) nesting: Option<Box<Nesting>>,
    pub(super) on_idle: Option<CancellationToken>,
    pub(super) on_close: Option<CancellationToken>,
}

/// The waiters of a level that bounds them, wherever they stand.
#[derive(Default)]
pub(super) struct Crowd {
    pub(super) limit: usize,
    /// The first is the one to displace: the newest of the lowest priority.
    pub(super) waiters: BTreeMap<(Priority, Reverse<u64>), Key>,
}

impl Level {
    pub(super) fn new(parent: Option<LevelId>, capacity: usize, by_arrival: bool) -> Self {
        Self {
            parent,
            children: 0,
            stats: Stats { capacity, ..Stats::default() },
            line: Line::new(by_arrival),
            passing: Passing::default(),
            closed: false,
            paused: false,
            aborted_at: 0,
            unsettled: false,
            crowd: None,
            nesting: None,
            on_idle: None,
            on_close: None,
        }
    }

    pub(super) fn bound_waiters(&mut self, limit: Option<usize>) {
        if let Some(limit) = limit {
            self.crowd.get_or_insert_default().limit = limit;
        }
    }

    #[inline]
    pub(super) fn slots_for(&self, claim: Claim) -> usize {
        claim.weight.min(self.stats.capacity)
    }

    #[inline]
    pub(super) fn fits(&self, claim: Claim) -> bool {
        self.slots_for(claim) <= self.stats.capacity.saturating_sub(self.stats.running)
    }

    /// Whether an ordinary newcomer may take a slot ahead of those in line.
    #[inline]
    pub(super) fn may_be_passed(&self) -> bool {
        self.line.is_passable() && self.passing.passes_left() > 0
    }

    #[inline]
    pub(super) fn awaits_frees(&self) -> bool {
        !self.line.is_empty() || self.on_idle.is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.stats.running == 0 && self.stats.queued == 0 && self.stats.waiting == 0
    }
}

pub(super) struct Levels(Arena<Level>);

impl Levels {
    pub(super) fn new(root: Level) -> Self {
        let mut levels = Arena::default();
        levels.insert(root);
        Self(levels)
    }

    /// `from` and its ancestors, ending with the root.
    #[inline]
    pub(super) fn path(&self, from: LevelId) -> impl Iterator<Item = (LevelId, &Level)> {
        let with_level = |id| (id, &self[id]);
        std::iter::successors(Some(with_level(from)), move |(_, level)| {
            level.parent.map(with_level)
        })
    }

    #[inline]
    pub(super) fn for_path(&mut self, from: LevelId, mut visit: impl FnMut(LevelId, &mut Level)) {
        let mut next = Some(from);
        while let Some(id) = next {
            let level = &mut self[id];
            visit(id, level);
            next = level.parent;
        }
    }

    pub(super) fn is_within(&self, level: LevelId, top: LevelId) -> bool {
        self.path(level).any(|(id, _)| id == top)
    }

    /// `top` and its descendants.
    pub(super) fn subtree(&self, top: LevelId) -> Vec<LevelId> {
        if self[top].children == 0 {
            return vec![top];
        }
        self.iter().map(|(id, _)| id).filter(|&id| self.is_within(id, top)).collect()
    }

    #[inline]
    pub(super) fn is_closed(&self, level: LevelId) -> bool {
        self.path(level).any(|(_, level)| level.closed)
    }

    #[inline]
    pub(super) fn is_paused(&self, level: LevelId) -> bool {
        self.path(level).any(|(_, level)| level.paused)
    }
}

impl Deref for Levels {
    type Target = Arena<Level>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Levels {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
