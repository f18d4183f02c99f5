//! What a pool tells the outside: who holds its slots and, with the feature `metrics`, its metrics.
//!
//! Subscribers and recorders are foreign code, so none of them is called under the pool's lock.

mod holder;
#[cfg(feature = "metrics")]
mod meters;
mod report;
#[cfg(feature = "metrics")]
mod series;
mod watchdog;

pub use self::holder::Holder;
#[cfg(feature = "metrics")]
pub(crate) use self::meters::Meters;
pub(crate) use self::report::Report;
pub(crate) use self::watchdog::watch_holders;

/// Uninhabited, so that the code that passes it around needs no `cfg`.
#[cfg(not(feature = "metrics"))]
pub(crate) enum Meters {}

#[cfg(not(feature = "metrics"))]
impl Meters {
    pub(crate) fn record(&self, _: &Report, _: tokio::time::Instant) {
        match *self {}
    }
}
