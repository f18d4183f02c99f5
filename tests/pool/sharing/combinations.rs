//! Each way of sharing capacity, together with each feature of the plain pool.

use std::convert::identity;

use formic::SubmitError::{Closed, Overload, Timeout};
use formic::{Builder, Pool, Priority};
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::{Fate::*, *};

/// What stands between a handle and the root.
#[derive(Clone, Copy, Debug)]
enum Shape {
    NarrowSubpool,
    WideSubpool,
    NestedSubpools,
    NarrowKey,
    WideKey,
    LowPriority,
    HighPriority,
    Heavy,
    HeavyInSubpool,
    Resumed,
}

/// The root, the level that keeps a second job out, and a handle that runs one job at a time.
type Pools = [Pool; 3];

impl Shape {
    fn pools(self, options: fn(Builder) -> Builder) -> Pools {
        let capacity = match self {
            Self::NarrowSubpool | Self::NestedSubpools | Self::NarrowKey | Self::HeavyInSubpool => {
                9
            }
            Self::Heavy => 3,
            _ => 1,
        };
        let root = options(Pool::builder(capacity)).build().unwrap();
        let bottleneck = match self {
            Self::NarrowSubpool | Self::NestedSubpools => root.subpool(1),
            Self::NarrowKey => root.keyed(1).queue(usize::MAX).get("key"),
            Self::HeavyInSubpool => root.subpool(3),
            _ => root.clone(),
        };
        let shared = match self {
            Self::NarrowSubpool | Self::NarrowKey => bottleneck.clone(),
            Self::WideSubpool | Self::NestedSubpools => bottleneck.subpool(9),
            Self::WideKey => bottleneck.keyed(9).queue(usize::MAX).get("key"),
            Self::LowPriority => bottleneck.with_priority(Priority::Low),
            Self::HighPriority => bottleneck.with_priority(Priority::High),
            Self::Heavy | Self::HeavyInSubpool => bottleneck.with_weight(2),
            Self::Resumed => {
                root.pause();
                root.resume();
                root.clone()
            }
        };
        [root, bottleneck, shared]
    }
}

/// Runs `test` on every shape, with job 0 running and in the way of any other.
fn each_shape(options: fn(Builder) -> Builder, test: impl AsyncFn(Pools, Jobs)) {
    use Shape::*;
    let levels = [NarrowSubpool, WideSubpool, NestedSubpools, NarrowKey, WideKey];
    let handles = [LowPriority, HighPriority, Heavy, HeavyInSubpool, Resumed];
    paused_each(levels.into_iter().chain(handles), async |shape| {
        let (pools, jobs) = (shape.pools(options), Jobs::default());
        jobs.hold(&pools[2], [0]).await;
        test(pools.clone(), jobs).await;
        for pool in pools {
            let stats = pool.stats();
            assert_eq!((stats.running, stats.queued, stats.waiting), (0, 0, 0));
            assert_eq!(stats.accepted, stats.completed + stats.panicked + stats.cancelled);
        }
    });
}

fn queue<const LENGTH: usize>(builder: Builder) -> Builder {
    builder.queue(LENGTH)
}

#[test]
fn with_every_way_in() {
    each_shape(identity, async |[root, _, shared], jobs| {
        let weight = root.running();
        for (id, way) in (1..).zip(Way::ALL) {
            way.call(&shared, jobs.held(id)).await;
        }
        assert_eq!(shared.waiting(), 6);
        assert_counts!(root, running: weight, waiting: 6, accepted: 1);
        for id in 0..7 {
            assert_eq!((jobs.running(), root.running()), (vec![id], weight));
            jobs.finish([id]).await;
        }
        assert_counts!(shared, accepted: 7, completed: 7);
    });
}

#[test]
fn with_streams() {
    each_shape(identity, async |[root, _, shared], jobs| {
        let gauge = Gauge::default();
        let results = shared.map(stream::iter(0..20), |_| gauge.around(settle()));
        let collected = suspended(results.boxed().try_collect::<Vec<()>>());
        jobs.finish([0]).await;
        assert_eq!((collected.await.unwrap().len(), gauge.peak()), (20, 1));
        assert_counts!(root, accepted: 21, completed: 21);
    });
}

#[test]
fn with_a_queue() {
    each_shape(queue::<2>, async |[root, _, shared], jobs| {
        let weight = root.running();
        jobs.hold(&shared, 1..3).await;
        assert_eq!(shared.try_submit(async {}), Err(Overload));
        let caller = waiter(&shared, jobs.held(3)).await;
        assert_counts!(root, running: weight, queued: 2, waiting: 1, accepted: 3, rejected: 1);

        jobs.finish([0]).await;
        assert_eq!(caller.answer().await, Ok(()));
        assert_eq!((jobs.running(), shared.stats().queued), (vec![1], 2));
        jobs.finish(1..4).await;
        assert_eq!(jobs.started(), [0, 1, 2, 3]);
        assert_counts!(shared, accepted: 4, completed: 4, rejected: 1);
    });
}

#[test]
fn with_max_waiting() {
    let one_waiter = |builder: Builder| builder.max_waiting(1);
    each_shape(one_waiter, async |[root, _, shared], jobs| {
        waiter(&shared, jobs.held(1)).await;
        assert_eq!(shared.submit(async {}).await, Err(Overload));
        jobs.finish([0]).await;
        waiter(&shared, jobs.quick(2)).await;
        jobs.finish([1]).await;
        assert_counts!(root, accepted: 3, completed: 3, rejected: 1);
    });
}

