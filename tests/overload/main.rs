//! Overload control, in virtual time with seeded arrivals.
//!
//! With `--nocapture`, every scenario prints its row of the table in `docs/overload.md`.

mod adaptive;
mod backend;
mod codel;
mod pushback;
mod traffic;

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
