use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::{NamedTempFile, TempDir};

use crate::example::{Example, send_signal, stderr};

static IMPORT: LazyLock<Example> = LazyLock::new(|| Example::build("import"));

/// Every request is answered in time, however slow the machine, so none is repeated or in doubt.
const NO_TIMEOUTS: &str = "--stall-every=0 --timeout-ms=30000";

fn import(file: impl AsRef<Path>, options: &str) -> Command {
    let mut command = IMPORT.command();
    command.arg(file.as_ref()).arg("--log").args(options.split(' '));
    command
}

fn file_of(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

fn records(count: usize) -> String {
    (1..=count).map(|n| format!("record {n}\n")).collect()
}

struct Run {
    /// What the program says.
    report: String,
    /// What the backend says.
    log: Vec<String>,
    exit_code: Option<i32>,
}

impl Run {
    fn of(content: impl AsRef<[u8]>, options: &str) -> Self {
        Self::watched(content, options, |_, _| {})
    }

    /// Tells `watch` the count of lines that the backend has received, as it grows.
    fn watched(
        content: impl AsRef<[u8]>,
        options: &str,
        mut watch: impl FnMut(usize, &Child),
    ) -> Self {
        // A pipe that nobody reads yet could fill up.
        let (file, report) = (file_of(content), file_of(""));
        let mut command = import(&file, options);
        command.stdout(report.reopen().unwrap()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut log = Vec::new();
        for entry in BufReader::new(process.stderr.take().unwrap()).lines() {
            log.push(entry.unwrap());
            watch(log.len(), &process);
        }
        let exit_code = process.wait().unwrap().code();
        Self { report: io::read_to_string(report).unwrap(), log, exit_code }
    }

    fn one_at_a_time(content: impl AsRef<[u8]>) -> Self {
        Self::of(content, &format!("--jobs=1 --refuse-every=0 {NO_TIMEOUTS}"))
    }

    /// The numbers of the `records` that arrived, each of which must have come with its own text.
    fn received(&self) -> Vec<usize> {
        let number_in = |entry: &String| {
            let number = entry.split(' ').nth(1).unwrap();
            assert_eq!(*entry, format!(r#"received {number} "record {number}""#));
            number.parse().unwrap()
        };
        self.log.iter().map(number_in).collect()
    }

    fn listed_as_not_sent(&self) -> Vec<usize> {
        let listed = self.report.lines().filter_map(|line| line.split_once(": not sent"));
        let ranges = listed.map(|(lines, _)| {
            let numbers: Vec<_> = lines.split(' ').filter_map(|word| word.parse().ok()).collect();
            numbers[0]..=numbers[numbers.len() - 1]
        });
        ranges.flatten().collect()
    }

    #[track_caller]
    fn assert_sent_all(&self, count: usize) {
        assert_eq!(self.report, format!("sent {count} of {count} lines\n"));
        assert_eq!(self.exit_code, Some(0));
    }

    /// Asserts that each of `count` records was either received once or listed once.
    #[track_caller]
    fn assert_accounts_for(&self, count: usize) {
        let (received, listed) = (self.received(), self.listed_as_not_sent());
        assert!(listed.is_sorted(), "{}", self.report);
        let summary = format!("sent {} of {count} lines", received.len());
        assert_eq!(self.report.lines().last(), Some(&*summary));
        let mut all = [received, listed].concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(1..=count), "{}", self.report);
        assert_eq!(self.exit_code, Some(1));
    }
}

#[test]
fn gets_every_line_through_refusals_and_stalls() {
    let run = Run::of(records(300), "--refuse-every=7 --stall-every=50 --retries=30");

    run.assert_sent_all(300);
    assert_eq!(BTreeSet::from_iter(run.received()), (1..=300).collect());
}

#[test]
fn starts_lines_in_order() {
    assert_eq!(Run::one_at_a_time(records(50)).received(), Vec::from_iter(1..=50));
}

#[test]
fn later_lines_use_the_only_slot_during_a_backoff() {
    let run =
        Run::of(records(50), &format!("--jobs=1 --refuse-every=5 --retries=30 {NO_TIMEOUTS}"));

    run.assert_sent_all(50);
    assert!(!run.received().is_sorted());
}

#[test]
fn first_attempts_and_retries_share_the_rate() {
    LazyLock::force(&IMPORT);
    let began = Instant::now();
    let run = Run::of(records(3), &format!("--rate=10 --refuse-every=1 --retries=1 {NO_TIMEOUTS}"));

    // Six requests have five gaps between them.
    assert!(began.elapsed() >= Duration::from_millis(500));
    run.assert_accounts_for(3);
}

#[test]
fn tells_a_refused_line_from_one_that_may_have_arrived() {
    for (options, verdict) in [
        (&*format!("--refuse-every=1 {NO_TIMEOUTS}"), "not sent: 503 Service Unavailable"),
        ("--stall-every=1 --timeout-ms=10", "not confirmed: timed out: deadline has elapsed"),
    ] {
        let run = Run::of("\nonly\n", &format!("--retries=2 {options}"));

        assert_eq!(run.report, format!("line 2: {verdict}\nsent 0 of 1 lines\n"));
        assert_eq!(run.exit_code, Some(1));
    }
}

fn signal_at(count: usize, signal: Signal) -> impl Fn(usize, &Child) {
    move |received, process| {
        if received == count {
            send_signal(process, signal);
        }
    }
}

#[test]
fn after_a_signal_every_line_is_either_received_or_listed() {
    // Jobs wait mostly for the backend at the higher rate, and for their turn at the lower.
    for (signal, rate) in [(Signal::INT, 1_000_000), (Signal::INT, 500), (Signal::TERM, 500)] {
        let options = format!("--rate={rate} --refuse-every=3 {NO_TIMEOUTS}");
        Run::watched(records(50_000), &options, signal_at(100, signal)).assert_accounts_for(50_000);
    }
}

#[test]
fn ctrl_c_does_not_wait_for_the_rate_limit() {
    let options = format!("--jobs=32 --rate=1 {NO_TIMEOUTS}");
    let run = Run::watched(records(32), &options, signal_at(1, Signal::INT));

    run.assert_accounts_for(32);
    assert!(run.report.contains(": not sent: interrupted\n"), "{}", run.report);
}

#[test]
fn does_not_hold_the_file_in_memory() {
    const FILE_KIB: usize = 64 * 1024;
    let mut status = Ok(String::new());
    Run::watched(("x".repeat(1023) + "\n").repeat(FILE_KIB), NO_TIMEOUTS, |received, process| {
        if received == 500 {
            status = fs::read_to_string(format!("/proc/{}/status", process.id()));
            send_signal(process, Signal::INT);
        }
    });

    let status = status.unwrap();
    let peak_kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap();
    assert!(peak_kib.parse::<usize>().unwrap() < FILE_KIB * 3 / 4, "{peak_kib} KiB");
}

#[test]
fn reads_files_as_editors_save_them() {
    for content in [
        "caf\u{e9}\ntea\n",
        "caf\u{e9}\ntea",
        "caf\u{e9}\r\ntea\r\n",
        "\u{feff}caf\u{e9}\r\ntea",
        "caf\u{e9}\ntea\n\n \t\r\n",
    ] {
        let run = Run::one_at_a_time(content);

        assert_eq!(run.log, ["received 1 \"caf\u{e9}\"", "received 2 \"tea\""], "{content:?}");
        run.assert_sent_all(2);
    }
}

#[test]
fn blank_lines_are_not_sent_but_keep_their_numbers() {
    assert_eq!(Run::one_at_a_time("\u{feff}\nrecord 2\n\nrecord 4\n").received(), [2, 4]);
    for nothing in ["", "\u{feff}", "\n\r\n"] {
        Run::one_at_a_time(nothing).assert_sent_all(0);
    }
}

#[test]
fn a_line_arrives_as_it_is_and_is_logged_escaped() {
    let text = " ../2?a=%20&b#c \"{}\" \\n \x1b[2J\x07\u{202e}\t";

    assert_eq!(Run::one_at_a_time(text).log, [format!("received 1 {text:?}")]);
}

#[test]
fn sends_nothing_of_a_file_with_a_bad_line() {
    let too_long = "x".repeat(100_000);
    for (content, causes) in [
        (&b"fine\ncaf\xe9\n"[..], ["line 2", "UTF-8"]),
        (b"\xff\xfea\0\n\0", ["line 1", "UTF-8"]),
        (b"a\0\n\0", ["line 1", "NUL"]),
        (b"one\rtwo\r", ["line 1", "CR"]),
        (too_long.as_bytes(), ["line 1", "at most 65536 bytes"]),
    ] {
        let run = Run::one_at_a_time(content);

        let message = run.log.join("\n");
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
        assert!(!message.contains("received"), "{message}");
        assert_eq!((&*run.report, run.exit_code), ("", Some(1)));
    }
}

#[test]
fn says_why_a_path_cannot_be_read() {
    let dir = TempDir::new().unwrap();
    for (path, cause) in [("gone\x1b[2J", "No such file"), (".", "not a regular file")] {
        let output = import(path, NO_TIMEOUTS).current_dir(&dir).output().unwrap();

        assert!(stderr(&output).contains(&format!("cannot read {path:?}")), "{output:?}");
        assert!(stderr(&output).contains(cause), "{output:?}");
        assert_eq!(output.status.code(), Some(1));
    }
}
