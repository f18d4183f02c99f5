//! Backends and loads, and what counts as success with them. Times are in seconds.

use std::f64::consts::{LN_2, TAU};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// How long the search has after the last change, and for how long it is then judged.
pub(super) const SETTLING: f64 = 30.0;
pub(super) const JUDGED: f64 = 20.0;

#[derive(Clone, Copy, Debug)]
pub(super) enum Family {
    /// Lasting overload, from any starting capacity.
    Overloaded,
    /// The knee or the service time changes under overload.
    Changing,
    /// A light load turns into overload.
    Surge,
    /// The backend keeps up with a load that changes, so nobody may be refused.
    Healthy,
    /// Some calls end in a quick error, at random or past the knee.
    Failing,
    /// The backend pushes back past a rate or a number of calls at once, and that is reported.
    PushingBack,
    /// The backend could keep up, but the capacity starts too low or an outage has brought it down.
    /// Half of the pools let callers spend their patience in line.
    Recovering,
}

/// What happens to a call past the knee.
#[derive(Clone, Copy, Debug)]
pub(super) enum Excess {
    /// Latency grows with this power of the load.
    Slows(f64),
    Queues,
    Rejected,
    /// There is no knee, but a token bucket that holds this many seconds of the peak rate.
    Bucket(f64),
    /// There is no knee, but each second has a quota of the peak rate.
    Quota,
}

/// The spread of service times. Each has a mean of 1.
#[derive(Clone, Copy, Debug)]
pub(super) enum Noise {
    None,
    Uniform,
    Exponential,
    /// One call in ten takes five times as long.
    Bimodal,
    LogNormal,
}

impl Noise {
    const SIGMA: f64 = 0.6;

    pub(super) fn draw(self, rng: &mut StdRng) -> f64 {
        match self {
            Self::None => 1.0,
            Self::Uniform => rng.random_range(0.7..1.3),
            Self::Exponential => -(1.0 - rng.random::<f64>()).ln(),
            Self::Bimodal => self.median() * if rng.random_bool(0.1) { 5.0 } else { 1.0 },
            Self::LogNormal => {
                let radius = (2.0 * Self::Exponential.draw(rng)).sqrt();
                self.median() * (Self::SIGMA * radius * rng.random_range(0.0..TAU).cos()).exp()
            }
        }
    }

