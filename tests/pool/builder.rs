//! Making a pool, and the options that are refused.

use std::time::Duration;

use formic::{Pool, SubmitError};

use crate::support::*;

#[test]
fn a_new_pool_is_open_and_empty_and_needs_no_runtime() {
    guarded(|| {
        let built = Pool::builder(5).min_workers(2).prealloc(true).build();
        for (pool, capacity) in
            [(Pool::new(3), 3), (Pool::unbounded(), usize::MAX), (built.unwrap(), 5)]
        {
            assert_eq!((pool.capacity(), pool.free()), (capacity, capacity));
            assert_eq!((pool.stats().workers, pool.stats().idle_workers), (0, 0));
            assert!(!pool.is_closed());
            assert_counts!(pool);
        }
    });
}

#[test]
fn making_a_pool_spawns_nothing() {
    paused(async {
        let _pool = Pool::builder(4).min_workers(4).prealloc(true).build();
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn a_bad_option_is_named_with_its_value() {
    guarded(|| {
        let (unbounded, too_many) = (usize::MAX, usize::MAX / 2);
        for (builder, option, value) in [
            (Pool::builder(0), "capacity", 0),
            (Pool::builder(1).expiry(Duration::ZERO), "expiry", 0),
            (Pool::builder(1).warn_if_held(Duration::ZERO), "warn_if_held", 0),
            (Pool::builder(unbounded).prealloc(true), "prealloc", unbounded),
            (Pool::builder(too_many).prealloc(true), "prealloc", too_many),
        ] {
            let message = builder.build().unwrap_err().to_string();
            assert!(message.contains(option), "{message}");
            assert!(message.contains(&value.to_string()), "{message}");
        }
    });
}

#[test]
fn debug_shows_the_name_and_a_pause() {
    guarded(|| {
        let pool = Pool::builder(1).name("uploads").build().unwrap();
        assert!(format!("{pool:?}").contains("uploads"), "{pool:?}");
        pool.pause();
        assert!(format!("{pool:?}").contains("paused: true"), "{pool:?}");
    });
}

#[test]
fn clones_share_one_limit() {
    guarded(|| {
        let pool = Pool::new(1);
        let clone = pool.clone();
        let _slot = pool.try_reserve().unwrap();
        assert_eq!(clone.try_reserve().err(), Some(SubmitError::Overload));
        assert_counts!(clone, running: 1, accepted: 1, rejected: 1);
    });
}

#[test]
fn extreme_options_neither_panic_nor_spin() {
    let nanosecond = Duration::from_nanos(1);
    let builders = [
        Pool::builder(usize::MAX),
        Pool::builder(usize::MAX - 1),
        Pool::builder(usize::MAX).queue(usize::MAX),
        Pool::builder(1).queue(usize::MAX),
        Pool::builder(1).queue(usize::MAX).prealloc(true),
        Pool::builder(1).max_waiting(usize::MAX),
        Pool::builder(1).expiry(nanosecond),
        Pool::builder(1).expiry(Duration::MAX),
        Pool::builder(1).warn_if_held(nanosecond),
        Pool::builder(1).warn_if_held(Duration::MAX),
        Pool::builder(1).max_wait(Duration::MAX),
        Pool::builder(1).max_wait(Duration::MAX - nanosecond),
    ];
    for builder in builders {
        paused(async {
            let pool = builder.build().unwrap();
            for _ in 0..3 {
                pool.submit(tokio::time::sleep(SECOND)).await.unwrap();
            }
            tokio::time::sleep(MINUTE).await;
            assert_eq!(pool.release_timeout(Duration::MAX).await.ok(), Some(()));
            assert_counts!(pool, accepted: 3, completed: 3);
        });
    }
}
