//! Processes, a network and a store in simulated time. It checks the guarantee as each job starts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::process::{Process, Spec};
use super::redis_server::RedisServer;
use super::store::Store;
use crate::fleet::script::{self, Args, Reply, Request};
use crate::limiter::Ticket;

pub(super) const LEASE: Duration = Duration::from_secs(5);
pub(super) const RENEWAL: Duration = Duration::from_secs(1);
/// 30% of a lease, less what clocks that differ by 1% take from it.
const MARGIN: Duration = Duration::from_millis(1450);
const TIMEOUT: Duration = Duration::from_secs(2);

/// The chance of each fault, for each message.
#[derive(Default)]
pub(super) struct Faults {
    pub(super) lost: f64,
    pub(super) late: f64,
    pub(super) repeated: f64,
    pub(super) lost_hint: f64,
}

#[derive(Clone)]
enum Event {
    /// A request reaches the server that it was sent to.
    Request {
        sequence: u64,
        server: u64,
        args: Args,
    },
    /// A reply reaches a process, or its wait for one ends.
    Answer {
        sequence: u64,
        reply: Option<Reply>,
    },
    Hint(usize),
    Timer,
    Submit,
    Finish(Ticket),
}

/// A process, and all that the world knows of it.
pub(super) struct Member {
    pub(super) process: Process,
    /// It does nothing until then. For ever, if it has been killed.
    pub(super) frozen_until: Duration,
    pub(super) cut_off_until: Duration,
    pub(super) calls: usize,
    /// When each of its jobs started.
    pub(super) starts: Vec<Duration>,
    callers: usize,
    /// The sequence number of the request whose reply it awaits.
    awaited: Option<u64>,
    /// The server that it is connected to, and when that first replied.
    connection: Option<(u64, Option<Duration>)>,
    timer: Option<Duration>,
    /// The deadline of its latest lease, in true time.
    deadline: Duration,
}

/// A job, as the service that the limit protects sees it.
struct Job {
    member: usize,
    weight: usize,
    end: Duration,
    /// When its process lost the lease that covered it, if there has been another since.
    lease_lost: Option<Duration>,
}

pub(super) struct World {
    pub(super) now: Duration,
    pub(super) random: StdRng,
    pub(super) store: Store,
    pub(super) faults: Faults,
    pub(super) members: Vec<Member>,
    /// No job may start that takes the slots in use over this.
    pub(super) limit: usize,
    /// The most slots that were in use at once, work that outlasted its lease included.
    pub(super) peak: usize,
    /// Slots in use, times how long.
    pub(super) work: Duration,
    seed: u64,
    jobs: Vec<Job>,
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    /// Keeps events that have the same time in the order of their scheduling.
    serial: u64,
}

impl World {
    pub(super) fn new(server: &RedisServer, seed: u64, limit: usize) -> Self {
        Self {
            now: Duration::ZERO,
            random: StdRng::seed_from_u64(seed),
            store: Store::new(server),
            faults: Faults::default(),
            members: Vec::new(),
            limit,
            peak: 0,
            work: Duration::ZERO,
            seed,
            jobs: Vec::new(),
            events: BTreeMap::new(),
            serial: 0,
        }
    }

    /// Starts a process, and returns its id.
    pub(super) fn join(&mut self, spec: Spec) -> usize {
        let (id, callers) = (self.members.len(), spec.callers);
        self.members.push(Member {
            process: Process::new(spec, LEASE),
            frozen_until: Duration::ZERO,
            cut_off_until: Duration::ZERO,
            calls: 0,
            starts: Vec::new(),
            callers: 0,
            awaited: None,
            connection: None,
            timer: None,
            deadline: Duration::ZERO,
        });
        self.run_process(id);
        self.set_callers(id, callers);
        id
    }

    pub(super) fn set_callers(&mut self, id: usize, callers: usize) {
        self.members[id].process.spec.callers = callers;
        while self.members[id].callers < callers {
            self.members[id].callers += 1;
            self.schedule(Duration::ZERO, id, Event::Submit);
        }
    }

    pub(super) fn kill(&mut self, id: usize) {
        self.members[id].frozen_until = Duration::MAX;
    }

    /// Has a process finish its work and leave.
    pub(super) fn drain(&mut self, id: usize) {
        if self.members[id].frozen_until <= self.now {
            self.members[id].process.close(self.now);
            self.run_process(id);
        }
    }

    pub(super) fn set_limit(&mut self, limit: Option<usize>) {
        self.call_store(&script::set_limit_args(limit));
    }

    pub(super) fn slots(&self, id: usize) -> usize {
        self.members[id].process.grant(self.now).map_or(0, |grant| grant.slots)
    }

    pub(super) fn calls(&self) -> usize {
        self.members.iter().map(|member| member.calls).sum()
    }