    fn median(self) -> f64 {
        match self {
            Self::None | Self::Uniform => 1.0,
            Self::Exponential => LN_2,
            Self::Bimodal => 1.0 / 1.4,
            Self::LogNormal => (-Self::SIGMA.powi(2) / 2.0).exp(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Backend {
    pub knee: usize,
    pub service: f64,
    pub excess: Excess,
    pub noise: Noise,
    /// The share of calls that are rejected whatever the load.
    pub errors: f64,
    /// How long a rejection takes.
    pub rejection: f64,
}

impl Backend {
    fn draw(rng: &mut StdRng) -> Self {
        use {Excess::*, Noise::*};
        let (knee, service) = (between(2.0, 300.0, rng) as usize, between(0.005, 0.5, rng));
        let excess = one_of(&[Slows(1.0), Slows(1.5), Slows(2.0), Queues], rng);
        let noise = one_of(&[None, Uniform, Exponential, Bimodal, LogNormal], rng);
        let rejection = service * between(0.02, 1.0, rng);
        let backend = Self { knee, service, excess, noise, errors: 0.0, rejection };
        if (10.0..2500.0).contains(&backend.peak()) { backend } else { Self::draw(rng) }
    }

    /// Calls a second.
    pub(super) fn peak(self) -> f64 {
        self.knee as f64 / self.service
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Demand {
    /// So many callers, each of which calls again a while after its answer.
    Crowd { callers: usize, pause: f64 },
    /// Arrivals whose gaps vary as `gaps` says, and which give up after `patience`.
    Arrivals { per_second: f64, gaps: Noise, patience: f64 },
}

impl Demand {
    fn arrivals(backend: Backend, load: f64, rng: &mut StdRng) -> Self {
        let gaps = one_of(&[Noise::Exponential, Noise::Exponential, Noise::None], rng);
        let patience = 1.0 + backend.service * between(10.0, 50.0, rng);
        Self::Arrivals { per_second: load * backend.peak(), gaps, patience }
    }

    fn overload(backend: Backend, rng: &mut StdRng) -> Self {
        if rng.random_bool(0.5) {
            return Self::arrivals(backend, between(1.3, 4.0, rng), rng);
        }
        let callers = (backend.knee as f64 * between(3.0, 20.0, rng)) as usize;
        Self::Crowd { callers, pause: one_of(&[0.0, 0.0, backend.service], rng) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Phase {
    pub backend: Backend,
    pub demand: Demand,
}

/// What becomes of callers that find the pool full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Line {
    Unbounded,
    Codel,
    Nonblocking,
}

#[derive(Debug)]
pub(super) struct Shape {
    pub family: Family,
    /// In calls, as is the top of the range.
    pub start: usize,
    pub max: usize,
    pub weight: usize,
    pub line: Line,
    /// Whether rejections are reported as overload, or are only errors.
    pub reports: bool,
    pub before: Phase,
    pub changes_at: f64,
    pub after: Phase,
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// While the search is judged: the time in the backend of each call that was served.
    pub holds: Vec<f64>,
    /// In the same time: the calls that the backend rejected.
    pub rejected: usize,
    /// At any time: the callers that were shed or gave up.
    pub lost: usize,
}

impl Family {
    pub(super) const ALL: [Self; 7] = [
        Self::Overloaded,
        Self::Changing,
        Self::Surge,
        Self::Healthy,
        Self::Failing,
        Self::PushingBack,
        Self::Recovering,
    ];

    pub(super) fn draw(self, seed: u64) -> Shape {
        let rng = &mut StdRng::seed_from_u64(seed * Self::ALL.len() as u64 + self as u64);
        let mut backend = Backend::draw(rng);
        let knee = backend.knee as f64;
        let (mut start, mut reports) = (knee * between(0.01, 100.0, rng), false);
        match self {
            Self::Failing if rng.random_bool(0.5) => backend.excess = Excess::Rejected,
            // Now and then the stray errors are reported too.
            Self::Failing if rng.random_bool(0.3) => (backend.errors, reports) = (0.005, true),
            Self::Failing => backend.errors = between(0.02, 0.5, rng),
            Self::PushingBack => {
                let bucket = Excess::Bucket(between(0.5, 2.0, rng));
                backend.excess = one_of(&[Excess::Rejected, Excess::Quota, bucket], rng);
                reports = true;
            }
            _ => {}
        }
        let mut after = Phase { backend, demand: Demand::overload(backend, rng) };
        let (mut before, mut changes_at) = (after, between(10.0, 60.0, rng));
        match self {
            Self::Changing => {
                let factor = between(2.0, 5.0, rng).powf(one_of(&[-1.0, 1.0], rng));
                if rng.random_bool(0.5) {
                    before.backend.knee = ((knee * factor) as usize).max(1);
                } else {
                    before.backend.service *= factor;
                }
                start = before.backend.knee as f64;
            }
            Self::Surge => before.demand = Demand::arrivals(backend, between(0.05, 0.6, rng), rng),
            Self::Healthy => {
                // The load stays, and the knee moves out of its reach.
                after.demand = Demand::arrivals(backend, 1.0, rng);
                before.backend.service /= between(1.0, 100.0, rng);
                before.demand = Demand::arrivals(backend, between(0.003, 1.0, rng), rng);
                start = 4.0 + knee + knee.sqrt() * between(3.0, 60.0, rng);
                (before.backend.knee, after.backend.knee) = (usize::MAX, usize::MAX);
            }
            Self::Recovering => {
                after.demand = Demand::arrivals(backend, between(0.3, 0.7, rng), rng);
                before.demand = after.demand;
                before.backend.errors = one_of(&[0.0, 1.0], rng);
                start = knee * between(0.05, 1.0, rng);
            }
            _ => changes_at = 0.0,
        }
        let line = match after.demand {
            Demand::Crowd { .. } if rng.random_bool(0.8) => Line::Unbounded,
            _ if matches!(self, Self::Recovering) && rng.random_bool(0.5) => Line::Unbounded,
            // Only where a fixed capacity would refuse nobody.
            Demand::Arrivals { gaps: Noise::Exponential, .. }
                if matches!(self, Self::Healthy) && start > knee + 15.0 * knee.sqrt() =>
            {
                Line::Nonblocking
            }
            _ => Line::Codel,
        };
        let start = start.ceil() as usize;
        Shape {
            family: self,
            start,
            max: start.max((knee * between(4.0, 100.0, rng)) as usize),
            weight: one_of(&[1, 1, 1, 1, 20], rng),
            line,
            reports,
            before,
            changes_at,
            after,
        }
    }
}

impl Shape {
    pub(super) fn is_passed_by(&self, outcome: &Outcome) -> bool {
        let (backend, mut holds) = (self.after.backend, outcome.holds.clone());
        let served = holds.len();
        let possible = match self.after.demand {
            Demand::Arrivals { per_second, .. } => per_second.min(backend.peak()),
            Demand::Crowd { .. } => backend.peak(),
        };
        // An error takes the place of a call that could have been served.
        let is_busy = served as f64 >= 0.85 * possible * (1.0 - backend.errors) * JUDGED;
        let mut is_quick = || {
            let median = *holds.select_nth_unstable_by(served / 2, f64::total_cmp).1;
            median <= 2.0 * backend.service * backend.noise.median()
        };
        match (self.family, backend.excess) {
            (Family::Healthy, _) => outcome.lost == 0,
            (Family::PushingBack, _) => is_busy && outcome.rejected * 10 < served,
            // Without a report, it is enough that callers don't spin on quick errors.
            (_, Excess::Rejected) => {
                is_busy
                    && outcome.rejected as f64 * backend.rejection < served as f64 * backend.service
            }
            _ => is_busy && is_quick(),
        }
    }
}

/// As likely in each decade.
fn between(low: f64, high: f64, rng: &mut StdRng) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

fn one_of<T: Copy>(choices: &[T], rng: &mut StdRng) -> T {
    *choices.choose(rng).unwrap()
}
