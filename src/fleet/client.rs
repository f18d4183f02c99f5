//! One process's side of the protocol, for one limit: when to call the store, and what it may use.
//!
//! It does no I/O and reads no clock. Each [`Grant`] must be in force before the usage for the next
//! request is read: slots are given up in the process first, and only then in the store.

use std::time::Duration;

use tokio::time::Instant;

use super::script::{Call, Contention, Reply, Request, StoredLimit};
use crate::limiter::{Grant, Usage};

const RENEWALS_PER_LEASE: u32 = 5;
/// Between calls that fail, unless renewals come sooner.
const RETRY: Duration = Duration::from_millis(200);
/// The part of a lease in which slots are given out. The rest is for their work to end in.
const USABLE: f64 = 0.7;
/// Demand counts for once to twice this long after it has gone.
const LINGER: Duration = Duration::from_millis(200);
/// The same while another process has no slot at all.
const LINGER_WHEN_CROWDED: Duration = Duration::from_millis(5);

/// How long a queue that is small beside the grant has to stand before more slots are asked for.
const SECOND_LOOK: Duration = Duration::from_millis(10);

pub(super) struct Client {
    lease: Duration,
    declared_limit: usize,
    stored_limit: StoredLimit,
    sequence: u64,
    /// The lease, while it holds.
    grant: Option<Grant>,
    /// The request whose reply is awaited, and when it was sent.
    pending: Option<(Request, Instant)>,
    /// The last request that was answered, unless that was to leave.
    told: Option<Request>,
    /// The slots that the store booked in answer to it.
    booked: usize,
    /// When the store forgets this process, if it hears no more.
    known_until: Option<Instant>,
    /// When to call if nothing else happens.
    due: Instant,
    hinted: bool,
    /// Calls that have failed in a row.
    failures: u32,
    contention: Contention,
    peaks: Peaks,
    /// When a queue that has been seen starts to count, if it is still there.
    second_look: Option<Instant>,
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
            told: None,
            booked: 0,
            known_until: None,
            due: now,
            hinted: false,
            failures: 0,
            contention: Contention::None,
            second_look: None,
            peaks: Peaks { current: (0, 0), previous: (0, 0), began: now },
        }
    }

    /// The lease, if it holds at `now`.
    pub(super) fn grant(&self, now: Instant) -> Option<Grant> {
        self.grant.filter(|grant| now < grant.deadline)
    }

    /// The request to send now, if any. It must be answered or have failed before the next call.
    /// `usage` must have been read no earlier than `now`.
    pub(super) fn poll(&mut self, now: Instant, usage: Usage) -> Option<Request> {
        self.grant = self.grant(now).filter(|_| !usage.drained);
        self.known_until.take_if(|until| *until <= now);
        let usage = self.without_brief_queue(usage, now);
        let usage = self.peaks.apply(usage, now, self.linger());
        let call = match self.told {
            _ if usage.drained && self.known_until.is_none() => {
                (self.told, self.failures, self.due) = (None, 0, now);
                return None;
            }
            _ if usage.drained => Call::Leave,
            Some(_) => Call::Renew,
            None => Call::Join,
        };
        if now < self.due && (self.failures > 0 || !self.has_news(usage)) {
            return None;
        }
        self.sequence += 1;
        let request = Request {
            call,
            sequence: self.sequence,
            lease: self.lease,
            declared_limit: self.declared_limit,
            claimed: self.slots(),
            usage,
            stored_limit: self.stored_limit,
        };
        (self.pending, self.hinted) = (Some((request, now)), false);
        if call != Call::Leave {
            self.known_until = Some(now + self.lease);
        }
        Some(request)
    }

    /// When to poll again, even if nothing happens. `None` once it has left.
    pub(super) fn wake_at(&self, now: Instant) -> Option<Instant> {
        // A join that failed may have taken so long that the store has forgotten it too.
        if self.known_until.is_none() && self.told.is_none() && self.failures == 0 {
            return None;
        }
        let next = self.due.min(self.peaks.began + self.linger());
        let others = [self.grant.map(|grant| grant.deadline), self.second_look];
        others.into_iter().flatten().filter(|&at| at > now).chain([next]).min()
    }

    /// Takes the reply to the last request. Returns the new lease, unless the reply is too late.
    pub(super) fn on_reply(&mut self, now: Instant, reply: Reply) -> Option<Grant> {
        let (request, sent) = self.pending.take()?;
        (self.failures, self.due) = (0, now);
        if request.call == Call::Leave {
            (self.told, self.known_until) = (None, None);
            return None;
        }
        (self.told, self.stored_limit) = (Some(request), reply.stored_limit);
        // A store that has lost its data believes a claim, even one that expired on its way there.
        if request.claimed > 0 && self.grant(now).is_none() {
            return None;
        }
        self.booked = reply.slots.max(request.claimed).max(request.usage.running);
        self.contention = reply.contention;
        self.due = (sent + self.renewal()).min(now + reply.call_in);
        self.grant = Some(Grant {
            capacity: reply.limit,
            slots: reply.slots,
            deadline: sent + self.lease.mul_f64(USABLE),
            deadlocked: reply.deadlocked,
        });
        self.grant
    }

    /// The last request may or may not have reached the store.
    pub(super) fn on_failure(&mut self, now: Instant) {
        // The first failure is most often a connection that has been closed.
        let pause = if self.failures == 0 { Duration::ZERO } else { RETRY.min(self.renewal()) };
        (self.pending, self.due) = (None, now + pause);
        self.failures = self.failures.saturating_add(1);
    }

    /// The store asks for a call. Returns the new lease, if that has more slots than it may `keep`.
    pub(super) fn on_hint(&mut self, keep: usize) -> Option<Grant> {
        self.hinted = true;
        let grant = self.grant.as_mut().filter(|grant| grant.slots > keep)?;
        (grant.slots, grant.deadlocked) = (keep, false);
        Some(*grant)
    }

    fn renewal(&self) -> Duration {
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

    /// A small queue mostly gets this process's own slots sooner than it could get another's, so it
    /// is demand only if it is still there at a second look.
    fn without_brief_queue(&mut self, usage: Usage, now: Instant) -> Usage {
        let (slots, held) = (self.slots(), self.slots().max(usage.running));
        let has_stood = usage.has_queue && self.second_look.is_some_and(|at| at <= now);
        if !has_stood {
            let ahead = self.second_look.filter(|&at| at > now);
            self.second_look = ahead.or((usage.demand > held).then(|| now + SECOND_LOOK));
        }
        let is_small = usage.demand <= slots + slots.div_ceil(2) && usage.minimum <= slots;
        let is_brief = is_small && !has_stood && !usage.has_refused;
        Usage { demand: if is_brief { usage.demand.min(held) } else { usage.demand }, ..usage }
    }

    /// Whether a call now could get this process or another more slots.
    fn has_news(&self, usage: Usage) -> bool {
        let Some(Request { usage: told, .. }) = self.told else { return true };
        let slots = self.slots();
        self.hinted
            || usage.drained
            || (usage.blocked, usage.can_refuse) != (told.blocked, told.can_refuse)
            || usage.running.max(slots) != self.booked
            // One that is short already is hinted when there is more for it.
            || (usage.demand > slots && told.demand <= slots)
            || usage.minimum > slots.max(told.minimum)
            || (self.contention != Contention::None && usage.demand < told.demand.min(slots))
    }
}

/// The highest demand and minimum in this period and the one before.
struct Peaks {
    current: (usize, usize),
    previous: (usize, usize),
    began: Instant,
}

impl Peaks {
    /// Counts `usage`, and returns it raised to the peaks.
    fn apply(&mut self, usage: Usage, now: Instant, period: Duration) -> Usage {
        // What a blocked level needs is exact, or the store might see a deadlock that is none.
        let minimum = if usage.blocked > 0 { 0 } else { usage.minimum };
        self.current = (self.current.0.max(usage.demand), self.current.1.max(minimum));
        if now >= self.began + period {
            (self.previous, self.current, self.began) = (self.current, (0, 0), now);
        }
        let minimum = self.current.1.max(self.previous.1);
        Usage {
            demand: self.current.0.max(self.previous.0),
            minimum: if usage.blocked > 0 { usage.minimum } else { minimum },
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
