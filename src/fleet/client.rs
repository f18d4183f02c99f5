//! One process's side of the protocol, for one limit: when to call the store, and what it may use.
//!
//! It does no I/O and reads no clock. Each [`Grant`] must be in force before the usage for the next
//! request is read: slots are given up in the process first, and only then in the store.

use std::time::Duration;

use tokio::time::Instant;

use super::script::{Contention, Operation, Reply, Request, StoredLimit};
use crate::limiter::{Grant, Usage};

const RENEWALS_PER_LEASE: u32 = 5;
/// The pause between calls that fail, unless the renewal interval is shorter.
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// The part of a lease in which slots are given out. The rest is for their work to end in.
const USABLE_FRACTION: f64 = 0.7;
/// Demand counts for one to two of these after it has gone, so that a slot in frequent use stays.
const LINGER: Duration = Duration::from_millis(200);
/// `LINGER` for a process that holds slots while others wait for their turn.
const LINGER_WHEN_CROWDED: Duration = Duration::from_millis(5);
/// How long a short queue has to last before it counts as demand.
const QUEUE_DEBOUNCE: Duration = Duration::from_millis(10);

pub(super) struct Client {
    lease: Duration,
    declared_limit: usize,
    stored_limit: StoredLimit,
    sequence: u64,
    /// The lease, while it holds.
    grant: Option<Grant>,
    /// The request whose reply is awaited, and when it was sent.
    pending: Option<(Request, Instant)>,
    /// The last request that was answered. `None` before a join and after a leave.
    acknowledged: Option<Request>,
    /// The slots that the store booked in answer to it.
    booked: usize,
    /// When the store forgets this process, if it hears no more.
    known_until: Option<Instant>,
    /// When to call if nothing else happens.
    next_call: Instant,
    /// The store has asked for a call since the last one.
    hinted: bool,
    /// Calls that have failed in a row.
    failures: u32,
    contention: Contention,
    peaks: Peaks,
    /// When a short queue starts to count as demand, if it is still there.
    queue_counts_at: Option<Instant>,
}

impl Client {
    pub(super) fn new(lease: Duration, declared_limit: usize, now: Instant) -> Self {
        Self {
            lease,
            declared_limit,
            stored_limit: StoredLimit::default(),
            sequence: 0,
            grant: None,
            pending: None,
            acknowledged: None,
            booked: 0,
            known_until: None,
            next_call: now,
            hinted: false,
            failures: 0,
            contention: Contention::None,
            queue_counts_at: None,
            peaks: Peaks { current: Peak::default(), previous: Peak::default(), began: now },
        }
    }

    /// The lease, if it holds at `now`.
    pub(super) fn grant(&self, now: Instant) -> Option<Grant> {
        self.grant.filter(|grant| now < grant.deadline)
    }

    /// The request to send now, if any. It must be answered or have failed before the next poll.
    /// `usage` must have been read no earlier than `now`.
    pub(super) fn poll(&mut self, now: Instant, usage: Usage) -> Option<Request> {
        self.grant = self.grant(now).filter(|_| !usage.drained);
        self.known_until.take_if(|until| *until <= now);
        let usage = self.debounce_queue(usage, now);
        let usage = self.peaks.apply(usage, now, self.linger());
        let operation = match self.acknowledged {
            _ if usage.drained && self.known_until.is_none() => {
                (self.acknowledged, self.failures, self.next_call) = (None, 0, now);
                return None;
            }
            _ if usage.drained => Operation::Leave,
            Some(_) => Operation::Renew,
            None => Operation::Join,
        };
        if now < self.next_call && (self.failures > 0 || !self.should_call_early(usage)) {
            return None;
        }
        self.sequence += 1;
        let request = Request {
            operation,
            sequence: self.sequence,
            lease: self.lease,
            declared_limit: self.declared_limit,
            claimed: self.slots(),
            usage,
            stored_limit: self.stored_limit,
        };
        (self.pending, self.hinted) = (Some((request, now)), false);
        if operation != Operation::Leave {
            self.known_until = Some(now + self.lease);
        }
        Some(request)
    }

    /// When to poll again, even if nothing happens. `None` once it has left.
    pub(super) fn wake_at(&self, now: Instant) -> Option<Instant> {
        // A failed join that outlasted the lease looks like a leave, except for `failures`.
        if self.known_until.is_none() && self.acknowledged.is_none() && self.failures == 0 {
            return None;
        }
        let next = self.next_call.min(self.peaks.began + self.linger());
        let others = [self.grant.map(|grant| grant.deadline), self.queue_counts_at];
        others.into_iter().flatten().filter(|&at| at > now).chain([next]).min()
    }

