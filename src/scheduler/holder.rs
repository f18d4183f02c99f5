//! The slots that the code on this thread is running in: those of a job, a `run` or a request.
//!
//! This is how a nested wait is recognised, and how a free function finds its pool.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::limiter::Ticket;
use crate::shim::thread_local;

thread_local! {
    static STACK: RefCell<Stack> = const { RefCell::new(Stack { frames: Vec::new(), depth: 0 }) };
}

struct Stack {
    /// Outermost first. Frames beyond `depth` are left in place: the next holder is most likely of
    /// the same pool, and then no reference count changes.
    frames: Vec<Frame>,
    depth: usize,
}

struct Frame {
    /// It also keeps the pool's address from being reused, which `is_of` relies on.
    pool: Weak<dyn Any + Send + Sync>,
    ticket: Ticket,
    /// The code is inside `without_slot`.
    suspended: bool,
}

impl Frame {
    #[inline]
    fn is_of<P>(&self, pool: &P) -> bool {
        std::ptr::addr_eq(self.pool.as_ptr(), pool)
    }
}

/// `None` while the thread ends.
#[inline]
fn with_stack<R>(change: impl FnOnce(&mut Stack) -> R) -> Option<R> {
    STACK.try_with(|stack| change(&mut stack.borrow_mut())).ok()
}

/// Runs `work` as the holder of `ticket`, which `work` may have replaced by the end.
#[inline]
pub(crate) fn hold<P: Any + Send + Sync, R>(
    pool: &Arc<P>,
    ticket: &mut Ticket,
    work: impl FnOnce() -> R,
) -> R {
    struct Pop<'a>(&'a mut Ticket);

    impl Drop for Pop<'_> {
        #[inline]
        fn drop(&mut self) {
            with_stack(|stack| {
                stack.depth -= 1;
                *self.0 = stack.frames[stack.depth].ticket;
            });
        }
    }

    with_stack(|Stack { frames, depth }| {
        match frames.get_mut(*depth) {
            Some(frame) if frame.is_of(&**pool) => frame.ticket = *ticket,
            _ => {
                frames.truncate(*depth);
                let pool = Arc::downgrade(pool);
                frames.push(Frame { pool, ticket: *ticket, suspended: false });
            }
        }
        *depth += 1;
    });
    let _pop = Pop(ticket);
    work()
}

/// Visits the tickets of `pool` that the calling code runs in. Each comes with whether the code is
/// inside `without_slot` there, so that a wait gives up its slots and does not hold them up.
#[inline]
pub(crate) fn for_each_ticket<P>(pool: &P, mut visit: impl FnMut(&mut Ticket, bool)) {
    with_stack(|Stack { frames, depth }| {
        let held = frames[..*depth].iter_mut().filter(|frame| frame.is_of(pool));
        held.for_each(|frame| visit(&mut frame.ticket, frame.suspended));
    });
}

/// Whether the calling code is work of `pool`, with its slots or without them.
#[inline]
pub(crate) fn is_inside<P>(pool: &P) -> bool {
    let mut any = false;
    for_each_ticket(pool, |_, _| any = true);
    any
}

/// The pool and the ticket of the innermost holder.
pub(crate) fn innermost<P: Any + Send + Sync>() -> Option<(Arc<P>, Ticket)> {
    let (pool, ticket) = with_innermost(|frame| (frame.pool.upgrade(), frame.ticket))?;
    Some((pool?.downcast().ok()?, ticket))
}

/// Whether the code is inside `without_slot`, and in no holder since.
pub(crate) fn is_suspended() -> bool {
    with_innermost(|frame| frame.suspended) == Some(true)
}

pub(crate) fn replace_innermost_ticket(ticket: Ticket) {
    with_innermost(|frame| frame.ticket = ticket);
}

/// Runs `work` as code that does not count on the innermost holder's slots.
pub(crate) fn suspend<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            with_innermost(|frame| frame.suspended = self.0);
        }
    }

    let before = with_innermost(|frame| std::mem::replace(&mut frame.suspended, true));
    let _restore = before.map(Restore);
    work()
}

fn with_innermost<R>(change: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    with_stack(|Stack { frames, depth }| frames[..*depth].last_mut().map(change))?
}
