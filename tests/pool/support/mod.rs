//! Runtimes that can't hang, jobs that report what became of them, and the ways into a pool.

#[macro_use]
mod counts;
mod harness;
mod jobs;
pub mod trace;
mod ways;

pub use counts::Counts;
pub use harness::*;
pub use jobs::*;
pub use ways::*;
