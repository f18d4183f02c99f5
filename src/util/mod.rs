//! Data structures that know nothing of pools.

mod arena;
mod list;
mod signal;
mod spares;

pub(crate) use self::arena::{Arena, Key};
pub(crate) use self::list::{Links, List};
pub(crate) use self::signal::Signal;
pub(crate) use self::spares::Spares;
