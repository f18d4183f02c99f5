//! Jobs whose results are awaited: one at a time, in groups, or as streams.

mod error;
mod feed;
mod finished;
mod group;
mod handle;
mod inbox;
mod receiver;
mod stream;

pub use self::error::{JobError, TryError};
pub use self::group::Group;
pub use self::handle::JobHandle;
pub use self::stream::Map;
