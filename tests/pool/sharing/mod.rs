//! Subpools, keys, priorities, weights and pausing.

mod combinations;
mod keyed;
mod pause;
mod priority;
mod subpool;
mod tenants;
mod weight;
