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
    let outer = INNERMOST.with(|cell| cell.replace(Some(Holder { pool, ticket: *ticket })));
    let _scope = Scope { ticket, has_outer: outer.is_some_and(push_outer) };
    work()
}

fn push_outer(outer: Holder) -> bool {
    OUTER.try_with(|stack| stack.borrow_mut().push(outer)).is_ok()
}

fn pop_outer() -> Option<Holder> {
    OUTER.with(|stack| stack.borrow_mut().pop())
}

struct Scope<'a> {
    ticket: &'a mut Ticket,
    has_outer: bool,
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        let outer = if self.has_outer { pop_outer() } else { None };
        if INNERMOST.with(|cell| cell.replace(outer)).is_some_and(|own| own.ticket.nested) {
            self.ticket.nested = true;
        }
    }
}

/// The slots of `pool` that are held up if the calling code waits. Marks their tickets as nested.
pub(super) fn block_current(pool: PoolId) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    let Some(mut innermost) = INNERMOST.with(Cell::get) else { return tickets };
    let mut block = |holder: &mut Holder| {
        if holder.pool == pool {
            holder.ticket.nested = true;
            tickets.push(holder.ticket);
        }
    };
    block(&mut innermost);
    INNERMOST.with(|cell| cell.set(Some(innermost)));
    _ = OUTER.try_with(|stack| stack.borrow_mut().iter_mut().for_each(block));
    tickets
}
