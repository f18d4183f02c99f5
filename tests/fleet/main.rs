//! Fleets on real servers, which each test starts for itself:
//!
//! ```text
//! cargo test --all-features --test fleet -- --include-ignored
//! ```
#![cfg(unix)]

mod calls;
mod errors;
mod example;
mod format;
#[cfg(feature = "http")]
mod layers;
mod lost_lease;
mod nesting;
mod outages;
mod processes;
mod reports;
mod shares;
mod support;
#[cfg(feature = "redis-tls")]
mod tls;
mod topologies;
#[path = "../pool/support/trace.rs"]
#[allow(dead_code, reason = "only the events are of interest here")]
mod trace;
