//! Plain state machines that are told the time.

mod adaptive;
mod codel;
mod shares;

pub(super) use self::adaptive::Sample;
pub(crate) use self::adaptive::{Adaptive, Feedback};
pub(crate) use self::codel::Codel;
