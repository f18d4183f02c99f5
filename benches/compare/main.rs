//! Compares formic with what users would write in its place, and prints Markdown tables.
//!
//! ```text
//! cargo bench --features http --bench compare -- --help
//! ```

mod chart;
mod rounds;
mod summary;
mod table;
#[path = "../workloads/mod.rs"]
mod workloads;

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Parser;
use rounds::Row;
use workloads::{Contender, Role, Workload};

/// Compares formic with its peers, in interleaved rounds.
#[derive(Parser)]
struct Options {
    /// Runs the workloads whose name contains any FILTER. `ready,multi` asks for both parts.
    filter: Vec<String>,
    /// Rounds per workload [default: 5, or 3 with --quick]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// Runs only formic and the main peer, with half the jobs.
    #[arg(long)]
    quick: bool,
    /// Runs one contender, for profiling: `formic`, or the name of a column.
    #[arg(long, value_name = "CONTENDER")]
    only: Option<String>,
    /// Draws the ratios to an SVG file.
    #[arg(long, value_name = "FILE", conflicts_with = "only")]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants_workload(&self, name: &str) -> bool {
        let matches = |filter: &String| filter.split(',').all(|part| name.contains(part));
        self.filter.is_empty() || self.filter.iter().any(matches)
    }

    fn wants_contender(&self, contender: &Contender) -> bool {
        match &self.only {
            Some(name) => contender.name == name,
            None => {
                !self.quick
                    || matches!(contender.role, Role::Formic | Role::QueuedFormic | Role::MainPeer)
            }
        }
    }

    /// The part of `workload` that was asked for.
    fn narrow(&self, mut workload: Workload) -> Option<Workload> {
        workload.contenders.retain(|one| self.wants_contender(one));
        if self.quick {
            workload.shape.jobs /= 2;
        }
        let wanted = self.wants_workload(&workload.name) && !workload.contenders.is_empty();
        wanted.then_some(workload)
    }

    fn rounds(&self) -> usize {
        let default = if self.quick { 3 } else { 5 };
        self.rounds.map_or(default, NonZeroUsize::get)
    }
}

/// Runs the comparison that the command line asks for.
pub fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let mut rows = Vec::new();
    for section in workloads::sections() {
        let narrow = |workload| options.narrow(workload);
        let workloads: Vec<_> = section.workloads.into_iter().filter_map(narrow).collect();
        if workloads.is_empty() {
            continue;
        }
        let table = table::Table::start(section.title, &workloads);
        for workload in workloads {
            let row = Row::measure(workload, options.rounds());
            table.print(&row);
            rows.push(row);
        }
    }
    anyhow::ensure!(!rows.is_empty(), "no workload matches FILTER and --only");
    if options.only.is_none() {
        summary::print(&rows);
    }
    if let Some(path) = &options.chart {
        chart::draw(&rows, path)?;
    }
    Ok(())
}
