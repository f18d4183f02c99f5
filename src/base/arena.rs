//! A slab that gives its memory back after a burst.

use std::ops::{Index, IndexMut};

use slab::Slab;

/// An arena is never shrunk below this many values.
const KEEP: usize = 256;

/// Names a value in an [`Arena`] until it is removed. Keys are reused.
pub(crate) type Key = u32;

pub(crate) struct Arena<T> {
    slab: Slab<T>,
    keep: usize,
    /// Values with a key of `keep` or more. A slab can only shrink once they are gone.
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
        let key = self.slab.insert(value);
        self.overflow += usize::from(key >= self.keep);
        Key::try_from(key).expect("fewer than 2^32 values fit in memory")
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> T {
        let value = self.slab.remove(key as usize);
        self.overflow -= usize::from(key as usize >= self.keep);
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
        self.slab.get(key as usize)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.slab.iter().map(|(key, value)| (key as Key, value))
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
        &self.slab[key as usize]
    }
}

impl<T> IndexMut<Key> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.slab[key as usize]
    }
}
