//! The task-limiting worker pool for tokio.
//!
//! A [`Pool`] limits how many jobs run at once, and runs them on long-lived workers. It stands in
//! for a `Semaphore` around `tokio::spawn`, without a new task for every job.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
//! let pool = formic::Pool::new(16);
//! for page in 0..100 {
//!     pool.submit(async move { println!("fetched page {page}") }).await?;
//! }
//! pool.wait_idle().await;
//! # Ok(()) }
//! ```
//!
//! A *job* is a future given to the pool. A *slot* is the right to run one, and the *capacity* is
//! the number of slots. A *worker* is a tokio task that runs job after job. A *waiter* is a caller
//! suspended until it is admitted, and a *queued* job has been accepted and has no slot yet. Both
//! stand in the pool's [*line*](Pool#order). A *request* is a call through the middleware, which
//! holds a slot as a job does. To *drain* a pool is to close it and wait for its work.
//!
//! | To | Use |
//! |---|---|
//! | Run a job and move on | [`submit`](Pool::submit), [`try_submit`](Pool::try_submit), [`with_fn`](Pool::with_fn) |
//! | Get results | [`spawn`](Pool::spawn), [`group`](Pool::group), [`map`](Pool::map), [`try_for_each`](Pool::try_for_each) |
//! | Run blocking code | [`spawn_blocking`](Pool::spawn_blocking), [`map_blocking`](Pool::map_blocking) |
//! | Hold a slot yourself | [`run`](Pool::run), [`reserve`](Pool::reserve) |
//! | Wait without holding one | [`without_slot`] |
//! | Share one capacity | [`subpool`](Pool::subpool), [`keyed`](Pool::keyed), [`with_priority`](Pool::with_priority), [`with_weight`](Pool::with_weight) |
//! | Survive overload | [`max_waiting`](Builder::max_waiting), [`max_wait`](Builder::max_wait), [`codel`](Builder::codel), [`adaptive`](Builder::adaptive), [`report_overload`] |
//! | See inside | [`stats`](Pool::stats), [`holders`](Pool::holders), [`warn_if_held`](Builder::warn_if_held) |
//! | Stop | [`release`](Pool::release), [`shutdown`](Pool::shutdown), [`abort_all`](Pool::abort_all), [`cancel_queued`](Pool::cancel_queued) |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tower` | `middleware::LimitLayer`, for any tower service |
//! | `http` | `middleware::HttpLimitLayer`, for axum, tonic and hyper |
//! | `tonic` | `NamedService` for that layer's service |
//! | `metrics` | Gauges, totals and histograms through the `metrics` facade |
//! | `redis` | `Fleet`, for one limit over many processes, on Redis or Valkey. Needs Rust 1.88. |
//! | `redis-tls` | TLS to that store, with rustls |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group imports only from those above it.
mod error;
mod shim;
mod stats;
mod util;

mod limiter;

mod job;
mod telemetry;

mod effect;

mod workers;

mod scheduler;

mod pool;

#[cfg(feature = "redis")]
mod fleet;
mod join;
#[cfg(feature = "tower")]
pub mod middleware;

#[cfg(all(test, formic_loom))]
mod model_check;

pub use self::error::{ConfigError, ReleaseTimeout, SubmitError};
#[cfg(feature = "redis")]
pub use self::fleet::{Fleet, FleetBuilder, FleetError, FleetErrorKind};
pub use self::join::{Group, JobError, JobHandle, Map, TryError};
pub use self::limiter::Priority;
pub use self::pool::{
    Builder, FnPool, InvokeError, Keyed, Permit, Pool, WithoutSlot, report_overload, without_slot,
};
pub use self::stats::Stats;
pub use self::telemetry::Holder;

/// Compiles and runs the snippets in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/recipes.md")]
    mod recipes {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/tenants.md")]
    mod tenants {}
    #[doc = include_str!("../docs/overload.md")]
    mod overload {}
    #[cfg(feature = "http")]
    #[doc = include_str!("../docs/middleware.md")]
    mod middleware {}
    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/fleet.md")]
    mod fleet {}
    #[cfg(feature = "metrics")]
    #[doc = include_str!("../docs/metrics.md")]
    mod metrics {}
    #[doc = include_str!("../docs/stuck.md")]
    mod stuck {}
}
