//! What every other module stands on. Nothing here knows about pools.

pub(crate) mod arena;
pub(crate) mod shim;
