//! Hashes every file under a folder, a few at a time, and prints the sums in order.
//!
//! ```text
//! cargo run --release --example checksum -- DIR > sums
//! sha256sum -c sums
//! ```

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process;

use clap::Parser;
use digest_io::IoWrapper;
use formic::Pool;
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use same_file::Handle;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Prints the SHA-256 of every regular file under DIR, for `sha256sum -c`.
///
/// Symbolic links inside DIR are skipped, as are FIFOs, sockets and devices,
/// and the files that stdout and stderr are redirected to.
/// Whatever can't be read is named on stderr, and makes the exit status 1.
#[derive(Parser)]
struct Args {
    /// The folder to hash
    dir: PathBuf,
    /// How many files to hash at once
    #[arg(short, long, default_value = "16")]
    jobs: NonZeroUsize,
}

#[tokio::main]
async fn main() {
    let all_hashed = print_sums(Args::parse()).await.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, needs no message.
        if error.kind() != io::ErrorKind::BrokenPipe {
            eprintln!("checksum: {error}");
        }
        false
    });
    // Returning instead would wait for hashes that can no longer be printed.
    process::exit(if all_hashed { 0 } else { 1 });
}

/// Returns whether everything could be read.
async fn print_sums(Args { dir, jobs }: Args) -> io::Result<bool> {
    let mut all_hashed = true;
    let mut report = |path: &Path, error: &io::Error| {
        all_hashed = false;
        // `{:?}` escapes control characters, which a terminal would obey.
        writeln!(io::stderr(), "checksum: cannot read {path:?}: {error}")
    };

    let mut files = Vec::new();
    // The trailing slash from `join` makes anything but a folder an error.
    for entry in WalkDir::new(dir.join("")).sort_by_file_name() {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => {
                let cause = error.io_error().expect("only followed links can loop");
                report(error.path().unwrap_or(&dir), cause)?;
            }
        }
    }

    // indicatif draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::new(files.len() as u64);
    let pool = Pool::new(jobs.get());
    let outputs = [Handle::stdout()?, Handle::stderr()?];
    let mut sums =
        pool.map_blocking(stream::iter(files), move |path| (sha256(&path, &outputs), path));

    while let Some(job) = sums.next().await {
        let (sum, path) = job.map_err(io::Error::other)?;
        bar.inc(1);
        bar.suspend(|| match sum {
            Ok(Some(sum)) => io::stdout().write_all(&sum_line(&sum, &path)),
            Ok(None) => Ok(()),
            Err(error) => report(&path, &error),
        })?;
    }
    Ok(all_hashed)
}

/// `None` for one of `outputs`, whose sum would be out of date as soon as more is printed.
fn sha256(path: &Path, outputs: &[Handle]) -> io::Result<Option<String>> {
    let mut file = Handle::from_path(path)?;
    if outputs.contains(&file) {
        return Ok(None);
    }
    let mut hasher = IoWrapper(Sha256::new());
    io::copy(file.as_file_mut(), &mut hasher)?;
    Ok(Some(hex::encode(hasher.0.finalize())))
}

/// The name is written byte for byte, but for three escapes that a leading backslash announces.
fn sum_line(sum: &str, path: &Path) -> Vec<u8> {
    let raw = path.as_os_str().as_encoded_bytes();
    let mut name = Vec::new();
    for &byte in raw {
        match byte {
            b'\\' | b'\n' | b'\r' => name.extend(byte.escape_ascii()),
            _ => name.push(byte),
        }
    }
    let marker = if name == raw { "" } else { "\\" };
    [format!("{marker}{sum}  ").as_bytes(), &name, b"\n"].concat()
}
