//! The tower layers: polled by hand, in virtual time, and in real servers on loopback.
#![cfg(feature = "http")]

mod allocations;
mod backpressure;
mod bodies;
mod both_layers;
mod exposed_slot;
mod feedback;
mod holders;
mod refusals;
mod support;
mod tenants;
mod types;
mod waiting;
mod with_axum;
mod with_hyper;
#[cfg(feature = "tonic")]
mod with_tonic;
