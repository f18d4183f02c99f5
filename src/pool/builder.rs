//! The options of a pool.

use std::any::Any;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::handle::Pool;
use super::node::Node;
use crate::ConfigError;
use crate::job::{PanicHandler, PanicSink};
use crate::limiter::{self, Adaptive, Codel, Limiter, Request};
use crate::scheduler::{self, Scheduler};
use crate::shim::Runtime;
use crate::workers::{self, Workers};

impl Pool {
    /// A pool of `capacity` slots, with the default options.
    ///
    /// # Panics
    ///
    /// If `capacity` is 0. For no limit, use [`unbounded`](Self::unbounded).
    #[track_caller]
    pub fn new(capacity: usize) -> Self {
        match Self::builder(capacity).build() {
            Ok(pool) => pool,
            Err(error) => panic!("{error}"),
        }
    }

    /// A pool without a limit, which still reuses workers. Its capacity is `usize::MAX`.
    pub fn unbounded() -> Self {
        Self::new(usize::MAX)
    }

    /// Starts to build a pool of `capacity` slots.
    pub fn builder(capacity: usize) -> Builder {
        Builder::new(capacity)
    }
}

/// The options of a [`Pool`], from [`Pool::builder`].
///
/// ```
/// use std::time::Duration;
///
/// let pool = formic::Pool::builder(64)
///     .name("thumbnails")
///     .queue(1000)
///     .max_wait(Duration::from_secs(5))
///     .build()?;
/// assert_eq!(pool.capacity(), 64);
/// # Ok::<(), formic::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    capacity: usize,
    name: Option<String>,
    expiry: Option<Duration>,
    min_workers: usize,
    prealloc: bool,
    nonblocking: bool,
    max_waiting: Option<usize>,
    max_wait: Option<Duration>,
    queue: usize,
    on_panic: Option<PanicHandler>,
    runtime: Option<Handle>,
    propagate_span: bool,
    codel: Option<(Duration, Duration)>,
    adaptive: Option<RangeInclusive<usize>>,
    metrics: bool,
    track_holders: bool,
    warn_if_held: Option<Duration>,
}

