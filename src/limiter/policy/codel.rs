//! Controlled delay: tells a burst, which is worth waiting out, from overload, which is not.

use std::time::Duration;

use tokio::time::Instant;

use super::shares::Shares;

#[cfg(test)]
mod tests;

/// Over a shorter time, a few bursts of a quiet flow would look like more than its share.
const INTERVALS_PER_WINDOW: u32 = 5;

#[derive(Clone)]
pub(crate) struct Codel {
    target: Duration,
    interval: Duration,
    /// Since when there have been waiters without a break.
    standing_since: Option<Instant>,
    /// While overloaded, when that began or a waiter was last shed.
    last_shed: Option<Instant>,
    shares: Shares,
}

impl Codel {
    pub(crate) fn new(target: Duration, interval: Duration) -> Self {
        Self { target, interval, standing_since: None, last_shed: None, shares: Shares::default() }
    }

    /// A caller began to wait.
    pub(crate) fn waiter_joined(&mut self, now: Instant) {
        self.standing_since.get_or_insert(now);
    }

    pub(crate) fn queue_emptied(&mut self) {
        self.standing_since = None;
        if self.last_shed.is_none() {
            self.shares = Shares::default();
        }
    }

    /// `flow` asks for `slots`. Returns whether that request is spared, as no cause of an overload.
    pub(crate) fn spares(&mut self, flow: u64, slots: usize, now: Instant) -> bool {
        self.shares.ask(flow, slots, now, self.window())
    }

    /// The time over which shares are judged, and the longest that a waiter is spared.
    pub(crate) fn window(&self) -> Duration {
        self.interval.saturating_mul(INTERVALS_PER_WINDOW)
    }

    pub(crate) fn granted(&mut self, slots: usize) {
        self.shares.grant(slots);
    }

    /// Forgets how long there have been waiters.
    pub(crate) fn restart(&mut self, now: Instant) {
        (self.standing_since, self.last_shed) = (Some(now), None);
    }

    /// While overloaded, the newest waiter is served first and the old ones are shed.
    pub(crate) fn is_overloaded(&mut self, now: Instant) -> bool {
        let lasted = |since: Instant| now.saturating_duration_since(since) >= self.interval;
        match self.last_shed {
            Some(shed) if lasted(shed) => {
                self.last_shed = None;
                // The waiters that remain get a whole interval to clear.
                self.standing_since =
                    self.standing_since.map(|since| since.max(shed + self.interval));
                self.is_overloaded(now)
            }
            Some(_) => true,
            None => {
                self.last_shed = self.standing_since.is_some_and(lasted).then_some(now);
                self.last_shed.is_some()
            }
        }
    }

    /// Decides whether the waiter that came at `arrived` has to go now.
    pub(crate) fn sheds(&mut self, arrived: Instant, now: Instant) -> bool {
        let shed = self.is_overloaded(now) && now.saturating_duration_since(arrived) >= self.target;
        if shed {
            self.last_shed = Some(now);
        }
        shed
    }

    /// The earliest that the waiter that came at `arrived` can be shed, if ever.
    pub(crate) fn next_review(&self, arrived: Instant) -> Option<Instant> {
        let too_old = arrived.checked_add(self.target)?;
        if self.last_shed.is_some() {
            return Some(too_old);
        }
        Some(too_old.max(self.standing_since?.checked_add(self.interval)?))
    }
}
