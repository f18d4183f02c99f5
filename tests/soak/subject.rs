//! The pools under test. Each lasts as long as its runtime, so that whatever it leaks adds up.

use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use formic::{Keyed, Pool};
use tokio::runtime::{Handle, Id};

use crate::job::Deliberate;

pub const MILLISECOND: Duration = Duration::from_millis(1);

/// An index into [`PARENTS`].
pub type Level = usize;
pub const ROOT: Level = 0;
/// The root, a subpool, a subpool of that, and four keys.
pub const PARENTS: [Option<Level>; 7] =
    [None, Some(0), Some(1), Some(0), Some(0), Some(1), Some(1)];
pub const FIRST_KEY: Level = 3;
const ADAPTIVE: RangeInclusive<usize> = 2..=24;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub queue: usize,
    pub expires: bool,
    pub prealloc: bool,
    pub nonblocking: bool,
    /// `max_waiting` and `max_wait`.
    pub bounds_waiting: bool,
    /// `codel` and `adaptive`.
    pub self_tuning: bool,
}

impl Options {
    pub fn may_shed(self) -> bool {
        self.nonblocking || self.bounds_waiting || self.self_tuning
    }
}

#[derive(Clone)]
pub struct Subject {
    pub options: Options,
    pub home: Id,
    pub pools: [Pool; FIRST_KEY],
    /// The keys of the root, and those of its subpool.
    keys: [Keyed<u64>; 2],
    panics_reported: Arc<AtomicU64>,
}

impl Subject {
    pub fn all(runtime: &Handle) -> [Self; 7] {
        let plain = Options {
            queue: 0,
            expires: true,
            prealloc: false,
            nonblocking: false,
            bounds_waiting: false,
            self_tuning: false,
        };
        [
            plain,
            Options { expires: false, prealloc: true, ..plain },
            Options { queue: 5, ..plain },
            Options { queue: 300, expires: false, ..plain },
            Options { queue: 64, nonblocking: true, ..plain },
            Options { queue: 2, bounds_waiting: true, ..plain },
            Options { self_tuning: true, ..plain },
        ]
        .map(|options| Self::new(options, runtime))
    }

    fn new(options: Options, runtime: &Handle) -> Self {
        let _home = runtime.enter();
        let panics_reported = Arc::new(AtomicU64::new(0));
        let reported = panics_reported.clone();
        let mut builder = Pool::builder(8)
            .queue(options.queue)
            .prealloc(options.prealloc)
            .nonblocking(options.nonblocking)
            .on_panic(move |payload| report(&reported, &*payload));
        builder = if options.expires { builder.expiry(MILLISECOND) } else { builder.no_expiry() };
        if options.bounds_waiting {
            builder = builder.max_waiting(8).max_wait(MILLISECOND);
        }
        if options.self_tuning {
            builder = builder.codel(MILLISECOND / 4, MILLISECOND).adaptive(ADAPTIVE);
        }
        let root = builder.build().unwrap();
        let outer = root.named_subpool("outer", 1);
        let mut inner_keys = outer.keyed_with(|&key: &u64| per_key(key as Level)).queue(3);
        if options.bounds_waiting {
            inner_keys = inner_keys.max_waiting(3);
        }
        let keys = [root.keyed(per_key(FIRST_KEY)), inner_keys];
        let pools = [root, outer.clone(), outer.subpool(1)];
        Self { options, home: runtime.id(), pools, keys, panics_reported }
    }

    pub fn root(&self) -> &Pool {
        &self.pools[ROOT]
    }

    /// No handle of a key is kept, so keys are forgotten and made anew all the time.
    pub fn pool(&self, level: Level) -> Pool {
        match self.pools.get(level) {
            Some(pool) => pool.clone(),
            None => self.keys[PARENTS[level].unwrap()].get(level as u64),
        }
    }

    /// A key of the root that is never used again.
    pub fn stranger(&self, key: u64) -> Pool {
        self.keys[ROOT].get(key)
    }

    /// Undoes the settings of `level`, if it is a key.
    pub fn forget(&self, level: Level) {
        if level >= FIRST_KEY {
            self.keys[PARENTS[level].unwrap()].forget(&(level as u64));
        }
    }

    pub fn has_keys(&self) -> bool {
        self.keys.iter().any(|keyed| !keyed.keys().is_empty())
    }

    /// Tunes a level to the top of `range`. Returns the capacities it can have if it is only
    /// tuned within that. A key is left alone, and may be tuned up by one if `range` allows tuning.
    pub fn resize(&self, level: Level, range: RangeInclusive<usize>) -> RangeInclusive<usize> {
        let Some(pool) = self.pools.get(level) else {
            return per_key(level)..=per_key(level) + usize::from(range.start() < range.end());
        };
        pool.tune(*range.end()).unwrap();
        if level == ROOT && self.options.self_tuning { ADAPTIVE } else { range }
    }

    pub fn report_panic(&self, payload: &(dyn Any + Send)) {
        report(&self.panics_reported, payload);
    }

    /// Holds once the pool has no task left.
    pub fn check_at_rest(&self) {
        let stats = self.root().stats();
        assert_eq!((stats.workers, stats.idle_workers), (0, 0));
        assert_eq!(self.panics_reported.load(Relaxed), stats.panicked, "panics went unreported");
    }
}

fn per_key(key: Level) -> usize {
    if PARENTS[key] == Some(ROOT) { 1 } else { 1 + key % 2 }
}

fn report(count: &AtomicU64, payload: &(dyn Any + Send)) {
    assert!(payload.is::<Deliberate>());
    count.fetch_add(1, Relaxed);
}
