//! Builds an example and runs it.

use std::path::PathBuf;
use std::process::{Child, Command, Output};

use escargot::CargoBuild;
use rustix::process::{Pid, Signal, kill_process};

/// Asking for the features of this test binary lets cargo reuse what it has just built.
const FEATURES: [(&str, bool); 6] = [
    ("tower", cfg!(feature = "tower")),
    ("http", cfg!(feature = "http")),
    ("tonic", cfg!(feature = "tonic")),
    ("metrics", cfg!(feature = "metrics")),
    ("redis", cfg!(feature = "redis")),
    ("redis-tls", cfg!(feature = "redis-tls")),
];

/// An up-to-date example binary, which `cargo test --test examples` alone would not build.
pub struct Example(PathBuf);

impl Example {
    pub fn build(name: &str) -> Self {
        let mut build = CargoBuild::new().example(name).current_release();
        for (feature, _) in FEATURES.iter().filter(|(_, enabled)| *enabled) {
            build = build.features(feature);
        }
        Self(build.run().unwrap().path().to_owned())
    }

    pub fn command(&self) -> Command {
        Command::new(&self.0)
    }

    pub fn command_with_open_files(&self, limit: u32) -> Command {
        let script = format!(r#"ulimit -n {limit} && exec "$0" "$@""#);
        let mut command = Command::new("sh");
        command.args(["-c", &script]).arg(&self.0);
        command
    }
}

pub fn send_signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

/// Gives the stdout of a command that must succeed and leave stderr empty, progress bar included.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert_eq!(stderr(&output), "");
    assert_eq!(output.status.code(), Some(0));
    output.stdout
}

#[track_caller]
pub fn stderr(output: &Output) -> &str {
    std::str::from_utf8(&output.stderr).unwrap()
}
