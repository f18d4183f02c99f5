//! The tasks that run jobs, and the state that they share. Nothing here knows of limits.
//!
//! `docs/architecture.md` has the states of a worker, and the argument that no wake-up is lost.

mod batch;
mod blocking;
mod idle_stack;
mod reaper;
mod supervisor;
mod worker;
mod worker_set;
#[expect(clippy::module_inception)]
mod workers;

pub(crate) use self::blocking::spawn_blocking;
pub(crate) use self::reaper::spawn_reaper;
pub(crate) use self::supervisor::{Next, SetId, Supervisor, Turn, WorkerId};
pub(crate) use self::worker::{note_wake, spawn_worker};
pub(crate) use self::workers::{Options, Workers};
