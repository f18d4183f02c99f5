//! The task-limiting worker pool for tokio.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from those above it.
mod base;
mod error;
mod stats;
mod telemetry;

mod admission;
mod job;

mod engine;

mod pool;

#[cfg(feature = "tower")]
pub mod middleware;
mod results;

#[cfg(all(test, formic_loom))]
mod model_check;

pub use self::admission::Priority;
pub use self::error::{ConfigError, ReleaseTimeout, SubmitError};
pub use self::pool::{Builder, FnPool, InvokeError, Keyed, Permit, Pool};
pub use self::results::{Group, JobError, JobHandle, TryError};
pub use self::stats::Stats;
