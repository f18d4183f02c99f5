//! Values that a thread keeps from one use to the next, so that it need not allocate them again.

use std::cell::RefCell;

const MAX_SPARES: usize = 32;

pub(crate) struct Spares<T>(RefCell<Vec<T>>);

impl<T> Spares<T> {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    #[inline]
    pub(crate) fn put(&self, spare: T) {
        let mut spares = self.0.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(spare);
        }
    }
}
