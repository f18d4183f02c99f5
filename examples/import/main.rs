//! Sends a file's lines to a flaky backend that it serves itself on loopback.
//!
//! ```text
//! seq 10000 > lines
//! cargo run --release --example import -- lines
//! ```

mod backend;
mod lines;
mod sender;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use formic::Pool;
use futures::StreamExt;
use indicatif::ProgressBar;

use crate::backend::Backend;
use crate::sender::{Limits, Sender};

/// Results come in order, so the lines after one that is being retried need this much room to go on.
const LOOKAHEAD: usize = 4096;

/// Sends each line of FILE that is not blank, and lists those that did not get through.
///
/// Lines start in order and are listed in order, but one that is retried arrives late.
/// On Ctrl-C or SIGTERM the requests under way finish, and no other starts.
/// The exit status is 1 unless every line was sent.
#[derive(Parser)]
struct Args {
    /// UTF-8 text, which is checked to its end before anything is sent
    file: PathBuf,
    /// How many requests to have under way at once
    #[arg(short, long, default_value = "32")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten, next_help_heading = "Backend")]
    backend: Backend,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Args { file, jobs, limits, backend } = Args::parse();
    // `{:?}` escapes control characters, which a terminal would obey.
    let cannot_read = || format!("cannot read {file:?}");
    let (total, last) = lines::check(&file).await.with_context(cannot_read)?;
    let lines = lines::read(&file).await.with_context(cannot_read)?;

    let pool = Pool::new(jobs.get());
    let interrupted = pool.clone();
    ctrlc::set_handler(move || {
        interrupted.release();
        interrupted.cancel_queued();
    })?;

    let sender = Arc::new(Sender::new(backend.serve().await?, limits, pool.clone()));
    let results = pool.map(lines.take(total), |(number, text)| {
        let sender = Arc::clone(&sender);
        async move { (number, sender.send(number, text).await) }
    });
    let mut results = pin!(results.lookahead(LOOKAHEAD));

    let bar = ProgressBar::new(total as u64);
    let (mut sent, mut next) = (0, 1);
    while let Some(result) = results.next().await {
        let (number, outcome) = match result {
            Ok(finished) => finished,
            Err(error) if error.is_panic() => return Err(error.into()),
            // Jobs start in order, so none has run after the first that was cancelled or refused.
            Err(_) => break,
        };
        match outcome {
            Ok(()) => sent += 1,
            Err(error) => bar.suspend(|| writeln!(io::stdout(), "line {number}: {error:#}"))?,
        }
        next = number + 1;
        bar.inc(1);
    }
    bar.finish_and_clear();

    if next <= last {
        writeln!(io::stdout(), "lines {next} to {last}: not sent")?;
    }
    writeln!(io::stdout(), "sent {sent} of {total} lines")?;
    Ok(if sent == total { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
