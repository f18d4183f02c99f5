//! A `redis-server` of one's own on a loopback port. `REDIS_SERVER` names another program to run.
#![allow(dead_code, reason = "the simulation, the tests and the benchmark each use a part")]

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::{FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

/// Whatever takes longer than this has hung.
pub const HUNG: Duration = Duration::from_secs(40);

/// A port that is free now. It is below those that the system gives to outgoing connections, so
/// that it stays free while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| rand::random::<u16>().into());
    let mut ports = std::iter::repeat_with(|| 10_000 + NEXT.fetch_add(1, Relaxed) % 20_000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Killed when it is dropped.
pub struct RedisServer {
    pub port: u16,
    pub process: Child,
    folder: TempDir,
    config: String,
}

impl RedisServer {
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// `config` is lines for its configuration file. With any for a Sentinel, it is one.
    pub fn with_config(config: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = format!("bind 127.0.0.1\nport {port}\nlogfile log\nsave \"\"\n{config}\n");
        let mut server = Self { port, process: spawn(&folder, &config), folder, config };
        server.wait_until_ready();
        server
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// It comes back with what it last saved, if anything.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.folder, &self.config);
        self.wait_until_ready();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// It signs in with the password in the configuration, or as its user `admin`.
    pub fn connection(&self) -> RedisResult<redis::Connection> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        if let Some(password) = self.config.lines().find_map(|it| it.strip_prefix("requirepass ")) {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        if self.config.contains("\nuser admin ") {
            redis::cmd("AUTH").arg(&["admin", "admin"]).exec(&mut connection)?;
        }
        Ok(connection)
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.connection()?)
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query(command)
    }

    /// How often `commands` have been called, and the time that they took.
    pub fn cost_of(&self, commands: &[&str]) -> (u64, Duration) {
        let info: InfoDict = self.query(&["INFO", "commandstats"]);
        let lines = commands.iter().filter_map(|it| info.get::<String>(&format!("cmdstat_{it}")));
        let lines: Vec<_> = lines.collect();
        let sum = |name| -> u64 {
            let values = lines.iter().flat_map(|line| line.split(','));
            values.filter_map(|value| value.strip_prefix(name)?.parse::<u64>().ok()).sum()
        };
        (sum("calls="), Duration::from_micros(sum("usec=")))
    }

    fn wait_until_ready(&mut self) {
        let (began, pid) = (Instant::now(), Some(self.process.id()));
        // A `PING` fails while the server loads its data, and an `INFO` does not.
        while self.try_query::<()>(&["PING"]).is_err()
            || self.query::<InfoDict>(&["INFO", "server"]).get("process_id") != pid
        {
            let has_failed = self.process.try_wait().unwrap().is_some() || began.elapsed() > HUNG;
            let log = || fs::read_to_string(self.folder.path().join("log"));
            assert!(!has_failed, "the server did not start: {:?}", log());
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn spawn(folder: &TempDir, config: &str) -> Child {
    let file = folder.path().join("redis.conf");
    fs::write(&file, config).unwrap();
    let program = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
    let mut command = Command::new(&program);
    command.arg(file).args(config.contains("\nsentinel ").then_some("--sentinel"));
    let process = command.current_dir(folder).stdout(Stdio::null()).spawn();
    process.unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}
