//! The real script in a real server, with a clock, a server id and hints that are simulated.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::Commands;

use super::redis_server::RedisServer;
use crate::fleet::script::{Args, Reply, SOURCE};

const KEY: &str = "formic:simulated";

/// Hides the script's `redis` behind one that answers three commands itself.
const BEFORE: &str = r#"
local real, hints = redis, {}
local info, micros = table.remove(ARGV), tonumber(table.remove(ARGV))
local function intercept(call)
  return function(command, ...)
    if command == 'TIME' then return { math.floor(micros / 1e6), micros % 1e6 } end
    if command == 'INFO' then return info ~= '' and info or { err = 'NOPERM' } end
    if command == 'PUBLISH' then return table.insert(hints, { (...), tostring((select(2, ...))) }) end
    return call(command, ...)
  end
end
local redis = { call = intercept(real.call), pcall = intercept(real.pcall), error_reply = real.error_reply }
local function script()
"#;
const AFTER: &str = "end\nreturn { script() or false, hints }";

pub(super) type Snapshot = BTreeMap<String, Vec<u8>>;

pub(super) struct Store {
    connection: redis::Connection,
    script: redis::Script,
    /// Rises with each restart or failover.
    pub(super) server: u64,
    pub(super) refuses_info: bool,
    /// What its clock shows when the simulation begins.
    pub(super) epoch: Duration,
}

impl Store {
    pub(super) fn new(server: &RedisServer) -> Self {
        // A hash in this encoding keeps its order, so that a seed always gives the same run.
        server.run(&["CONFIG", "SET", "hash-max-listpack-value", "1000"]);
        let (shebang, body) = SOURCE.split_once('\n').unwrap();
        let mut store = Self {
            connection: server.connection().unwrap(),
            script: redis::Script::new(&format!("{shebang}{BEFORE}{body}{AFTER}")),
            server: 1,
            refuses_info: false,
            epoch: Duration::from_secs(1_800_000_000),
        };
        store.restore(&Snapshot::new());
        store
    }

    /// Returns the reply, if there is one, and each hint's channel and message.
    pub(super) fn call(
        &mut self,
        now: Duration,
        args: &Args,
    ) -> (Option<Reply>, Vec<(String, String)>) {
        let info = format!("run_id:{0:x}\r\nmaster_replid:{0:x}\r\n", self.server);
        let mut call = self.script.key(KEY);
        call.arg(args).arg((self.epoch + now).as_micros());
        call.arg(if self.refuses_info { "" } else { &info }).invoke(&mut self.connection).unwrap()
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        self.connection.hgetall(KEY).unwrap()
    }

    pub(super) fn restore(&mut self, snapshot: &Snapshot) {
        let mut commands = redis::pipe();
        commands.del(KEY);
        for (field, value) in snapshot {
            commands.hset(KEY, field, value);
        }
        commands.exec(&mut self.connection).unwrap();
    }

    pub(super) fn processes(&mut self) -> usize {
        self.snapshot().keys().filter(|field| field.starts_with("process:")).count()
    }
}