    /// Takes the reply to the last request. Returns the new lease, unless the reply is too late.
    pub(super) fn on_reply(&mut self, now: Instant, reply: Reply) -> Option<Grant> {
        let (request, sent) = self.pending.take()?;
        (self.failures, self.next_call) = (0, now);
        if request.operation == Operation::Leave {
            (self.acknowledged, self.known_until) = (None, None);
            return None;
        }
        (self.acknowledged, self.stored_limit) = (Some(request), reply.stored_limit);
        // A store that has lost its data confirms any claim, so one that has expired since it was
        // sent may be for slots that another process has by now.
        if request.claimed > 0 && self.grant(now).is_none() {
            return None;
        }
        self.booked = reply.slots.max(request.claimed).max(request.usage.running);
        self.contention = reply.contention;
        self.next_call = (sent + self.renewal_interval()).min(now + reply.call_in);
        self.grant = Some(Grant {
            capacity: reply.limit,
            slots: reply.slots,
            deadline: sent + self.lease.mul_f64(USABLE_FRACTION),
            deadlocked: reply.deadlocked,
        });
        self.grant
    }

    /// The last request may or may not have reached the store.
    pub(super) fn on_failure(&mut self, now: Instant) {
        // The first failure is most often a connection that has been closed.
        let pause = if self.failures == 0 {
            Duration::ZERO
        } else {
            RETRY_DELAY.min(self.renewal_interval())
        };
        (self.pending, self.next_call) = (None, now + pause);
        self.failures = self.failures.saturating_add(1);
    }

    /// The store asks for a call. If the lease has more slots than `keep`, cuts it and returns it.
    pub(super) fn on_hint(&mut self, keep: usize) -> Option<Grant> {
        self.hinted = true;
        let grant = self.grant.as_mut().filter(|grant| grant.slots > keep)?;
        (grant.slots, grant.deadlocked) = (keep, false);
        Some(*grant)
    }

    fn renewal_interval(&self) -> Duration {
        self.lease / RENEWALS_PER_LEASE
    }

    fn slots(&self) -> usize {
        self.grant.map_or(0, |grant| grant.slots)
    }

    fn linger(&self) -> Duration {
        match self.contention {
            Contention::Crowded if self.slots() > 0 => LINGER_WHEN_CROWDED,
            _ => LINGER,
        }
    }

    /// Leaves a short queue out of the demand until it has lasted `QUEUE_DEBOUNCE`. This process's
    /// own slots mostly serve it sooner than another's could be fetched.
    fn debounce_queue(&mut self, usage: Usage, now: Instant) -> Usage {
        let (slots, held) = (self.slots(), self.slots().max(usage.running));
        let has_lasted = usage.has_queue && self.queue_counts_at.is_some_and(|at| at <= now);
        if !has_lasted {
            let ahead = self.queue_counts_at.filter(|&at| at > now);
            self.queue_counts_at = ahead.or((usage.demand > held).then(|| now + QUEUE_DEBOUNCE));
        }
        let is_short = usage.demand <= slots + slots.div_ceil(2) && usage.minimum <= slots;
        let is_brief = is_short && !has_lasted && !usage.has_refused;
        Usage { demand: if is_brief { usage.demand.min(held) } else { usage.demand }, ..usage }
    }

    /// Whether a call now could get this process or another more slots.
    fn should_call_early(&self, usage: Usage) -> bool {
        let Some(Request { usage: reported, .. }) = self.acknowledged else { return true };
        let slots = self.slots();
        self.hinted
            || usage.drained
            || (usage.blocked, usage.can_refuse) != (reported.blocked, reported.can_refuse)
            || usage.running.max(slots) != self.booked
            // If the store already knows of unmet demand, it sends a hint when it has more.
            || (usage.demand > slots && reported.demand <= slots)
            || usage.minimum > slots.max(reported.minimum)
            || (self.contention != Contention::None && usage.demand < reported.demand.min(slots))
    }
}

/// The highest demand and minimum in this period and the one before.
struct Peaks {
    current: Peak,
    previous: Peak,
    began: Instant,
}

#[derive(Clone, Copy, Default)]
struct Peak {
    demand: usize,
    minimum: usize,
}

impl Peak {
    fn max(self, other: Self) -> Self {
        Self { demand: self.demand.max(other.demand), minimum: self.minimum.max(other.minimum) }
    }
}

impl Peaks {
    /// Counts `usage`, and returns it raised to the peaks.
    fn apply(&mut self, usage: Usage, now: Instant, period: Duration) -> Usage {
        // A blocked level's minimum is passed on as it is: an old peak could look like a deadlock.
        let minimum = if usage.blocked > 0 { 0 } else { usage.minimum };
        self.current = self.current.max(Peak { demand: usage.demand, minimum });
        if now >= self.began + period {
            (self.previous, self.current, self.began) = (self.current, Peak::default(), now);
        }
        let peak = self.current.max(self.previous);
        Usage {
            demand: peak.demand,
            minimum: if usage.blocked > 0 { usage.minimum } else { peak.minimum },
            ..usage
        }
    }
}

#[cfg(all(test, not(formic_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_join_is_tried_again_after_failures_that_each_outlast_the_lease() {
        let (lease, mut now) = (Duration::from_secs(1), Instant::now());
        let mut client = Client::new(lease, 1, now);
        for _ in 0..3 {
            while client.poll(now, Usage::default()).is_none() {
                now = client.wake_at(now).expect("it has not left");
            }
            now += lease * 2;
            client.on_failure(now);
        }
    }
}
