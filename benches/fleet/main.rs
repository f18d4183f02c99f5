//! Measures a fleet against two other semaphores on Redis, and prints the tables of `docs/fleet.md`.
//!
//! ```text
//! cargo bench --features redis --bench fleet
//! ```

mod contenders;
mod faults;
mod leases;
#[path = "../../tests/fleet/support/mod.rs"]
mod support;
mod traffic;

use std::time::Duration;

use clap::Parser;
use futures::future::join_all;

use self::contenders::Contender;
use self::faults::Fault;
use self::traffic::{Callers, Sample, Traffic};

const MILLISECOND: Duration = Duration::from_millis(1);
const DELAYS: [(&str, Duration); 2] =
    [("no delay", Duration::ZERO), ("1 ms each way", MILLISECOND)];

/// Runs closed-loop load tests on loopback, with a `redis-server` of its own. It takes about 10 min.
#[derive(Parser)]
struct Options {
    /// How many times each contender is measured, in turns.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Prints only the tables whose titles contain this.
    #[arg(default_value = "")]
    filter: String,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each contender's samples, by round.
struct Rounds([Vec<Sample>; 3]);

impl Rounds {
    async fn measure(traffic: &Traffic, rounds: u8) -> Self {
        let mut samples: [Vec<_>; 3] = Default::default();
        for round in 0..usize::from(rounds) {
            for at in (round..round + 3).map(|turn| turn % 3) {
                samples[at].push(traffic.measure(Contender::ALL[at]).await);
            }
        }
        Self(samples)
    }

    /// Prints each contender's median of `figure`.
    fn print(&self, label: &str, figure: impl Fn(&Sample) -> f64) {
        row(label, self.0.iter().map(|samples| number(median(samples.iter().map(&figure)))));
    }

    /// Prints each contender's median wait, over all the rounds.
    fn print_wait(&self, label: &str) {
        let waits = |samples: &Vec<Sample>| median(samples.iter().flat_map(|it| it.waits.clone()));
        row(label, self.0.iter().map(waits).map(number));
    }

    /// formic's jobs a second over the better peer's in the same round.
    fn speedup(&self) -> f64 {
        let speed = |at: usize, round: usize| self.0[at][round].jobs_per_second;
        let ratio = |round| speed(0, round) / speed(1, round).max(speed(2, round));
        median((0..self.0[0].len()).map(ratio))
    }
}

/// Infinite if there are no values, as for a caller that never got a slot.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::INFINITY)
}

/// With three significant digits, or as a whole number.
fn number(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 7.0) as usize;
    if value == 0.0 { "0".to_owned() } else { format!("{value:.decimals$}") }
}

fn row(label: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {label} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}

fn traffic(limit: usize, processes: &[(usize, u64)], job_ms: u8, delay: Duration) -> Traffic {
    let processes =
        processes.iter().map(|&(count, pause_ms)| Callers { count, pause_ms }).collect();
    Traffic { limit, processes, job_ms, delay, window: Duration::from_secs(3) }
}

impl Options {
    /// Prints the head of a table, unless it is filtered out.
    fn table(&self, title: &str, about: &str, columns: &[&str]) -> bool {
        let is_wanted = title.contains(&self.filter);
        if is_wanted {
            println!("\n### {title}\n\n{about}\n");
            row("", columns.iter().map(|&column| column.to_owned()));
            println!("|---|{}", "--:|".repeat(columns.len()));
        }
        is_wanted
    }

    async fn throughput(&self) {
        let about = "Jobs a second, and in brackets calls to the store per job. Limit 16, and 4 \
                     processes with 16 callers each.";
        let columns = [&Contender::NAMES[..], &["Over the better peer"]].concat();
        if !self.table("Throughput", about, &columns) {
            return;
        }
        for (jobs, job_ms) in [("1 ms jobs", 1), ("Empty jobs", 0)] {
            for (name, delay) in [DELAYS[0], ("0.5 ms each way", MILLISECOND / 2), DELAYS[1]] {
                let window = Duration::from_secs(1);
                let traffic = Traffic { window, ..traffic(16, &[(16, 0); 4], job_ms, delay) };
                let rounds = Rounds::measure(&traffic, self.rounds).await;
                let cells = rounds.0.iter().map(|samples| {
                    let speed = median(samples.iter().map(|it| it.jobs_per_second));
                    let calls = median(samples.iter().map(|it| it.calls_per_job));
                    format!("{} ({})", number(speed), number(calls))
                });
                let speedup = format!("{}x", number(rounds.speedup()));
                row(&format!("{jobs}, {name}"), cells.chain([speedup]));
            }
        }
    }

