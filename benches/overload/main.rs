//! Offers a real server more than it can serve, under four limits, and prints a Markdown table.
//!
//! ```text
//! cargo bench --features http --bench overload -- --chart docs/overload.svg
//! ```

mod chart;
mod client;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use client::{Measurement, Traffic};
use server::Limit;

/// Runs an open-loop load test on loopback. It takes about 90 s.
#[derive(Parser)]
struct Options {
    /// Draws goodput and p99 against offered load to an SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// One kind of traffic, at rising loads.
struct Sweep {
    title: &'static str,
    /// For each load, a measurement for each of [`Limit::ALL`].
    rows: Vec<Vec<Measurement>>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let steady = [200, 350, 500, 800, 1200].map(|per_second| Traffic::Steady { per_second });
    let bursts = [8, 24, 48, 80, 120].map(|size| Traffic::Bursts { size });
    let sweeps = [sweep("Sustained load", &steady)?, sweep("A burst every 500 ms", &bursts)?];
    options.chart.map_or(Ok(()), |path| chart::draw(&path, &sweeps))
}

fn sweep(title: &'static str, loads: &[Traffic]) -> anyhow::Result<Sweep> {
    println!("\n{title}: goodput in requests a second, and p99 of those served\n");
    println!("| Offered | {} |", Limit::ALL.map(Limit::name).join(" | "));
    println!("|{}", "---:|".repeat(Limit::ALL.len() + 1));
    let mut rows = Vec::new();
    for &traffic in loads {
        let row = Limit::ALL.iter().map(|&limit| measure(limit, traffic));
        let row = row.collect::<anyhow::Result<Vec<_>>>()?;
        let cells: Vec<_> = row.iter().map(cell).collect();
        println!("| {:.0} | {} |", row[0].offered, cells.join(" | "));
        rows.push(row);
    }
    Ok(Sweep { title, rows })
}

/// Server and client get a fresh thread each, and nothing of theirs outlives the call.
fn measure(limit: Limit, traffic: Traffic) -> anyhow::Result<Measurement> {
    let runtime =
        || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let (server, client) = (runtime()?, runtime()?);
    let address = server.block_on(server::start(limit))?;
    client.block_on(client.spawn(client::offer(traffic, address)))?
}

fn cell(measurement: &Measurement) -> String {
    match measurement.p99 {
        Some(p99) => format!("{:.0} ({:.0} ms)", measurement.goodput, millis(p99)),
        None => "0".to_owned(),
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
