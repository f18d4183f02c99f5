//! Races in the real pool, each run by loom in every order within a bound on preemptions.
//!
//! ```sh
//! RUSTFLAGS="--cfg formic_loom" CARGO_TARGET_DIR=target/loom cargo test --release --lib model_check
//! ```
//!
//! `LOOM_MAX_PREEMPTIONS` overrides every model's bound, for a deeper search.

mod aborts;
mod closing;
mod cover;
mod deadlocks;
mod deferred_wakes;
mod fast_path;
mod harness;
mod keys;
mod lifo_slot;
mod sharing;
mod streams;
mod waiters;
mod without_slot;
mod workers;
