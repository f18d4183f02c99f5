//! Callers, a pool and a backend as a list of events, which is many times quicker than a runtime.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem::take;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::shapes::{
    Backend, Demand, Excess, JUDGED, Line, Noise, Outcome, Phase, SETTLING, Shape,
};
use crate::limiter::policy::{Adaptive, Codel, Feedback, Sample};

const CODEL_TARGET: Duration = Duration::from_millis(20);
const CODEL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Served(usize),
    Rejected(usize),
    GivesUp(usize),
    Arrives,
    Changes,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    /// In the backend's own queue.
    Queued,
    Working,
    /// Waiting to hear of its rejection.
    Rejected,
    Over,
}

struct Call {
    state: State,
    /// When it arrived, and later when it got its slot.
    since: Duration,
    gives_up: Duration,
}

struct Simulation<'a> {
    shape: &'a Shape,
    rng: StdRng,
    epoch: Instant,
    now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    is_after: bool,
    calls: Vec<Call>,
    outcome: Outcome,

    adaptive: Adaptive,
    capacity: usize,
    in_use: usize,
    saturated: bool,
    line: VecDeque<usize>,
    codel: Option<Codel>,

    working: usize,
    backend_queue: VecDeque<usize>,
    /// The tokens or the quota that were spent, as of when.
    spent: (f64, f64),
}

pub(super) fn simulate(shape: &Shape, seed: u64) -> Outcome {
    let mut simulation = Simulation {
        shape,
        rng: StdRng::seed_from_u64(!seed),
        epoch: Instant::now(),
        now: Duration::ZERO,
        events: BinaryHeap::new(),
        is_after: false,
        calls: Vec::new(),
        outcome: Outcome::default(),
        adaptive: Adaptive::new(1..=shape.max * shape.weight),
        capacity: shape.start * shape.weight,
        in_use: 0,
        saturated: false,
        line: VecDeque::new(),
        codel: (shape.line == Line::Codel).then(|| Codel::new(CODEL_TARGET, CODEL_INTERVAL)),
        working: 0,
        backend_queue: VecDeque::new(),
        spent: (0.0, 0.0),
    };
    simulation.start_demand();
    simulation.schedule(shape.changes_at, Event::Changes);
    while simulation.now.as_secs_f64() < shape.changes_at + SETTLING + JUDGED {
        simulation.step();
    }
    simulation.outcome
}

