//! Races in the real pool, each run by loom in every order within a bound on preemptions.
//!
//! ```sh
//! RUSTFLAGS="--cfg formic_loom" CARGO_TARGET_DIR=target/loom cargo test --release --lib model_check
//! ```
//!
//! `LOOM_MAX_PREEMPTIONS` overrides every model's bound, for a deeper search.

mod aborts;
mod closing;
mod gate;
mod harness;
mod sharing;
mod shortcuts;
mod solo;
mod waiters;
mod workers;
