//! Shares one limit between processes. Run it in two terminals, and watch the slots move.
//!
//! ```text
//! redis-server --bind 127.0.0.1 --save ""
//! cargo run --example fleet --features redis
//! cargo run --example fleet --features redis -- --callers 3
//! ```

use std::time::Duration;

use clap::Parser;
use formic::{Fleet, Pool};
use tokio_util::sync::CancellationToken;

const JOB: Duration = Duration::from_millis(200);
const GRACE: Duration = Duration::from_secs(5);

/// Keeps a fleet's limit busy, and prints this process's share whenever it changes.
///
/// On Ctrl-C or SIGTERM its slots go to the others at once. If it is killed, they do after a lease.
#[derive(Parser)]
struct Args {
    /// The Redis or Valkey store
    #[arg(long, default_value = "redis://127.0.0.1:6379")]
    store: String,
    /// How many jobs may run at once, over all the processes
    #[arg(long, default_value_t = 20)]
    limit: usize,
    /// How many jobs this process would like to run at once
    #[arg(long, default_value_t = 20)]
    callers: usize,
    /// The lease, in milliseconds
    #[arg(long, default_value_t = 5000)]
    lease_ms: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    ctrlc::set_handler(move || signalled.cancel())?;

    let lease = Duration::from_millis(args.lease_ms);
    let fleet = Fleet::builder(&args.store).lease(lease).connect().await?;
    let partner = fleet.subpool(&Pool::unbounded(), "example", args.limit).await?;

    for _ in 0..args.callers {
        let partner = partner.clone();
        tokio::spawn(async move {
            while partner.run(async { tokio::time::sleep(JOB).await }).await.is_ok() {}
        });
    }
    stop.run_until_cancelled(show_share(&partner)).await;
    Ok(partner.shutdown(GRACE).await?)
}

async fn show_share(pool: &Pool) {
    let (mut ticks, mut shown) = (tokio::time::interval(JOB), String::new());
    loop {
        ticks.tick().await;
        let formic::Stats { running, waiting, capacity, .. } = pool.stats();
        let bar = "#".repeat(running);
        let line = format!("running {running} of {capacity}, {waiting} waiting {bar}");
        if line != shown {
            println!("{line}");
            shown = line;
        }
    }
}
