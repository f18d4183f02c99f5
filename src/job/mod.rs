//! A user's future with its type erased, and where its panics go.

mod cell;
mod free_list;
#[expect(clippy::module_inception)]
mod job;
mod panic;
mod span;
mod task;
mod waker;

pub(crate) use self::cell::Header;
pub(crate) use self::free_list::FreeList;
pub(crate) use self::job::{Job, needs_own_box};
pub(crate) use self::panic::{Failure, Panic, PanicHandler, PanicSink, catch};
pub(crate) use self::span::{InheritedSpan, current_span};
pub(crate) use self::task::{AnyOutput, Classify, OkOutput};
pub(crate) use self::waker::{JobWaker, clear_lifo_slot};
