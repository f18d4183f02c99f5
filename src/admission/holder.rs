//! Which slots the code on this thread is running in, so that a nested wait can be recognised.

use std::cell::{Cell, RefCell};

use super::Ticket;
use crate::base::shim::thread_local;

/// Tells one pool from the others that are alive.
pub(crate) type PoolId = usize;

#[derive(Clone, Copy)]
struct Holder {
    pool: PoolId,
    ticket: Ticket,
}

thread_local! {
    /// Apart from the rest, because a lone holder is the common case and needs no allocation.
    static INNERMOST: Cell<Option<Holder>> = const { Cell::new(None) };
    static OUTER: RefCell<Vec<Holder>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` as the holder of `ticket`.
#[inline]
pub(crate) fn holding<R>(pool: PoolId, ticket: &mut Ticket, work: impl FnOnce() -> R) -> R {
    let has_outer = INNERMOST.with(|cell| cell.get().is_some()) && push_innermost();
    INNERMOST.with(|cell| cell.set(Some(Holder { pool, ticket: *ticket })));
    let _scope = Scope { ticket, has_outer };
    work()
}

#[inline(never)]
fn push_innermost() -> bool {
    OUTER.try_with(|stack| stack.borrow_mut().extend(INNERMOST.with(Cell::get))).is_ok()
}

#[inline(never)]
fn pop_innermost() {
    INNERMOST.with(|cell| cell.set(OUTER.with(|stack| stack.borrow_mut().pop())));
}

struct Scope<'a> {
    ticket: &'a mut Ticket,
    has_outer: bool,
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        if INNERMOST.with(Cell::take).is_some_and(|own| own.ticket.is_nested()) {
            self.ticket.mark_nested();
        }
        if self.has_outer {
            pop_innermost();
        }
    }
}

/// The slots of `pool` that are held up if the calling code waits. Marks their tickets as nested.
#[inline]
pub(super) fn block_current(pool: PoolId) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    let Some(mut innermost) = INNERMOST.with(Cell::get) else { return tickets };
    let mut block = |holder: &mut Holder| {
        if holder.pool == pool {
            holder.ticket.mark_nested();
            tickets.push(holder.ticket);
        }
    };
    block(&mut innermost);
    INNERMOST.with(|cell| cell.set(Some(innermost)));
    _ = OUTER.try_with(|stack| stack.borrow_mut().iter_mut().for_each(block));
    tickets
}
