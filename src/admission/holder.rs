//! Which slots the code on this thread is running in, so that a nested wait can be recognised.

use std::cell::{Cell, RefCell};

use super::Ticket;
use crate::base::shim::thread_local;

/// Tells one pool from the others that are alive.
pub(crate) type PoolId = usize;

/// A slot that the running code is in. Its parts are written and read one by one, which is quicker
/// than copying them as a whole.
#[derive(Clone)]
struct Holder {
    /// 0 for none.
    pool: Cell<PoolId>,
    ticket: Cell<Option<Ticket>>,
    has_waited: Cell<bool>,
}

thread_local! {
    /// Apart from the rest, because a lone holder is the common case and needs no allocation.
    static INNERMOST: Holder = const {
        Holder { pool: Cell::new(0), ticket: Cell::new(None), has_waited: Cell::new(false) }
    };
    static OUTER: RefCell<Vec<Holder>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` as the holder of `ticket`, and marks the ticket if `work` waits on `pool`.
#[inline(always)]
pub(crate) fn holding<R>(pool: PoolId, ticket: &mut Ticket, work: impl FnOnce() -> R) -> R {
    let has_outer = INNERMOST.with(|innermost| {
        let has_outer = innermost.pool.get() != 0 && push_outer(innermost);
        innermost.pool.set(pool);
        innermost.ticket.set(Some(*ticket));
        has_outer
    });
    let _scope = Scope { ticket, has_outer };
    work()
}

#[inline(never)]
fn push_outer(holder: &Holder) -> bool {
    let pushed = OUTER.try_with(|outer| outer.borrow_mut().push(holder.clone())).is_ok();
    holder.has_waited.set(false);
    pushed
}

#[inline(never)]
fn pop_outer(into: &Holder) {
    if let Some(holder) = OUTER.with(|outer| outer.borrow_mut().pop()) {
        into.pool.swap(&holder.pool);
        into.ticket.swap(&holder.ticket);
        into.has_waited.swap(&holder.has_waited);
    }
}

struct Scope<'a> {
    ticket: &'a mut Ticket,
    has_outer: bool,
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.with(|innermost| {
            innermost.pool.set(0);
            if innermost.has_waited.take() {
                self.ticket.mark_nested();
            }
            if self.has_outer {
                pop_outer(innermost);
            }
        });
    }
}

/// The slots of `pool` that are held up if the calling code waits.
#[inline]
pub(super) fn block_current(pool: PoolId) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    let mut block = |holder: &Holder| {
        if holder.pool.get() == pool {
            holder.has_waited.set(true);
            tickets.extend(holder.ticket.get());
        }
    };
    INNERMOST.with(|innermost| {
        if innermost.pool.get() != 0 {
            block(innermost);
            _ = OUTER.try_with(|outer| outer.borrow().iter().for_each(block));
        }
    });
    tickets
}
