//! The boxes of jobs that have ended, kept so that the next job of the same type needs no allocation.
//!
//! Each thread keeps a few. Where one thread makes jobs and another ends them, the boxes go back in
//! batches through the pool's own list.

use std::any::TypeId;
use std::cell::RefCell;
use std::mem;

use super::cell::BoxedCell;
use crate::shim::{Mutex, thread_local};

const MAX_TYPES: usize = 16;

// The limits for each type of job.
const BATCH_BYTES: usize = 16 * 1024;
const MAX_BATCH_LEN: usize = 64;
const BATCHES_PER_THREAD: usize = 2;
const BATCHES_PER_POOL: usize = 32;

thread_local! {
    static LOCAL: RefCell<ByType> = const { RefCell::new(ByType(Vec::new())) };
}

#[derive(Default)]
pub(crate) struct FreeList(Mutex<ByType>);

impl FreeList {
    #[inline]
    pub(super) fn take(&self, task_type: TypeId) -> Option<BoxedCell> {
        with_local(task_type, |local| local.boxes.pop().or_else(|| self.refill(local))).flatten()
    }

    #[inline(never)]
    fn refill(&self, local: &mut Stack) -> Option<BoxedCell> {
        let mut all = self.0.lock();
        let shared = all.stack_for(local.task_type);
        let rest = shared.boxes.len().saturating_sub(shared.batch);
        local.boxes.extend(shared.boxes.drain(rest..));
        local.boxes.pop()
    }

    /// `empty` must hold no future or result.
    #[inline]
    pub(super) fn put(&self, empty: BoxedCell) {
        with_local(empty.task_type(), |local| {
            if local.boxes.len() >= BATCHES_PER_THREAD * local.batch {
                self.overflow(local, size_of_val(&*empty));
            }
            local.boxes.push(empty);
        });
    }

    #[inline(never)]
    fn overflow(&self, local: &mut Stack, bytes: usize) {
        local.batch = (BATCH_BYTES / bytes).clamp(1, MAX_BATCH_LEN);
        let batch = local.boxes.drain(..local.batch.min(local.boxes.len()));
        let mut all = self.0.lock();
        let shared = all.stack_for(local.task_type);
        shared.batch = local.batch;
        if shared.boxes.len() < BATCHES_PER_POOL * shared.batch {
            shared.boxes.extend(batch);
        }
    }

    /// Frees the boxes in the pool's list and in this thread's.
    pub(crate) fn clear(&self) {
        let _shared = mem::take(&mut *self.0.lock());
        _ = LOCAL.try_with(RefCell::take);
    }
}

/// `None` if the thread's locals have been destroyed.
#[inline]
fn with_local<R>(task_type: TypeId, use_stack: impl FnOnce(&mut Stack) -> R) -> Option<R> {
    LOCAL.try_with(|local| use_stack(local.borrow_mut().stack_for(task_type))).ok()
}

#[derive(Default)]
struct ByType(Vec<Stack>);

struct Stack {
    task_type: TypeId,
    boxes: Vec<BoxedCell>,
    /// How many boxes move at a time. 0 until their size is known.
    batch: usize,
}

impl ByType {
    #[inline]
    fn stack_for(&mut self, task_type: TypeId) -> &mut Stack {
        let known = self.0.iter().position(|stack| stack.task_type == task_type);
        let index = known.unwrap_or_else(|| self.add(task_type));
        &mut self.0[index]
    }

    #[cold]
    fn add(&mut self, task_type: TypeId) -> usize {
        if self.0.len() == MAX_TYPES {
            self.0.remove(0);
        }
        self.0.push(Stack { task_type, boxes: Vec::new(), batch: 0 });
        self.0.len() - 1
    }
}
