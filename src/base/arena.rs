//! A slab that gives its memory back after a burst.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// An arena is never shrunk below this many values.
const KEEP: usize = 256;

/// Names a value in an [`Arena`] until it is removed. Keys are reused.
pub(crate) type Key = NonZeroU32;

/// The key of the first value put in an arena.
pub(crate) const FIRST: Key = Key::MIN;

#[inline]
fn key_of(index: usize) -> Key {
    u32::try_from(index).ok().and_then(|index| FIRST.checked_add(index)).expect("too many values")
}

#[inline]
fn index_of(key: Key) -> usize {
    (key.get() - FIRST.get()) as usize
}

pub(crate) struct Arena<T> {
    slab: Slab<T>,
    keep: usize,
    /// Values at an index of `keep` or more. A slab can only shrink once they are gone.
    overflow: usize,
}

impl<T> Arena<T> {
    /// An empty arena that, once grown, holds on to room for `keep` values.
    pub(crate) fn keeping(keep: usize) -> Self {
        Self { slab: Slab::new(), keep: keep.max(KEEP), overflow: 0 }
    }

    /// An arena with room for `capacity` values from the start.
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self { slab: Slab::with_capacity(capacity), ..Self::keeping(capacity) }
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        let index = self.slab.insert(value);
        self.overflow += usize::from(index >= self.keep);
        key_of(index)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> T {
        let value = self.slab.remove(index_of(key));
        self.overflow -= usize::from(index_of(key) >= self.keep);
        // Waiting for half to be free keeps a steady load from growing and shrinking it in turns.
        if self.slab.capacity() / 2 > self.keep
            && self.overflow == 0
            && self.slab.len() <= self.keep / 2
        {
            self.slab.shrink_to_fit();
        }
        value
    }

    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        self.slab.get(index_of(key))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.slab.iter().map(|(index, value)| (key_of(index), value))
    }
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self::keeping(KEEP)
    }
}

impl<T> Index<Key> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        &self.slab[index_of(key)]
    }
}

impl<T> IndexMut<Key> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.slab[index_of(key)]
    }
}
