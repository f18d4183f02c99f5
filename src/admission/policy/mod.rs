//! Plain state machines that are told the time.

mod adaptive;
mod codel;
mod passing;

pub(crate) use self::adaptive::{Adaptive, Sample};
pub(crate) use self::codel::Codel;
pub(super) use self::passing::Passing;