    pub(super) fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.random.random_range(range.start * 1000..range.end * 1000))
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether `condition` was met within `time`.
    pub(super) fn run_until(&mut self, time: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + time;
        while !condition(self) {
            let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return false;
            };
            let ((now, _), (id, event)) = next.remove_entry();
            self.now = now;
            self.handle(id, event);
        }
        true
    }

    fn schedule(&mut self, delay: Duration, id: usize, event: Event) {
        self.serial += 1;
        self.events.insert((self.now.saturating_add(delay), self.serial), (id, event));
    }

    /// Sends a message to or from the process `id`.
    fn send(&mut self, id: usize, event: Event) {
        let copies = 1 + usize::from(self.random.random_bool(self.faults.repeated));
        for _ in 0..copies {
            let is_late = self.random.random_bool(self.faults.late);
            let delay = if is_late { self.millis(0..8000) } else { self.millis(1..2) / 2 };
            let is_lost = self.random.random_bool(self.faults.lost);
            if !is_lost && self.members[id].cut_off_until <= self.now {
                self.schedule(delay, id, event.clone());
            }
        }
    }

    fn call_store(&mut self, args: &Args) -> Option<Reply> {
        let (reply, hints) = self.store.call(self.now, args);
        for (channel, message) in hints {
            let id = channel.strip_prefix(&script::channel("")).unwrap().parse().unwrap();
            if !self.random.random_bool(self.faults.lost_hint) {
                self.send(id, Event::Hint(script::slots_to_keep(&message)));
            }
        }
        reply
    }

    fn handle(&mut self, id: usize, event: Event) {
        let (now, member) = (self.now, &mut self.members[id]);
        match event {
            Event::Request { sequence, server, args } => {
                let reply = if server == self.store.server { self.call_store(&args) } else { None };
                return self.send(id, Event::Answer { sequence, reply });
            }
            _ if member.frozen_until > now => {
                let delay = member.frozen_until - now;
                return self.schedule(delay, id, event);
            }
            Event::Answer { sequence, reply } if member.awaited == Some(sequence) => {
                member.awaited = None;
                let connection = member.connection.filter(|_| reply.is_some());
                member.connection = connection.map(|(to, first)| (to, first.or(Some(now))));
                member.process.answer(now, reply);
                self.note_lease(id);
            }
            Event::Hint(keep) => member.process.hint(now, keep),
            Event::Timer if member.timer.is_some_and(|due| due <= now) => {
                member.process.notified = true;
            }
            Event::Submit if member.callers > member.process.spec.callers => member.callers -= 1,
            Event::Submit => member.process.submit(now),
            Event::Finish(ticket) => {
                member.process.finish(now, ticket);
                let pause = member.process.spec.pause_ms.clone();
                let pause = self.millis(pause);
                self.schedule(pause, id, Event::Submit);
            }
            Event::Answer { .. } | Event::Timer => {}
        }
        self.run_process(id);
    }

    fn note_lease(&mut self, id: usize) {
        let member = &mut self.members[id];
        let Some(grant) = member.process.grant(self.now) else { return };
        let old = std::mem::replace(&mut member.deadline, member.process.true_time(grant.deadline));
        for job in self.jobs.iter_mut().filter(|job| job.member == id && old <= self.now) {
            job.lease_lost.get_or_insert(old);
        }
    }

    /// Runs the task of a process if it is due to, and starts the jobs that have their slots.
    fn run_process(&mut self, id: usize) {
        let (now, member) = (self.now, &mut self.members[id]);
        if member.process.notified && member.awaited.is_none() {
            match member.process.poll(now) {
                Some(request) => self.request(id, request),
                None => {
                    let due = member.process.wake_at(now);
                    member.timer = due;
                    due.into_iter().for_each(|due| self.schedule(due - now, id, Event::Timer));
                }
            }
        }
        for ticket in std::mem::take(&mut self.members[id].process.started) {
            self.start_job(id, ticket);
        }
    }

    fn request(&mut self, id: usize, request: Request) {
        let (member, sequence) = (&mut self.members[id], request.sequence);
        (member.awaited, member.calls) = (Some(sequence), member.calls + 1);
        let (server, first_reply) = *member.connection.get_or_insert((self.store.server, None));
        let connected_for = first_reply.map_or(Duration::ZERO, |first| self.now - first);
        let args = request.args(&id.to_string(), connected_for);
        self.send(id, Event::Request { sequence, server, args });
        self.schedule(TIMEOUT, id, Event::Answer { sequence, reply: None });
    }

    fn start_job(&mut self, id: usize, ticket: Ticket) {
        let (now, seed, spec) = (self.now, self.seed, self.members[id].process.spec.clone());
        let grant = self.members[id].process.grant(now);
        let grant = grant.unwrap_or_else(|| panic!("seed {seed}: a job began without a lease"));
        let (time, weight) = (self.millis(spec.job_ms), spec.weight.min(grant.capacity));
        self.schedule(time, id, Event::Finish(ticket));
        self.members[id].starts.push(now);
        self.work += time * weight as u32;
        self.jobs.retain(|job| job.end > now);
        self.jobs.push(Job { member: id, weight, end: now + time, lease_lost: None });

        self.peak = self.peak.max(self.jobs.iter().map(|job| job.weight).sum());
        let is_covered =
            |job: &&Job| now < job.lease_lost.unwrap_or(self.members[job.member].deadline) + MARGIN;
        let covered: usize = self.jobs.iter().filter(is_covered).map(|job| job.weight).sum();
        let leased: usize = (0..self.members.len()).map(|id| self.slots(id)).sum();
        assert!(
            covered.max(leased) <= self.limit,
            "seed {seed}, at {now:?}: {covered} slots in use and {leased} leased, of {}",
            self.limit
        );
    }
}
