//! Jobs whose results are awaited: one at a time, in groups, or as streams.

mod error;
mod group;
mod handle;
mod mailbox;
mod stream;

pub use self::error::{JobError, TryError};
pub use self::group::Group;
pub use self::handle::JobHandle;
