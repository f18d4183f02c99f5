//! Joins the limiter, the workers and the completions under one lock.

mod completion;
pub(crate) mod holder;
mod lease_tasks;
mod observers;
mod result_cell;
#[expect(clippy::module_inception)]
mod scheduler;
mod state;
mod suspensions;

pub(crate) use self::completion::{Collected, CompletionId, Interest};
pub(crate) use self::lease_tasks::Drains;
pub(crate) use self::result_cell::ResultCell;
pub(crate) use self::scheduler::{Options, Scheduler};
pub(crate) use self::state::{Admitted, Denied, Destination, State};
pub(crate) use self::suspensions::SuspensionId;
