//! Geometric means over families of workloads, each with its worst row.

use super::{
    rounds::{CPU, Clock, Row, WALL},
    table::{Markdown, times},
};

/// The workloads whose names start with one of `prefixes`, against one of their peers.
pub struct Family {
    pub label: &'static str,
    prefixes: &'static [&'static str],
    ratio: fn(&Row, Clock) -> Option<f64>,
}

pub const fn against_main(label: &'static str, prefixes: &'static [&'static str]) -> Family {
    Family { label, prefixes, ratio: Row::against_main }
}

const fn against_fastest(label: &'static str, prefixes: &'static [&'static str]) -> Family {
    Family { ratio: Row::against_fastest, ..against_main(label, prefixes) }
}

const NOT_COMPUTING: &[&str] =
    &["submit/ready", "submit/1KiB", "submit/yield", "submit/ants", "invoke"];

const SUSPENDING: &[&str] = &["suspend/submit"];

pub const QUEUED: Family = Family {
    ratio: |row, clock| row.speed_of("formic-queue", clock),
    ..against_main("suspending: submit with a queue", SUSPENDING)
};
const LOOPS: Family = Family {
    ratio: |row, clock| row.speed_of("loops", clock),
    ..against_main("suspending: bare loops", SUSPENDING)
};

/// The ways in that make up the headline figure, with equal weight.
const HEADLINE: [Family; 5] = [
    against_main("submit", SUSPENDING),
    QUEUED.called("queue"),
    against_main("map_unordered", &["suspend/map_unordered"]),
    against_main("Group", &["suspend/group"]),
    against_main("run", &["suspend/run"]),
];

const FAMILIES: &[Family] = &[
    against_main("suspending: submit", SUSPENDING),
    against_main("  awaiting a reply", &["suspend/submit/reply"]),
    against_main("  awaiting a yield", &["suspend/submit/yield"]),
    against_main("  awaiting a timer", &["suspend/submit/timer"]),
    against_main("  awaiting a socket", &["suspend/submit/socket"]),
    QUEUED,
    LOOPS,
    Family {
        ratio: |row, clock| row.against("channel", clock),
        ..against_main("suspending: queue against a channel", SUSPENDING)
    },
    against_main("suspending: map_unordered", &["suspend/map_unordered"]),
    against_main("suspending: try_for_each", &["suspend/try_for_each"]),
    against_main("suspending: Group", &["suspend/group"]),
    against_main("suspending: run", &["suspend/run"]),
    against_main("suspending: subpool", &["suspend/subpool"]),
    against_main("suspending: keyed", &["suspend/keyed"]),
    against_main("suspending: with metrics", &["suspend/observed"]),
    against_main("tracking holders: untracked", &["tracked"]),
    against_main("ready jobs: submit", &["submit/ready", "submit/1KiB", "invoke/ready"]),
    against_main("submit, invoke: Semaphore + spawn", NOT_COMPUTING),
    against_fastest("submit, invoke: fastest peer", NOT_COMPUTING),
    against_main("ants: Semaphore + spawn", &["submit/ants", "invoke/ants"]),
    against_main("computing: Semaphore + spawn", &["submit/compute"]),
    against_main("untuned: Semaphore + spawn", &["untuned"]),
    against_fastest("untuned: fastest peer", &["untuned"]),
    against_main("spawn", &["spawn"]),
    against_main("Group", &["group"]),
    against_main("map, map_unordered", &["map/", "map_unordered/"]),
    against_main("map_blocking", &["blocking"]),
    against_main("run", &["run"]),
    against_main("run, reserve: nearly every call waits", &["run/yield", "reserve/yield"]),
    against_main("layers", &["layer"]),
    against_main("reserve", &["reserve"]),
    against_main("refusal: try_acquire_owned", &["refuse"]),
    against_fastest("refusal: fastest peer", &["refuse"]),
    against_main("subpool", &["subpool"]),
    against_main("keyed", &["keyed"]),
    against_main("p99 from submit to start", &["latency"]),
];

impl Family {
    pub const fn called(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    fn ratios<'a>(&self, rows: &'a [Row], clock: Clock) -> Vec<(f64, &'a str)> {
        let belongs = |row: &&Row| self.prefixes.iter().any(|p| row.name.starts_with(p));
        let ratio = |row: &'a Row| Some(((self.ratio)(row, clock)?, row.name.as_str()));
        rows.iter().filter(belongs).filter_map(ratio).collect()
    }

    /// `None` if none of its workloads ran.
    pub fn geometric_mean(&self, rows: &[Row], clock: Clock) -> Option<f64> {
        geometric_mean(self.ratios(rows, clock).into_iter().map(|(ratio, _)| ratio).collect())
    }

    fn cells(&self, rows: &[Row]) -> Option<[String; 5]> {
        let ratios = self.ratios(rows, WALL);
        let &(worst, worst_name) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some([
            ratios.len().to_string(),
            times(self.geometric_mean(rows, WALL)?),
            times(self.geometric_mean(rows, CPU)?),
            times(worst),
            worst_name.to_owned(),
        ])
    }
}

fn geometric_mean(ratios: Vec<f64>) -> Option<f64> {
    let log_sum: f64 = ratios.iter().map(|ratio| ratio.ln()).sum();
    (!ratios.is_empty()).then(|| (log_sum / ratios.len() as f64).exp())
}

pub fn print(rows: &[Row]) {
    let name_width = rows.iter().map(|row| row.name.len()).fold(0, usize::max);
    let worst_name = format!("{:>name_width$}", "worst workload");
    let table = Markdown::start(
        "Geometric means",
        FAMILIES.iter().map(|family| family.label),
        &["rows", "wall", "CPU", "worst", &worst_name],
    );
    for family in FAMILIES {
        if let Some(cells) = family.cells(rows) {
            table.line(family.label, cells);
        }
    }
    let means = HEADLINE.iter().map(|way| way.geometric_mean(rows, WALL)).collect::<Option<_>>();
    if let Some(mean) = means.and_then(geometric_mean) {
        let ways = HEADLINE.map(|way| way.label).join(", ");
        println!("\nJobs that suspend, over {ways}: {}", times(mean));
    }
    println!(
        "\nA ratio is the peer's time over formic's, as the median of the rounds: above 1, formic \
         is faster.\n`channel` holds `capacity` jobs more than it runs, so its ratio is to \
         `formic-queue`."
    );
}
