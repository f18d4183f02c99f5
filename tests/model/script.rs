//! A test case: how a pool is set up, and the steps that are then taken on it.

use std::ops::RangeInclusive;
use std::{fmt, iter};

use formic::Priority;

/// A job is named after the step that made it. A step that makes several takes as many numbers.
pub type Id = usize;
/// An index into [`Setup::levels`].
pub type LevelId = usize;
pub type Millis = u64;

pub const ROOT: LevelId = 0;
pub const MOST_LEVELS: usize = 6;

/// Steps are taken on multiples of this. Each of the waits below ends on another digit, so no two
/// deadlines ever meet.
pub const TICK: Millis = 10;
pub const MAX_WAIT: Millis = 121;
pub const OWN_MAX_WAIT: Millis = 42;
pub const RELEASE_TIMEOUT: Millis = 53;
pub const GRACE: Millis = 24;
pub const EXPIRY: Millis = 35;

#[derive(Clone)]
pub struct Script {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

impl Script {
    pub fn numbered_steps(&self) -> impl Iterator<Item = (Id, Step)> {
        self.steps.iter().scan(0, |next, &step| {
            let id = *next;
            *next += step.call().map_or(1, |call| call.way.jobs());
            Some((id, step))
        })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.setup)?;
        self.numbered_steps().try_for_each(|(id, step)| writeln!(f, "{id:4}: {step:?}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setup {
    /// The root, then its subpools, then the keys of one `Keyed`.
    pub levels: Vec<Limit>,
    /// The level that the group and the streams belong to. It is never a key.
    pub batch_level: LevelId,
    /// That of the streams.
    pub lookahead: Option<usize>,
    pub queue: usize,
    pub nonblocking: bool,
    pub max_wait: Option<Millis>,
    pub expiry: Option<Millis>,
    pub min_workers: usize,
    pub prealloc: bool,
    pub codel: bool,
    pub adaptive: Option<RangeInclusive<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub parent: Option<LevelId>,
    pub capacity: usize,
    pub max_waiting: Option<usize>,
    /// From `Keyed::queue`.
    pub max_queued: Option<usize>,
    pub is_key: bool,
}

impl Setup {
    /// `level` and its ancestors.
    pub fn path(&self, level: LevelId) -> impl Iterator<Item = LevelId> {
        iter::successors(Some(level), |&level| self.levels[level].parent)
    }

    pub fn is_within(&self, level: LevelId, top: LevelId) -> bool {
        level == top || self.levels[level].parent.is_some_and(|above| self.is_within(above, top))
    }
}

/// A generated step holds any number where it needs a call. The rig puts in one that is under way.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call(Call),
    /// A running job makes the call, and awaits its answer.
    Nest(Id, Call),
    /// The same, inside `without_slot`.
    NestWithoutSlot(Id, Call),
    /// Running work awaits its next command inside `without_slot`.
    GiveUpSlot(Id),
    /// Such a command, with no other effect.
    TakeSlotBack(Id),
    ReportOverload(Id),
    /// The work ends as soon as it is running.
    Finish(Id),
    Panic(Id),
    /// Drops the call's future or its permit, or aborts its handle.
    Cancel(Id),
    /// Turns a permit into a job, by `Way::Submit` or `Way::Spawn`.
    Redeem(Id, Way),
    /// Splits this many slots off a permit.
    Split(Id, usize),
    /// Takes the results that are ready.
    Collect(Batch),
    /// Drops a batch, and begins a new one.
    Abandon(Batch),
    AbortGroup,
    /// The handle is kept afterwards, even that of a key.
    Control(LevelId, Control),
    /// Drops the kept handle of a key.
    DropHandle(LevelId),
    /// `Keyed::forget`.
    Forget(LevelId),
    Sleep(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub way: Way,
    pub level: LevelId,
    pub priority: Priority,
    pub weight: usize,
    /// Overrides the pool's. `Millis::MAX` is no bound.
    pub max_wait: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Submit,
    TrySubmit,
    Invoke,
    TryInvoke,
    Spawn,
    TrySpawn,
    /// `spawn`, with the handle dropped.
    Detach,
    /// The closure returns at once.
    SpawnBlocking,
    Run,
    Reserve,
    TryReserve,
    /// `try_for_each`, over this many items. They are fewer than any look-ahead.
    ForEach(usize),
    Into(Batch),
    /// `Group::try_spawn`.
    TryIntoGroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Batch {
    Group,
    Map,
    MapUnordered,
    /// The closure returns at once.
    MapBlocking,
}

#[derive(Clone, Copy, Debug)]
pub enum Control {
    Tune(usize),
    Pause,
    Resume,
    Release,
    Reboot,
    AbortAll,
    CancelQueued,
    Watch(Watch),
}

/// A call that waits for the pool itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watch {
    Idle,
    Vacant,
    Closed,
    ReleaseTimeout,
    Shutdown,
}

impl Step {
    pub fn call(self) -> Option<Call> {
        match self {
            Self::Call(call) | Self::Nest(_, call) | Self::NestWithoutSlot(_, call) => Some(call),
            _ => None,
        }
    }
}

impl Batch {
    pub const STREAMS: [Self; 3] = [Self::Map, Self::MapUnordered, Self::MapBlocking];

    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Map | Self::MapBlocking)
    }
}

impl Call {
    pub fn plain(way: Way, level: LevelId) -> Self {
        Self { way, level, priority: Priority::Normal, weight: 1, max_wait: None }
    }
}

impl Way {
    pub fn is_permit(self) -> bool {
        matches!(self, Self::Reserve | Self::TryReserve)
    }

    /// Whether it goes to a worker.
    pub fn is_job(self) -> bool {
        !self.is_permit() && self != Self::Run
    }

    pub fn jobs(self) -> usize {
        if let Self::ForEach(items) = self { items } else { 1 }
    }

    pub fn batch(self) -> Option<Batch> {
        match self {
            Self::Into(batch) => Some(batch),
            Self::TryIntoGroup => Some(Batch::Group),
            _ => None,
        }
    }

    /// The stream that it offers an item to.
    pub fn stream(self) -> Option<Batch> {
        self.batch().filter(|&batch| batch != Batch::Group)
    }

    pub fn is_streamed(self) -> bool {
        matches!(self, Self::ForEach(_)) || self.stream().is_some()
    }

    pub fn may_wait(self) -> bool {
        use Way::*;
        !matches!(self, TrySubmit | TryInvoke | TrySpawn | TryReserve | TryIntoGroup)
    }
}
