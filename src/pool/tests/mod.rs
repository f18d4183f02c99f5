//! Tests that stand in for the task that holds a lease, so that they need no store.

mod leases;
mod nested;

use std::time::Duration;

use tokio::time::Instant;

use crate::limiter::Grant;

/// A lease that outlasts any test.
fn grant(capacity: usize, slots: usize) -> Grant {
    let deadline = Instant::now() + Duration::from_secs(3600);
    Grant { capacity, slots, deadline, deadlocked: false }
}
