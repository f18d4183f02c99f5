//! The lock-free fast path against itself and against the limiter, which opens and closes it.

use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;

use super::harness::{Model, World, block_on};
use crate::{Pool, SubmitError};

/// Data with no lock but the pool's one slot. loom fails any two uses that are not ordered.
/// It does not see the mutex, which only makes this `Sync`.
#[derive(Clone, Default)]
struct Guarded(Arc<Mutex<UnsafeCell<()>>>);

impl Guarded {
    /// Returns whether there was a slot.
    fn try_use(&self, pool: &Pool) -> bool {
        pool.try_reserve().map(|_permit| self.touch()).is_ok()
    }

    fn touch(&self) {
        self.0.lock().unwrap().with_mut(|_| {});
    }
}

/// The fast path opens once a caller could have used it.
fn open_fast_path(world: &World) {
    drop(world.permit());
}

fn one_slot() -> Model {
    Model::of(Pool::builder(1)).runtime_threads(0)
}

#[test]
fn a_slot_orders_its_holders() {
    one_slot().check(|world| {
        open_fast_path(world);
        let data = Guarded::default();
        let theirs = data.clone();
        let (there, here) = world.race(
            move |world| [theirs.try_use(&world.pool), theirs.try_use(&world.pool)],
            || [data.try_use(&world.pool), data.try_use(&world.pool)],
        );
        let granted = [there, here].as_flattened().iter().filter(|got| **got).count() as u64;
        let stats = world.pool.stats();
        assert!(there[0] || here[0], "both were refused by an empty pool");
        assert_eq!((stats.completed, stats.rejected), (1 + granted, 4 - granted));
    });
}

#[test]
fn the_fast_path_and_the_limiter_never_both_grant_the_last_slot() {
    one_slot().check(|world| {
        open_fast_path(world);
        let data = Guarded::default();
        let theirs = data.clone();
        let through_limiter = world.pool.subpool(1);
        let (there, here) = world.race(
            move |world| theirs.try_use(&world.pool),
            // The limiter closes the fast path, and opens it again with what is left.
            || [data.try_use(&through_limiter), data.try_use(&world.pool)],
        );
        assert!(there || here[0], "both were refused by an empty pool");
    });
}

#[test]
fn the_fast_path_grants_no_slot_that_tune_has_taken_away() {
    Model::of(Pool::builder(2)).runtime_threads(0).check(|world| {
        let _first = world.permit();
        let (second, running) = world.race(
            |world| world.pool.try_reserve(),
            || {
                world.pool.tune(1).unwrap();
                world.pool.running()
            },
        );
        assert_eq!(running, 1 + usize::from(second.is_ok()), "a slot was granted after `tune`");
    });
}

#[test]
fn a_slot_freed_as_a_waiter_arrives_reaches_it() {
    one_slot().check(|world| {
        let data = Guarded::default();
        let theirs = data.clone();
        let (there, here) = world.race(
            move |world| block_on(world.pool.run(async { theirs.touch() })),
            || block_on(world.pool.run(async { data.touch() })),
        );
        assert_eq!((there, here), (Ok(()), Ok(())));
    });
}

#[test]
fn a_slot_freed_as_wait_idle_begins_ends_it() {
    one_slot().check(|world| {
        let permit = world.permit();
        let ((), running) = world.race(
            move |_| drop(permit),
            || {
                block_on(world.pool.wait_idle());
                world.pool.running()
            },
        );
        assert_eq!(running, 0);
    });
}

#[test]
fn the_fast_path_grants_no_slot_after_pause() {
    one_slot().check(|world| {
        open_fast_path(world);
        let (permit, running) = world.race(
            |world| world.pool.try_reserve(),
            || {
                world.pool.pause();
                world.pool.running()
            },
        );
        assert_eq!(running, usize::from(permit.is_ok()));
        world.pool.resume();
    });
}

#[test]
fn a_full_pool_that_has_been_released_answers_closed() {
    one_slot().check(|world| {
        let _permit = world.permit();
        let (racing, later) = world.race(
            |world| world.pool.try_reserve().err(),
            || {
                world.pool.release();
                world.pool.try_reserve().err()
            },
        );
        assert!(matches!(racing, Some(SubmitError::Overload | SubmitError::Closed)));
        assert_eq!((later, world.pool.stats().rejected), (Some(SubmitError::Closed), 2));
    });
}

#[test]
fn a_slot_freed_as_a_job_is_queued_starts_it() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        world.warm_up();
        let permit = world.permit();
        world.race(move |_| drop(permit), || world.pool.try_submit(world.jobs.quick()).unwrap());
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_slot_from_the_fast_path_can_become_a_job_as_another_is_taken() {
    Model::of(Pool::builder(2)).preemptions(2).check(|world| {
        world.warm_up();
        open_fast_path(world);
        let permit = world.permit();
        let (second, ()) =
            world.race(|world| world.permit(), || permit.submit(world.jobs.quick()).unwrap());
        assert_eq!((world.jobs.ran(), world.pool.running()), (1, 1));
        drop(second);
    });
}
