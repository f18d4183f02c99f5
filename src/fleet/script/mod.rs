//! The Lua script that runs in the store, and its arguments and replies.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Script, ToRedisArgs, Value};

use crate::limiter::Usage;

/// The files are one chunk, so each sees the locals of those before it. With a shebang a replica
/// refuses the script, and with `allow-oom` a store that is out of memory still runs it.
pub(super) const SOURCE: &str = concat!(
    "#!lua flags=allow-oom\n",
    include_str!("shares.lua"),
    include_str!("hash.lua"),
    include_str!("hints.lua"),
    include_str!("calls.lua"),
);

pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Lua counts in doubles, and sums of limits this high are still exact.
pub(super) const MAX_LIMIT: usize = u32::MAX as usize;

pub(super) type Args = Vec<Vec<u8>>;

/// The key of the limit called `name`.
pub(super) fn key(name: &str) -> String {
    format!("formic:{name}")
}

/// The channel on which the process `id` gets its hints.
pub(super) fn channel(id: &str) -> String {
    format!("formic:{id}")
}

/// The most slots that a hint with this message lets a process keep.
pub(super) fn slots_to_keep(message: &str) -> usize {
    message.parse().unwrap_or(usize::MAX)
}

pub(super) fn set_limit_args(limit: Option<usize>) -> Args {
    ("set_limit", limit.unwrap_or(0)).to_redis_args()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Join,
    Renew,
    Leave,
}

/// The last `set_limit`. Each request repeats it, so that it survives a loss of the store's data.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StoredLimit {
    /// 0 for none.
    limit: usize,
    /// When it was set, by the store's clock. The later one wins.
    time: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) operation: Operation,
    pub(super) sequence: u64,
    pub(super) lease: Duration,
    pub(super) declared_limit: usize,
    /// The slots that the process holds under a lease that has not expired.
    pub(super) claimed: usize,
    pub(super) usage: Usage,
    pub(super) stored_limit: StoredLimit,
}

impl Request {
    /// In the order of the parameters of `lease_call` in `calls.lua`. `connected_for` is the time
    /// since the first reply on the connection that it is sent on.
    pub(super) fn args(&self, id: &str, connected_for: Duration) -> Args {
        let operation = match self.operation {
            Operation::Join => "join",
            Operation::Renew => "renew",
            Operation::Leave => "leave",
        };
        let Usage { running, demand, minimum, blocked, can_refuse, .. } = self.usage;
        let StoredLimit { limit, time } = self.stored_limit;
        let terms = (operation, id, self.sequence, self.lease.as_millis(), self.declared_limit);
        let slots = (self.claimed, running, demand, minimum, blocked, can_refuse);
        (terms, slots, limit, time, connected_for.as_millis()).to_redis_args()
    }
}

/// Whether the other processes lack slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Contention {
    None,
    /// Some have less than they want.
    Contended,
    /// They are too many for each to run a job, and take turns.
    Crowded,
}

/// Why the store grants nothing new for one lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Recovery {
    /// The hash was missing, or was written by another server.
    DataLost,
    /// The connection is new, and the store won't say which server it is.
    UnknownServer,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    pub(super) limit: usize,
    pub(super) slots: usize,
    /// Call again within this time: a turn or another lease may end then, and no hint will say so.
    pub(super) call_in: Duration,
    pub(super) contention: Contention,
    pub(super) recovery: Option<Recovery>,
    pub(super) deadlocked: bool,
    pub(super) stored_limit: StoredLimit,
}

impl FromRedisValue for Reply {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (limit, slots, call_in, contention, recovery, deadlocked, stored, time) =
            FromRedisValue::from_redis_value(value)?;
        Ok(Self {
            limit,
            slots,
            call_in: Duration::from_millis(call_in),
            contention: match contention {
                0_u8 => Contention::None,
                1 => Contention::Contended,
                _ => Contention::Crowded,
            },
            recovery: match recovery {
                0_u8 => None,
                1 => Some(Recovery::DataLost),
                _ => Some(Recovery::UnknownServer),
            },
            deadlocked,
            stored_limit: StoredLimit { limit: stored, time },
        })
    }
}
