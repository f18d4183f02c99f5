//! Empty job cells, kept so that a small job needs no allocation.
//!
//! Each thread keeps a few. Where one thread makes jobs and another ends them, the cells go back
//! in batches through the pool's depot.

use std::cell::RefCell;
use std::pin::Pin;

use crossbeam_utils::CachePadded;

use super::Cell;
use crate::base::shim::{Mutex, thread_local};

type Spare = Pin<Box<Cell>>;

const BATCH: usize = 64;
const MOST_PER_THREAD: usize = 2 * BATCH;
const MOST_PER_POOL: usize = 1 << 16;

thread_local! {
    static LOCAL: RefCell<Vec<Spare>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Spares {
    depot: CachePadded<Mutex<Vec<Spare>>>,
    limit: usize,
}

impl Spares {
    /// For a pool that has up to `jobs` jobs at a time.
    pub(crate) fn new(jobs: usize) -> Self {
        Self { depot: CachePadded::default(), limit: jobs.min(MOST_PER_POOL) + MOST_PER_THREAD }
    }

    /// Frees the depot, when the pool has less to do than it had.
    pub(crate) fn clear(&self) {
        let _spares = std::mem::take(&mut *self.depot.lock());
    }

    #[inline]
    pub(super) fn take(&self) -> Spare {
        with_local(Vec::pop).flatten().unwrap_or_else(|| self.restock())
    }

    #[inline(never)]
    fn restock(&self) -> Spare {
        let restocked = with_local(|local| {
            let mut depot = self.depot.lock();
            let rest = depot.len().saturating_sub(BATCH);
            local.extend(depot.drain(rest..));
            local.pop()
        });
        restocked.flatten().unwrap_or_else(|| Box::pin(Cell::EMPTY))
    }

    #[inline]
    pub(super) fn put(&self, spare: Spare) {
        with_local(|local| {
            if local.len() == MOST_PER_THREAD {
                self.deposit(local);
            }
            local.push(spare);
        });
    }

    #[inline(never)]
    fn deposit(&self, local: &mut Vec<Spare>) {
        let batch = local.drain(..BATCH);
        let mut depot = self.depot.lock();
        if depot.len() < self.limit {
            depot.extend(batch);
        }
    }
}

/// `None` while the thread ends.
#[inline]
fn with_local<R>(use_spares: impl FnOnce(&mut Vec<Spare>) -> R) -> Option<R> {
    LOCAL.try_with(|local| use_spares(&mut local.borrow_mut())).ok()
}
