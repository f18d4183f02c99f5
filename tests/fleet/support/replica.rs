//! A real process that keeps a fleet's limit busy. It is this same program, started again.

use std::env;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use formic::{Fleet, Pool};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;

use super::partner::{Partner, load};
use super::{HUNG, NAME};

const VARIABLE: &str = "FORMIC_REPLICA";

/// Killed when it is dropped.
pub struct Replica(Child);

impl Replica {
    /// `args` must lead the program to `run_if_replica`.
    pub fn spawn(
        args: &[&str],
        (url, lease, limit): (&str, Duration, usize),
        (partner, process): (&Partner, u8),
    ) -> Self {
        let terms = format!("{url} {} {limit} {} {process}", lease.as_millis(), partner.port());
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(args).env(VARIABLE, terms).stdin(Stdio::piped()).stdout(Stdio::null());
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Has it drain its pool and exit, and waits for that.
    pub fn shut_down(&mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// In a replica, works until its input is closed, and never returns.
pub async fn run_if_replica() {
    let Ok(terms) = env::var(VARIABLE) else { return };
    let (url, numbers) = terms.split_once(' ').unwrap();
    let numbers: Vec<u32> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
    let [lease, limit, port, process] = numbers[..] else { panic!("bad terms: {terms}") };

    let pool = Pool::unbounded();
    let fleet = Fleet::builder(url).lease(Duration::from_millis(lease.into())).connect().await;
    let subpool = fleet.unwrap().subpool(&pool, NAME, limit as usize).await.unwrap();
    let _load = load(&subpool, port as u16, process as u8, limit as usize * 2);
    drop(subpool);
    _ = tokio::io::stdin().read(&mut [0]).await;
    pool.shutdown(HUNG).await.unwrap();
    std::process::exit(0);
}
