//! [tower](https://docs.rs/tower) layers that make each request hold a slot of a [`Pool`](crate::Pool).
//!
//! [`LimitLayer`] takes any request type, and refuses with an error. `HttpLimitLayer`, behind the
//! feature `http`, refuses with a response, so axum and tonic need no error-handling layer.
//!
//! Both hold an existing pool, so there is one limit however often a layer is applied or cloned,
//! and background jobs can share it. A request goes through these steps, all in its response future
//! and so in the caller's task:
//!
//! 1. It waits for a slot, if the pool lets it, and holds nothing of the inner service meanwhile.
//! 2. It makes its own clone of the inner service ready, and calls that.
//! 3. The inner future ends and is dropped, and then the slot is free.
//!
//! The services are therefore always ready, and one that is ready but idle holds nothing. An error
//! from the inner `poll_ready` comes out of the response future. Dropping that future gives up the
//! place in line or the slot. [`LimitLayer::backpressure`] waits in `poll_ready` instead.

mod backpressure;
mod call;
#[cfg(feature = "http")]
mod http;
mod limit;
mod request_pool;

pub use self::backpressure::{Backpressure, BackpressureFuture, BackpressureLayer};
#[cfg(feature = "http")]
pub use self::http::{HttpLimit, HttpLimitBody, HttpLimitFuture, HttpLimitLayer, Slot};
pub use self::limit::{Hook, Limit, LimitFuture, LimitLayer, Unset};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
