//! The lock-free gate against itself and against the ledger.

use std::rc::Rc;

use loom::cell::UnsafeCell;

use super::harness::{Model, block_on};
use crate::{Pool, Priority};

/// Data with no lock but the pool's one slot. loom fails any two uses that are not ordered.
#[derive(Clone, Default)]
struct Guarded(Rc<UnsafeCell<()>>);

impl Guarded {
    /// Returns whether there was a slot.
    fn try_use(&self, pool: &Pool) -> bool {
        pool.try_reserve().map(|_permit| self.touch()).is_ok()
    }

    fn touch(&self) {
        self.0.with_mut(|_| {});
    }
}

fn one_slot() -> Model {
    Model::of(Pool::builder(1)).runtime_threads(0)
}

#[test]
fn a_slot_orders_its_holders() {
    one_slot().check(|world| {
        let data = Guarded::default();
        let theirs = data.clone();
        let (there, here) = world.race(
            move |world| [theirs.try_use(&world.pool), theirs.try_use(&world.pool)],
            || [data.try_use(&world.pool), data.try_use(&world.pool)],
        );
        let granted = [there, here].as_flattened().iter().filter(|got| **got).count() as u64;
        let stats = world.pool.stats();
        assert!(there[0] || here[0], "both were refused by an empty pool");
        assert_eq!((stats.completed, stats.rejected), (granted, 4 - granted));
    });
}

#[test]
fn the_gate_and_the_ledger_never_both_grant_the_last_slot() {
    one_slot().check(|world| {
        let data = Guarded::default();
        let theirs = data.clone();
        let through_ledger = world.pool.with_priority(Priority::High);
        let (there, here) = world.race(
            move |world| theirs.try_use(&world.pool),
            // The second claim opens the gate again, with a new allowance.
            || [data.try_use(&through_ledger), data.try_use(&world.pool)],
        );
        assert!(there || here[0], "both were refused by an empty pool");
    });
}

#[test]
fn a_taker_cannot_use_an_allowance_that_has_been_withdrawn() {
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