    async fn shares(&self) {
        let about = "Limit 50, jobs of 20 ms, and 4 processes. Saturated: they have 80, 40, 20 and 5 \
                     callers, so max-min fair is 15, 15, 15 and 5. Mixed: one has 80, and the others \
                     20 jobs a second each. Under the limit: about 1,100 jobs a second in all.";
        if !self.table("Shares", about, &Contender::NAMES) {
            return;
        }
        let in_use = |sample: &Sample| sample.shares.iter().sum::<f64>() / 50.0 * 100.0;
        let unfairness = |sample: &Sample| {
            sample.shares[..3].iter().map(|share| (share - 15.0).abs()).fold(0.0, f64::max)
        };
        for (name, delay) in DELAYS {
            let measure = async |processes: [_; 4]| {
                Rounds::measure(&traffic(50, &processes, 20, delay), self.rounds).await
            };
            let rounds = measure([(80, 0), (40, 0), (20, 0), (5, 0)]).await;
            rounds.print(&format!("Saturated, {name}: % of slots in use"), in_use);
            rounds.print("the worst share's distance from fair, in slots", unfairness);
            rounds.print("calls per job", |sample| sample.calls_per_job);

            let rounds = measure([(80, 0), (4, 180), (4, 180), (4, 180)]).await;
            rounds.print(&format!("Mixed, {name}: % of slots in use"), in_use);
            rounds.print_wait("the light processes' wait, in ms");
            rounds.print("calls per job", |sample| sample.calls_per_job);

            let rounds = measure([(50, 160); 4]).await;
            rounds.print(&format!("Under the limit, {name}: calls per job"), |it| it.calls_per_job);
        }
    }

    async fn sparse(&self) {
        let about = "The median wait for a slot, in ms, of a caller that has a job about once a second. \
                     Jobs take 10 ms.";
        if !self.table("Sparse traffic", about, &Contender::NAMES) {
            return;
        }
        for (label, limit, processes) in [
            ("Another process uses all 16 slots", 16, &[(32, 0), (1, 800)][..]),
            ("4 such processes, limit 16", 16, &[(1, 1000); 4]),
            ("8 such processes, limit 1", 1, &[(1, 1000); 8]),
        ] {
            for (name, delay) in DELAYS {
                let rounds =
                    Rounds::measure(&traffic(limit, processes, 10, delay), self.rounds).await;
                rounds.print_wait(&format!("{label}, {name}"));
                if delay.is_zero() && processes.len() > 2 {
                    rounds.print("calls per job", |sample| sample.calls_per_job);
                }
            }
        }
    }

    async fn faults(&self) {
        let about = "By how much the partner's peak passed a limit of 10, with jobs of 250 ms. One process uses every \
                     slot, the fault comes, and a second process joins.";
        if self.table("Faults", about, &Contender::NAMES) {
            for fault in Fault::ALL {
                row(
                    &format!("{fault:?}"),
                    join_all(Contender::ALL.map(|it| fault.excess(it))).await,
                );
            }
        }
    }

    async fn slots_back(&self) {
        let about = "Seconds until another process has the slots of one that runs jobs of 20 ms.";
        if self.table("Slots back", about, &["Median", "Longest"]) {
            for (label, is_killed) in
                [("After SIGKILL", true), ("From the start of a drain", false)]
            {
                let mut times = Vec::new();
                for _ in 0..self.rounds {
                    times.push(leases::slots_back(is_killed).await);
                }
                let longest = times.iter().copied().fold(0.0, f64::max);
                row(label, [median(times.into_iter()), longest].map(number));
            }
        }
    }

    async fn script(&self) {
        let about = "With 200 processes on one limit, and jobs of 100 ms.";
        if self.table("The script", about, &["ms a call", "Calls a second"]) {
            for (label, limit, callers) in [
                ("Idle", 1000, 0),
                ("All busy, limit 1,000", 1000, 10),
                ("All busy, limit 50", 50, 10),
            ] {
                let mut costs = Vec::new();
                for _ in 0..self.rounds {
                    costs.push(leases::script_cost(limit, callers).await);
                }
                let (times, calls): (Vec<_>, Vec<_>) = costs.into_iter().unzip();
                row(label, [times, calls].map(|values| number(median(values.into_iter()))));
            }
        }
    }
}

#[tokio::main]
async fn main() {
    support::replica::run_if_replica().await;
    let options = Options::parse();
    options.throughput().await;
    options.shares().await;
    options.sparse().await;
    options.faults().await;
    options.slots_back().await;
    options.script().await;
}