impl Builder {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            name: None,
            expiry: Some(Duration::from_secs(1)),
            min_workers: 0,
            prealloc: false,
            nonblocking: false,
            max_waiting: None,
            max_wait: None,
            queue: 0,
            on_panic: None,
            runtime: None,
            propagate_span: true,
            codel: None,
            adaptive: None,
            metrics: true,
            track_holders: false,
            warn_if_held: None,
        }
    }

    /// A name to show in events, metrics and `Debug`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A worker that has been idle this long ends, within twice this long. The default is 1 s, and
    /// zero is an error.
    ///
    /// Expiry needs a runtime with timers, so use [`no_expiry`](Self::no_expiry) on one without.
    /// Otherwise the task that ends idle workers panics there: jobs still run and idle workers stay,
    /// but under `panic = "abort"` the process ends.
    #[doc(alias("ExpiryDuration", "WithExpiryDuration"))]
    pub fn expiry(self, idle: Duration) -> Self {
        Self { expiry: Some(idle), ..self }
    }

    /// Idle workers stay until the pool is released or dropped, and use no timer.
    #[doc(alias("DisablePurge", "WithDisablePurge"))]
    pub fn no_expiry(self) -> Self {
        Self { expiry: None, ..self }
    }

    /// Expiry leaves this many workers on each runtime. None is started ahead of need. The
    /// default is 0.
    pub fn min_workers(self, min_workers: usize) -> Self {
        Self { min_workers, ..self }
    }

    /// Has [`build`](Self::build) allocate the lists of idle workers and of runnable jobs for the
    /// whole capacity, and reuses idle workers oldest first in place of newest first. It is an error
    /// if the pool is unbounded or the memory can't be had.
    #[doc(alias("PreAlloc", "WithPreAlloc"))]
    pub fn prealloc(self, prealloc: bool) -> Self {
        Self { prealloc, ..self }
    }

    /// Nobody waits: a caller that would have to gets [`Overload`](crate::SubmitError::Overload).
    /// This wins over [`max_waiting`](Self::max_waiting).
    #[doc(alias = "WithNonblocking")]
    pub fn nonblocking(self, nonblocking: bool) -> Self {
        Self { nonblocking, ..self }
    }

    /// At most this many callers wait, subpools and keys included. One more gets
    /// [`Overload`](crate::SubmitError::Overload). By default there is no bound.
    ///
    /// Rather than be refused, a caller displaces a waiter of lower priority, or one that is not of
    /// higher priority and belongs to a key or subpool with at least twice as many waiters as its own.
    #[doc(alias("MaxBlockingTasks", "WithMaxBlockingTasks"))]
    pub fn max_waiting(self, limit: usize) -> Self {
        Self { max_waiting: Some(limit), ..self }
    }

    /// A waiter gets [`Timeout`](crate::SubmitError::Timeout) after this long. By default there is no
    /// bound. [`Pool::with_max_wait`] overrides it for one handle.
    ///
    /// The bound is a tokio timer. It is late if blocked threads keep the runtime from driving its
    /// timers, and the wait panics on a runtime that has none or has shut down.
    pub fn max_wait(self, limit: Duration) -> Self {
        Self { max_wait: Some(limit), ..self }
    }

    /// Accepts up to this many jobs beyond the capacity without making their callers wait. The
    /// default is 0.
    ///
    /// The queue holds jobs only, never [`run`](Pool::run), [`reserve`](Pool::reserve) or requests,
    /// and an accepted job is never shed. No one key gets all of it: see
    /// [`Keyed::queue`](crate::Keyed::queue).
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    /// Gets each panic that no [`JobHandle`](crate::JobHandle), group or stream hands to its owner.
    /// The default logs a `tracing` error. The worker and the slot survive either way.
    #[doc(alias("PanicHandler", "WithPanicHandler"))]
    pub fn on_panic(self, handler: impl Fn(Box<dyn Any + Send>) + Send + Sync + 'static) -> Self {
        Self { on_panic: Some(Arc::new(handler)), ..self }
    }

    /// Runs every job on this runtime, in place of the submitter's.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Whether a job runs inside its submitter's `tracing` span, as it does by default. Turn it off
    /// for background jobs that should not keep a request's span open.
    ///
    /// Where jobs submit their successors, the spans of at most 32 in a row nest. The next gets the
    /// span that began the chain in place of its submitter's, so that few spans stay open.
    pub fn propagate_span(self, propagate_span: bool) -> Self {
        Self { propagate_span, ..self }
    }

    /// Sheds waiters under lasting overload, and lets a burst wait.
    ///
    /// Once there have been waiters for `interval` without a break, the newest is served first,
    /// and those older than `target` get [`Overload`](crate::SubmitError::Overload). That lasts until
    /// an `interval` passes with nobody shed. It needs a runtime with timers, and zero for either
    /// time is an error.
    ///
    /// The line of each subpool and key is judged alone. Where several meet in one line, those that
    /// ask for no more than an equal share are not shed until they have waited five intervals.
    pub fn codel(self, target: Duration, interval: Duration) -> Self {
        Self { codel: Some((target, interval)), ..self }
    }

    /// Moves the capacity within `range` by itself, from how long slots are held, to keep a backend
    /// near its peak throughput without queueing inside it. The range must start at 1 or more, and
    /// hold the starting capacity.
    ///
    /// Time spent on jobs that are cancelled, or on requests that fail, counts against the
    /// capacity. A backend that refuses calls when overloaded, and does not slow down, needs
    /// [`report_overload`](crate::report_overload).
    pub fn adaptive(self, range: RangeInclusive<usize>) -> Self {
        Self { adaptive: Some(range), ..self }
    }

    /// Whether the pool reports through the `metrics` facade, as it does by default with the feature
    /// `metrics`. It finds a recorder whenever that is installed.
    ///
    /// Reporting has a cost even without a recorder, so turn it off for a pool of very short jobs.
    pub fn metrics(self, metrics: bool) -> Self {
        Self { metrics, ..self }
    }

    /// Whether the pool notes who holds each slot, for [`Pool::holders`]. It is off by default.
    pub fn track_holders(self, track_holders: bool) -> Self {
        Self { track_holders, ..self }
    }

    /// Logs one `WARN` for each holder that has had its slots this long, while it still has them,
    /// with its location and in its span. The gauge `formic_overdue` counts them.
    ///
    /// This turns [`track_holders`](Self::track_holders) on. It needs a runtime with timers, and
    /// zero is an error.
    pub fn warn_if_held(self, age: Duration) -> Self {
        Self { warn_if_held: Some(age), ..self }
    }

    /// Makes the pool. This needs no runtime and spawns nothing, but jobs from plain threads will
    /// run on the current runtime, if there is one.
    ///
    /// # Errors
    ///
    /// If the capacity is 0, or an option breaks the rule that its method states.
    pub fn build(self) -> Result<Pool, ConfigError> {
        self.check()?;
        let panics = PanicSink::new(self.name.clone(), self.on_panic);
        let metrics = self.metrics && cfg!(feature = "metrics");
        let track_holders = self.track_holders || self.warn_if_held.is_some();
        let limiter = Limiter::new(limiter::Options {
            capacity: self.capacity,
            queue: self.queue,
            max_waiting: self.max_waiting,
            codel: self.codel.map(|(target, interval)| Codel::new(target, interval)),
            adaptive: self.adaptive.clone().map(Adaptive::new),
            measured: metrics,
            tracked: track_holders,
        });
        let workers = Workers::new(workers::Options {
            expiry: reachable(self.expiry),
            min_workers: self.min_workers,
            max_workers: limiter.highest_capacity(),
            prealloc: self.prealloc.then_some(self.capacity),
        });
        let workers = workers.map_err(|_| {
            ConfigError::new("prealloc with capacity", self.capacity, "there is not enough memory")
        })?;
        let options = scheduler::Options {
            name: self.name,
            metrics,
            track_holders,
            warn_if_held: reachable(self.warn_if_held),
            nonblocking: self.nonblocking,
            is_adaptive: self.adaptive.is_some(),
            has_queue: self.queue > 0,
            propagate_span: self.propagate_span,
            has_codel: self.codel.is_some(),
            pinned: self.runtime.is_some(),
            home: self.runtime.map(Runtime::from).or_else(Runtime::current),
        };
        let scheduler = Scheduler::new(options, limiter, workers, panics);
        let pool = Pool::from_node(Node::root(scheduler), Request::DEFAULT, self.max_wait);
        pool.log("built", Some(self.capacity));
        Ok(pool)
    }

    fn check(&self) -> Result<(), ConfigError> {
        ConfigError::check_capacity(self.capacity)?;
        let (target, interval) = self.codel.unzip();
        for (option, time) in [
            ("expiry", self.expiry),
            ("warn_if_held", self.warn_if_held),
            ("codel target", target),
            ("codel interval", interval),
        ] {
            if time == Some(Duration::ZERO) {
                return Err(ConfigError::new(option, Duration::ZERO, "must be longer than zero"));
            }
        }
        if self.prealloc && self.capacity == usize::MAX {
            return Err(ConfigError::new(
                "prealloc with capacity",
                self.capacity,
                "the pool must not be unbounded",
            ));
        }
        match &self.adaptive {
            Some(range) if *range.start() == 0 || range.is_empty() => Err(ConfigError::new(
                "adaptive range",
                range,
                "must start at 1 or more and not be empty",
            )),
            Some(range) if !range.contains(&self.capacity) => Err(ConfigError::new(
                "adaptive range",
                format_args!("{range:?} with capacity {}", self.capacity),
                "must hold the starting capacity",
            )),
            _ => Ok(()),
        }
    }
}

/// `None` for a time so long that it would overflow the clock, and so needs no timer.
fn reachable(time: Option<Duration>) -> Option<Duration> {
    time.filter(|&time| Instant::now().checked_add(time.saturating_mul(2)).is_some())
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
