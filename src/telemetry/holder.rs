//! Work that holds slots.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use tracing::Span;

use crate::limiter::Hold;

static NO_SPAN: Span = Span::none();

/// A job, permit, [`run`](crate::Pool::run) or request that held slots when
/// [`Pool::holders`](crate::Pool::holders) was called.
///
/// It displays as one line: `2 slots held for 31.5s by src/export.rs:40:18 in span "export"`.
#[derive(Clone, Debug)]
pub struct Holder(pub(crate) Hold);

impl Holder {
    /// The call that asked for the slots. For a request, it is where its layer was made.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.caller.location
    }

    /// How long it had held them, without any time spent in [`without_slot`](crate::without_slot).
    pub fn held_for(&self) -> Duration {
        self.0.held_for
    }

    /// How many slots it held of the pool that was asked.
    pub fn slots(&self) -> usize {
        self.0.slots
    }

    /// The span in which the slots were asked for, or `Span::none()`. This holder keeps it open.
    pub fn span(&self) -> &Span {
        self.0.caller.span.as_deref().unwrap_or(&NO_SPAN)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (slots, plural) = (self.slots(), if self.slots() == 1 { "" } else { "s" });
        write!(f, "{slots} slot{plural} held for {:.1?} by {}", self.held_for(), self.location())?;
        self.span().metadata().map_or(Ok(()), |span| write!(f, " in span {:?}", span.name()))
    }
}
