//! One limit over many processes, through Redis or Valkey. `docs/fleet.md` has the protocol.
//!
//! Each subpool has a [`task`]. It gives the subpool's usage to a [`client`], which decides when to
//! call the store, sends each call over a [`link`] to the [`script`], and applies the grant.

// Each group imports only from those above it.
mod script;

mod error;

mod client;
mod hints;
mod server;
mod status;

mod connection;
mod sentinel;
mod store;
#[cfg(feature = "redis-tls")]
mod tls;

mod link;

mod task;

mod handle;

mod builder;

#[cfg(all(test, unix, not(formic_loom)))]
mod simulation;

pub use self::builder::FleetBuilder;
pub use self::error::{FleetError, FleetErrorKind};
pub use self::handle::Fleet;
