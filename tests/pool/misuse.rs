//! The documented panics, which must point at the caller's line.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use formic::Pool;

use crate::support::*;

/// Asserts that `misuse` panics in this file, and returns the message.
#[track_caller]
fn panic_message<T>(misuse: impl FnOnce() -> T) -> String {
    thread_local!(static LAST_PANIC: RefCell<(String, String)> = RefCell::default());
    static RECORD_PANICS: Once = Once::new();
    RECORD_PANICS.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            LAST_PANIC.set((info.location().unwrap().file().to_owned(), info.to_string()));
            print(info);
        }));
    });
    assert!(panic::catch_unwind(AssertUnwindSafe(misuse)).is_err());
    let (file, message) = LAST_PANIC.take();
    assert_eq!(file, file!());
    message
}

#[test]
fn a_capacity_of_zero_points_to_unbounded() {
    guarded(|| assert!(panic_message(|| Pool::new(0)).contains("unbounded")));
}

#[test]
fn a_limit_or_weight_of_zero() {
    guarded(|| {
        let pool = Pool::new(1);
        panic_message(|| pool.subpool(0));
        panic_message(|| pool.keyed::<u8>(0));
        assert!(panic_message(|| pool.with_weight(0)).contains("weight"));
    });
}

#[test]
fn blocking_submit_in_async_context_even_with_a_slot_free() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        panic_message(|| pool.blocking_submit(jobs.quick(0)));
        assert_eq!(jobs.fate(0), Fate::Discarded);
        assert_counts!(pool);
    });
}

#[test]
fn into_panic_on_an_error_that_is_not_a_panic() {
    paused(async {
        let handle = Pool::new(1).try_spawn(async {}).unwrap();
        handle.abort();
        let cancelled = handle.await.unwrap_err();
        panic_message(|| cancelled.into_panic());
    });
}

#[test]
fn a_look_ahead_of_zero() {
    guarded(|| {
        let (pool, items) = (Pool::new(1), futures::stream::empty::<()>);
        assert!(
            panic_message(|| pool.map(items(), async |()| {}).lookahead(0)).contains("look-ahead")
        );
        panic_message(|| pool.map_blocking(items(), drop).lookahead(0));
    });
}

#[test]
fn a_limit_of_zero_for_one_key_spares_the_others() {
    guarded(|| {
        let keyed = Pool::new(1).keyed_with(|limit: &usize| *limit);
        assert!(panic_message(|| keyed.get(0)).contains("at least 1"));
        assert!(keyed.is_empty());
        assert_eq!(keyed.get(3).capacity(), 3);
    });
}

#[test]
fn nesting_more_than_256_deep() {
    paused(async {
        let root = Pool::new(1);
        let nest = |pool: Pool, depth| {
            if depth % 2 == 0 { pool.subpool(1) } else { pool.keyed(1).get(()) }
        };
        let deepest = (0..256).fold(root.clone(), nest);
        assert!(panic_message(|| deepest.subpool(1)).contains("256"));
        assert!(panic_message(|| deepest.keyed::<()>(1)).contains("256"));
        deepest.spawn(async {}).await.unwrap().await.unwrap();
        assert_counts!(root, accepted: 1, completed: 1);
    });
}
