//! One process: the real limiter and the real client, on a clock of its own.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::fleet::client::Client;
use crate::fleet::script::{Reply, Request};
use crate::limiter::{self, Event, Grant, Level, LevelId, Limiter, ROOT, Ticket, Verdict};
use crate::stats::Outcome;

/// The settings and the load of a process.
#[derive(Clone)]
pub(super) struct Spec {
    pub(super) limit: usize,
    /// The capacity of the subpool's parent.
    pub(super) parent: usize,
    /// Each submits a job, waits for it to end, pauses, and begins again.
    pub(super) callers: usize,
    pub(super) weight: usize,
    pub(super) job_ms: Range<u64>,
    pub(super) pause_ms: Range<u64>,
    pub(super) clock_offset: Duration,
    pub(super) clock_rate: f64,
}

impl Spec {
    pub(super) fn new(limit: usize, callers: usize) -> Self {
        Self {
            limit,
            parent: usize::MAX,
            callers,
            weight: 1,
            job_ms: 20..60,
            pause_ms: 0..1,
            clock_offset: Duration::ZERO,
            clock_rate: 1.0,
        }
    }
}

pub(super) struct Process {
    pub(super) spec: Spec,
    /// The jobs that have got their slots, for the world to run.
    pub(super) started: Vec<Ticket>,
    /// Its task has been notified.
    pub(super) notified: bool,
    client: Client,
    limiter: Limiter<()>,
    level: LevelId,
    origin: Instant,
}

impl Process {
    pub(super) fn new(spec: Spec, lease: Duration) -> Self {
        let mut limiter = Limiter::new(limiter::Options {
            capacity: spec.parent,
            queue: usize::MAX,
            max_waiting: None,
            codel: None,
            adaptive: None,
            measured: false,
            tracked: false,
        });
        let level = limiter.add_level(ROOT, Level::leased(spec.limit, Arc::default()));
        let origin = Instant::now() + spec.clock_offset;
        let client = Client::new(lease, spec.limit, origin);
        Self { spec, client, started: Vec::new(), notified: true, limiter, level, origin }
    }

    /// What its clock shows at the true time `now`.
    fn clock(&self, now: Duration) -> Instant {
        self.origin + now.mul_f64(self.spec.clock_rate)
    }

    /// The first true time at which its clock has passed `instant`.
    pub(super) fn true_time(&self, instant: Instant) -> Duration {
        (instant - self.origin).div_f64(self.spec.clock_rate) + Duration::from_micros(1)
    }

    pub(super) fn grant(&self, now: Duration) -> Option<Grant> {
        self.client.grant(self.clock(now))
    }

    /// The true time at which its task polls again. `None` once it has left.
    pub(super) fn wake_at(&self, now: Duration) -> Option<Duration> {
        self.client.wake_at(self.clock(now)).map(|at| self.true_time(at))
    }

    pub(super) fn submit(&mut self, now: Duration) {
        let request = limiter::Request {
            level: self.level,
            weight: self.spec.weight,
            ..limiter::Request::DEFAULT
        };
        let ticket = self.update(now, |limiter, _| match limiter.check(request, true) {
            Verdict::Acquire => Some(limiter.acquire(request)),
            Verdict::Enqueue => {
                limiter.enqueue(request, (), false);
                None
            }
            _ => None,
        });
        self.started.extend(ticket);
    }

    pub(super) fn finish(&mut self, now: Duration, ticket: Ticket) {
        self.update(now, |limiter, _| limiter.release(ticket, Outcome::Completed));
    }

    pub(super) fn close(&mut self, now: Duration) {
        self.update(now, Limiter::close);
    }

    pub(super) fn poll(&mut self, now: Duration) -> Option<Request> {
        self.notified = false;
        let usage = self.update(now, Limiter::read_usage);
        self.client.poll(self.clock(now), usage)
    }

    /// Takes the reply to the last request, or `None` if it has failed.
    pub(super) fn answer(&mut self, now: Duration, reply: Option<Reply>) {
        let clock = self.clock(now);
        self.notified = true;
        let Some(reply) = reply else { return self.client.on_failure(clock) };
        let grant = self.client.on_reply(clock, reply);
        self.renew(now, grant);
    }

    pub(super) fn hint(&mut self, now: Duration, keep: usize) {
        self.notified = true;
        let grant = self.client.on_hint(keep);
        self.renew(now, grant);
    }

    fn renew(&mut self, now: Duration, grant: Option<Grant>) {
        let clock = self.clock(now);
        if let Some(grant) = grant {
            self.update(now, |limiter, level| limiter.renew_lease(level, grant, clock));
        }
    }

    fn update<R>(
        &mut self,
        now: Duration,
        change: impl FnOnce(&mut Limiter<()>, LevelId) -> R,
    ) -> R {
        self.limiter.expire_leases(self.clock(now));
        self.take_events();
        let result = change(&mut self.limiter, self.level);
        self.take_events();
        result
    }

    fn take_events(&mut self) {
        while let Some(event) = self.limiter.next_event() {
            match event {
                Event::Start((), ticket) => self.started.push(ticket),
                Event::Notify(_) => self.notified = true,
                _ => {}
            }
        }
    }
}
