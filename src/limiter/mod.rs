//! Who gets a slot, and when.
//!
//! The [`Limiter`] is a single-threaded state machine. It knows nothing of tasks, clocks or
//! thread-locals, and runs no foreign code: it is told the time, and answers with [`Event`]s.
//!
//! Limits form a tree of *levels*: the pool at the root, subpools and keys below it. A request
//! takes its slots at its own level first, and only then joins the wait queue of the parent.
//!
//! A *waiter* is a caller that has not been let in, and can still be refused. *Accepted work* has
//! been let in: it is queued, or it runs. The type `Key` is an index into an arena, here mostly that
//! of an entry, and has nothing to do with the keys that are levels.

mod deadlock;
mod entry;
mod fast_path;
mod holders;
mod lease;
mod level;
#[expect(clippy::module_inception)]
mod limiter;
mod max_waiting;
mod plain_queue;
mod policy;
mod queue_space;
mod request;
mod reservations;
mod tree;
mod wait_queue;

pub(crate) use self::entry::EntryId;
pub(crate) use self::fast_path::FastPath;
pub(crate) use self::holders::Hold;
pub(crate) use self::lease::{Grant, Usage};
pub(crate) use self::level::{Condition, Kind, Level};
pub(crate) use self::limiter::{Event, Limiter, Options, Verdict};
pub(crate) use self::policy::{Adaptive, Codel, Feedback};
pub use self::request::Priority;
pub(crate) use self::request::{Caller, LevelId, ROOT, Request, Ticket, WaiterId};