impl Simulation<'_> {
    fn phase(&self) -> Phase {
        if self.is_after { self.shape.after } else { self.shape.before }
    }

    fn schedule(&mut self, delay: f64, event: Event) {
        self.events.push(Reverse((self.now + Duration::from_secs_f64(delay), event)));
    }

    fn step(&mut self) {
        let Reverse((now, event)) = self.events.pop().expect("demand never ends");
        self.now = now;
        self.shed();
        match event {
            Event::Arrives => self.arrive(),
            Event::Served(call) => self.end(call, true, Feedback::None),
            Event::Rejected(call) if self.shape.reports => {
                self.end(call, true, Feedback::Overloaded)
            }
            Event::Rejected(call) => self.end(call, true, Feedback::Failed),
            Event::GivesUp(call) => self.end(call, false, Feedback::None),
            Event::Changes => {
                let was_crowd = matches!(self.phase().demand, Demand::Crowd { .. });
                self.is_after = true;
                if !was_crowd {
                    self.events.retain(|Reverse((_, event))| *event != Event::Arrives);
                    self.start_demand();
                }
            }
        }
        self.admit();
    }

    // The callers.

    fn start_demand(&mut self) {
        let Phase { backend, demand } = self.phase();
        let callers = if let Demand::Crowd { callers, .. } = demand { callers } else { 1 };
        for _ in 0..callers {
            self.call_after(backend.service / 10.0, Noise::Exponential);
        }
    }

    fn call_after(&mut self, mean: f64, noise: Noise) {
        let delay = mean * noise.draw(&mut self.rng);
        self.schedule(delay, Event::Arrives);
    }

    fn arrive(&mut self) {
        let mut gives_up = Duration::MAX;
        if let Demand::Arrivals { per_second, gaps, patience } = self.phase().demand {
            self.call_after(1.0 / per_second, gaps);
            gives_up = self.now + Duration::from_secs_f64(patience);
        }
        self.saturated |= !self.has_room();
        if self.shape.line == Line::Nonblocking && !self.has_room() {
            return self.outcome.lost += 1;
        }
        self.line.push_back(self.calls.len());
        self.calls.push(Call { state: State::Waiting, since: self.now, gives_up });
        self.codel.iter_mut().for_each(|codel| codel.waiter_joined(self.epoch + self.now));
    }

    /// Ends a call with `answer` after `delay`, unless its caller gives up before that.
    fn answer_after(&mut self, call: usize, delay: f64, answer: Event) {
        let answer = (self.now + Duration::from_secs_f64(delay), answer);
        let gives_up = (self.calls[call].gives_up.max(self.now), Event::GivesUp(call));
        self.events.push(Reverse(answer.min(gives_up)));
    }

    fn end(&mut self, call: usize, is_answered: bool, feedback: Feedback) {
        let state = std::mem::replace(&mut self.calls[call].state, State::Over);
        match state {
            State::Over => return,
            State::Waiting => {}
            State::Queued | State::Rejected => self.release(call, is_answered, feedback),
            State::Working => {
                self.working -= 1;
                self.release(call, is_answered, feedback);
                self.serve_queue();
            }
        }
        self.outcome.lost += usize::from(!is_answered);
        if let Phase { backend, demand: Demand::Crowd { pause, .. } } = self.phase() {
            self.call_after(if is_answered { pause } else { backend.service }, Noise::Exponential);
        }
    }

    // The pool.

    fn has_room(&self) -> bool {
        self.in_use == 0 || self.in_use + self.shape.weight <= self.capacity
    }

    fn shed(&mut self) {
        let now = self.epoch + self.now;
        while let Some(&call) = self.line.front() {
            let Call { since, gives_up, .. } = self.calls[call];
            let is_shed = self.codel.as_mut().is_some_and(|codel| {
                if self.adaptive.in_trial_grace(now) {
                    codel.restart(now);
                }
                codel.sheds(self.epoch + since, now)
            });
            if !is_shed && gives_up > self.now {
                break;
            }
            self.line.pop_front();
            self.end(call, false, Feedback::None);
        }
    }

    fn admit(&mut self) {
        while self.has_room() && !self.line.is_empty() {
            let now = self.epoch + self.now;
            let newest_first = self.codel.as_mut().is_some_and(|codel| codel.is_overloaded(now));
            let call = if newest_first { self.line.pop_back() } else { self.line.pop_front() };
            self.in_use += self.shape.weight;
            self.send(call.unwrap());
        }
        self.codel.iter_mut().filter(|_| self.line.is_empty()).for_each(Codel::queue_emptied);
    }

    fn release(&mut self, call: usize, completed: bool, feedback: Feedback) {
        let (since, weight, in_use) = (self.calls[call].since, self.shape.weight, self.in_use);
        if feedback == Feedback::Overloaded {
            self.capacity =
                self.adaptive.push_back(self.epoch + self.now, weight, in_use, self.capacity);
        }
        let (granted, now) = (self.epoch + since, self.epoch + self.now);
        let saturated = take(&mut self.saturated) || !self.line.is_empty();
        let sample = Sample { granted, now, in_use, weight, completed, feedback, saturated };
        self.capacity = self.adaptive.record(sample, self.capacity);
        self.in_use -= weight;
        if completed && self.now.as_secs_f64() >= self.shape.changes_at + SETTLING {
            match feedback {
                Feedback::None => self.outcome.holds.push((self.now - since).as_secs_f64()),
                _ => self.outcome.rejected += 1,
            }
        }
    }

    // The backend.

    fn send(&mut self, call: usize) {
        let backend = self.phase().backend;
        self.calls[call].since = self.now;
        if self.rng.random_bool(backend.errors) || !self.accepts(backend) {
            self.calls[call].state = State::Rejected;
            return self.answer_after(call, backend.rejection, Event::Rejected(call));
        }
        self.calls[call].state = State::Queued;
        self.backend_queue.push_back(call);
        self.serve_queue();
        let Call { state, gives_up, .. } = self.calls[call];
        if state == State::Queued && gives_up != Duration::MAX {
            self.events.push(Reverse((gives_up.max(self.now), Event::GivesUp(call))));
        }
    }

    fn accepts(&mut self, backend: Backend) -> bool {
        let (now, (spent, then)) = (self.now.as_secs_f64(), self.spent);
        let (spent, most) = match backend.excess {
            Excess::Slows(_) | Excess::Queues => return true,
            Excess::Rejected => return self.working < backend.knee,
            Excess::Bucket(depth) => ((spent - (now - then) * backend.peak()).max(0.0), depth),
            Excess::Quota => (if now.floor() == then.floor() { spent } else { 0.0 }, 1.0),
        };
        let accepts = spent + 1.0 <= most * backend.peak();
        self.spent = (spent + f64::from(accepts), now);
        accepts
    }

    fn serve_queue(&mut self) {
        let Backend { knee, service, excess, noise, .. } = self.phase().backend;
        while !matches!(excess, Excess::Queues) || self.working < knee {
            let Some(call) = self.backend_queue.pop_front() else { return };
            if self.calls[call].state == State::Queued {
                self.calls[call].state = State::Working;
                self.working += 1;
                let power = if let Excess::Slows(power) = excess { power } else { 0.0 };
                let slowdown = (self.working as f64 / knee as f64).max(1.0).powf(power);
                let time = service * slowdown * noise.draw(&mut self.rng);
                self.answer_after(call, time, Event::Served(call));
            }
        }
    }
}