#[test]
fn with_max_wait() {
    let impatient = |builder: Builder| builder.max_wait(SECOND);
    each_shape(impatient, async |[root, _, shared], jobs| {
        assert_eq!(timed(shared.submit(async {})).await, (Err(Timeout), SECOND));
        jobs.finish([0]).await;
        assert_counts!(root, accepted: 1, completed: 1, rejected: 1);
    });
}

#[test]
fn with_tune() {
    each_shape(queue::<1>, async |[_, bottleneck, shared], jobs| {
        let weight = bottleneck.running();
        for id in 1..4 {
            Way::Submit.call(&shared, jobs.held(id)).await;
        }
        bottleneck.tune(3 * weight).unwrap();
        settle().await;
        assert_eq!(jobs.running(), [0, 1, 2]);

        bottleneck.tune(weight).unwrap();
        jobs.finish(0..2).await;
        assert_eq!(jobs.running(), [2]);
        jobs.finish([2]).await;
        assert_eq!(jobs.running(), [3]);
        jobs.finish([3]).await;
    });
}

#[test]
fn with_release_and_reboot() {
    for through_root in [true, false] {
        each_shape(queue::<1>, async |[root, _, shared], jobs| {
            let level = if through_root { &root } else { &shared };
            jobs.hold(&shared, [1]).await;
            let old = waiter(&shared, jobs.quick(2)).await;
            let watcher = suspended(shared.closed());
            level.release();
            assert!(shared.is_closed() && watcher.is_woken());
            assert_eq!(shared.try_submit(async {}), Err(Closed));

            level.reboot();
            let new = waiter(&shared, jobs.quick(3)).await;
            assert_eq!(old.answer().await, Err(Closed));
            jobs.finish(0..2).await;
            assert_eq!(new.answer().await, Ok(()));
            assert_eq!(jobs.started(), [0, 1, 3]);
            assert_counts!(root, accepted: 3, completed: 3, rejected: 2);
        });
    }
}

#[test]
fn with_a_drain() {
    each_shape(queue::<1>, async |[root, _, shared], jobs| {
        jobs.hold(&shared, [1]).await;
        assert!(root.release_timeout(SECOND).await.is_err());
        let drains = [&root, &shared].map(|pool| suspended(pool.release_timeout(MINUTE)));
        jobs.finish(0..2).await;
        for drain in drains {
            assert!(drain.is_woken());
            drain.await.unwrap();
        }
        assert_counts!(root, accepted: 2, completed: 2);
    });
}

#[test]
fn with_abort_all() {
    for through_root in [true, false] {
        each_shape(queue::<1>, async |[root, _, shared], jobs| {
            jobs.hold(&shared, [1]).await;
            waiter(&shared, jobs.quick(2)).await;
            if through_root { &root } else { &shared }.abort_all();
            settle().await;
            assert_eq!(jobs.fates(), [Interrupted, Discarded, Finished]);
            assert_counts!(root, accepted: 3, completed: 1, cancelled: 2);
        });
    }
}

#[test]
fn with_an_aborted_queued_job() {
    each_shape(queue::<2>, async |[root, _, shared], jobs| {
        let aborted = shared.try_spawn(jobs.quick(1)).unwrap();
        shared.try_submit(jobs.quick(2)).unwrap();
        aborted.abort();
        assert!(aborted.await.unwrap_err().is_cancelled());
        jobs.finish([0]).await;
        assert_counts!(root, accepted: 3, completed: 2, cancelled: 1);
    });
}

#[test]
fn with_cancelled_waiters() {
    each_shape(identity, async |[root, _, shared], jobs| {
        let chosen = suspended(shared.submit(jobs.quick(1)));
        let leaver = waiter(&shared, jobs.quick(2)).await;
        let stayer = waiter(&shared, jobs.quick(3)).await;
        leaver.cancel().await;
        assert_eq!((shared.waiting(), root.waiting()), (2, 2));

        jobs.finish([0]).await;
        drop(chosen);
        assert_eq!(stayer.answer().await, Ok(()));
        assert_eq!(jobs.fates(), [Finished, Discarded, Discarded, Finished]);
        assert_counts!(root, accepted: 2, completed: 2);
    });
}

#[test]
fn with_pause() {
    for through_root in [true, false] {
        each_shape(queue::<1>, async |[root, _, shared], jobs| {
            let level = if through_root { &root } else { &shared };
            jobs.hold(&shared, [1]).await;
            level.pause();
            waiter(&shared, jobs.quick(2)).await;
            jobs.finish(0..2).await;
            assert_counts!(root, queued: 1, waiting: 1, accepted: 2, completed: 1);

            level.resume();
            settle().await;
            assert_eq!(jobs.started(), [0, 1, 2]);
        });
    }
}

#[test]
fn with_a_panic() {
    each_shape(queue::<1>, async |[root, _, shared], jobs| {
        shared.try_submit(boom()).unwrap();
        jobs.finish([0]).await;
        assert_counts!(shared, accepted: 2, completed: 1, panicked: 1);
        assert_counts!(root, accepted: 2, completed: 1, panicked: 1);
    });
}
