//! Interleaved rounds. A machine's speed drifts, so times are only compared within a round.

use super::workloads::{Role, Workload, shape::Sample};

/// Picks wall or CPU time.
pub type Clock = fn(&Sample) -> f64;
pub const WALL: Clock = |sample| sample.wall;
pub const CPU: Clock = |sample| sample.cpu;

/// One contender's samples, by round.
pub struct Series {
    pub name: &'static str,
    pub role: Role,
    samples: Vec<Sample>,
}

impl Series {
    pub fn median(&self, clock: Clock) -> f64 {
        median(self.samples.iter().map(clock))
    }

    fn time_over(&self, other: &Self, clock: Clock) -> f64 {
        let rounds = self.samples.iter().zip(&other.samples);
        median(rounds.map(|(this, other)| clock(this) / clock(other)))
    }
}

/// A measured workload.
pub struct Row {
    pub name: String,
    pub series: Vec<Series>,
}

impl Row {
    pub fn measure(workload: Workload, rounds: usize) -> Self {
        let (shape, contenders) = (workload.shape, workload.contenders);
        let mut series = Vec::new();
        for contender in &contenders {
            let warm_up = shape.jobs(shape.jobs / 8);
            contender.measure(warm_up);
            series.push(Series { name: contender.name, role: contender.role, samples: Vec::new() });
        }
        for round in 0..rounds {
            for turn in 0..contenders.len() {
                let next = (round + turn) % contenders.len();
                series[next].samples.push(contenders[next].measure(shape));
            }
        }
        let name = workload.name;
        Self { name, series }
    }

    fn playing(&self, role: Role) -> Option<&Series> {
        self.series.iter().find(|series| series.role == role)
    }

    /// How many times as fast as `peer` formic is, like for like. `None` if there is no such pair.
    pub fn ratio(&self, peer: &Series, clock: Clock) -> Option<f64> {
        let formic = self.playing(match peer.role {
            Role::Formic | Role::QueuedFormic => return None,
            Role::QueuedPeer => Role::QueuedFormic,
            Role::MainPeer | Role::Peer | Role::Reference => Role::Formic,
        })?;
        Some(peer.time_over(formic, clock))
    }

    /// How many times as fast as the main peer the contender called `name` is.
    pub fn speed_of(&self, name: &str, clock: Clock) -> Option<f64> {
        let contender = self.series.iter().find(|series| series.name == name)?;
        Some(self.playing(Role::MainPeer)?.time_over(contender, clock))
    }

    /// How many times as fast as the peer called `name` formic is.
    pub fn against(&self, name: &str, clock: Clock) -> Option<f64> {
        self.ratio(self.series.iter().find(|series| series.name == name)?, clock)
    }

    pub fn against_main(&self, clock: Clock) -> Option<f64> {
        self.ratio(self.playing(Role::MainPeer)?, clock)
    }

    /// Against the parallel, limited peer that took the least wall time, if several ran.
    pub fn against_fastest(&self, clock: Clock) -> Option<f64> {
        let is_rival =
            |peer: &&Series| matches!(peer.role, Role::MainPeer | Role::Peer | Role::QueuedPeer);
        let mut rivals: Vec<_> = self.series.iter().filter(is_rival).collect();
        rivals.sort_by(|a, b| a.median(WALL).total_cmp(&b.median(WALL)));
        match rivals[..] {
            [fastest, _, ..] => self.ratio(fastest, clock),
            _ => None,
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
