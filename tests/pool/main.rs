//! The behaviour of the pool, as seen through its public API.

#[macro_use]
mod support;

mod abort;
mod admission;
mod blocking;
mod builder;
mod cancel_safety;
mod closing;
mod events;
mod flood;
mod fn_pool;
mod group;
mod handles;
mod holders;
mod misuse;
mod nesting;
mod order;
mod panics;
mod permits;
mod plain_queue;
mod races;
mod runtimes;
mod scheduling;
mod sharing;
mod stranding;
mod streams;
mod traits;
mod try_for_each;
mod tune;
mod without_slot;
mod workers;
