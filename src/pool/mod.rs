//! The [`Pool`] handle and its calls.

mod builder;
mod feedback;
mod fn_pool;
mod handle;
mod keyed;
// Always compiled, so that the limiter's leases don't count as dead code without the feature.
#[cfg_attr(not(feature = "redis"), expect(dead_code))]
mod leased;
mod lifecycle;
mod node;
mod permit;
mod run;
mod sharing;
mod slot;
mod submit;
#[cfg(all(test, feature = "redis"))]
mod tests;
mod waiter;
mod without_slot;

pub use self::builder::Builder;
pub use self::feedback::report_overload;
pub use self::fn_pool::{FnPool, InvokeError};
pub use self::handle::Pool;
pub use self::keyed::Keyed;
#[cfg(feature = "redis")]
pub(crate) use self::leased::LeasedLevel;
pub use self::permit::Permit;
#[cfg(feature = "tower")]
pub(crate) use self::slot::{PoolRef, Slot, poll_and_drop};
pub(crate) use self::submit::{Attach, Submit};
pub use self::without_slot::{WithoutSlot, without_slot};
