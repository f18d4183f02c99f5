//! `release`, `reboot`, `pause` and drains against submitters, waiters and workers.

use std::time::Duration;

use super::harness::{Model, Suspended, World, block_on};
use crate::shim;
use crate::{Pool, SubmitError};

/// Drains the pool, and returns the number of jobs that had run by then.
fn drain(world: &World) -> usize {
    block_on(world.pool.release_timeout(Duration::MAX)).unwrap();
    world.jobs.ran()
}

fn release_and_reboot(world: &World) {
    world.pool.release();
    world.pool.reboot();
}

#[test]
fn a_job_that_races_release_is_refused_or_done_before_the_drain_returns() {
    Model::of(Pool::builder(1)).check(|world| {
        let (submitted, drained) =
            world.race(|world| world.pool.try_submit(world.jobs.quick()), || drain(world));
        assert!(matches!((submitted, drained), (Ok(()), 1) | (Err(SubmitError::Closed), 0)));
        assert_eq!((world.jobs.ran(), world.runtime.quiesce()), (drained, 0));
    });
}

#[test]
fn a_worker_that_goes_idle_during_a_drain_ends() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        world.pool.try_submit(world.jobs.quick()).unwrap();
        let ((), drained) = world.race(move |_| drop(hold), || drain(world));
        assert_eq!((drained, world.runtime.quiesce()), (2, 0));
    });
}

#[test]
fn a_caller_that_begins_to_wait_during_release_gets_closed() {
    Model::of(Pool::builder(1)).check(|world| {
        let _permit = world.permit();
        let (submitted, ()) = world
            .race(|world| block_on(world.pool.submit(world.jobs.quick())), || world.pool.release());
        assert_eq!((submitted, world.runtime.quiesce()), (Err(SubmitError::Closed), 0));
    });
}

#[test]
fn old_waiters_get_closed_despite_a_reboot_and_a_freed_slot() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let permit = world.permit();
        let waiters = [(); 2].map(|()| Suspended::new(world.pool.reserve()));
        world.race(release_and_reboot, || drop(permit));
        assert_eq!(waiters.map(|waiter| waiter.output().err()), [Some(SubmitError::Closed); 2]);
    });
}

#[test]
fn a_job_that_races_release_and_reboot_runs_or_gets_closed() {
    Model::of(Pool::builder(1)).check(|world| {
        let ((), submitted) =
            world.race(release_and_reboot, || world.pool.try_submit(world.jobs.quick()));
        let outcome = (submitted, world.jobs.ran());
        assert!(matches!(outcome, (Ok(()), 1) | (Err(SubmitError::Closed), 0)), "{outcome:?}");
    });
}

#[test]
fn a_drain_outlasts_a_reboot_and_leaves_the_pool_open() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let drain = Suspended::new(world.pool.release_timeout(Duration::MAX));
        world.race(move |_| drop(hold), || world.pool.reboot());
        drain.output().unwrap();
        assert_eq!((world.jobs.ran(), world.pool.is_closed()), (1, false));
    });
}

#[test]
fn workers_still_expire_after_a_reboot_that_races_release() {
    Model::of(Pool::builder(1).expiry(Duration::from_secs(1))).check(|world| {
        world.warm_up();
        world.race(
            |world| world.pool.release(),
            || {
                shim::advance_clock(Duration::from_secs(1));
                world.pool.reboot();
            },
        );
        assert_eq!(world.tasks_after_expiry(), 0);
    });
}

#[test]
fn wait_vacant_after_pause_returns_once_the_last_job_that_had_a_slot_is_gone() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        world.pool.try_submit(world.jobs.quick()).unwrap();
        let ((), (ran, alive)) = world.race(
            move |_| drop(hold),
            || {
                world.pool.pause();
                block_on(world.pool.wait_vacant());
                (world.jobs.ran(), world.jobs.alive())
            },
        );
        assert_eq!(world.jobs.ran(), ran, "a job ran afterwards");
        assert_eq!((alive, world.pool.stats().queued), (2 - ran, 2 - ran));
        world.pool.resume();
    });
}

#[test]
fn wait_vacant_returns_when_a_waiter_that_was_given_the_slot_is_dropped() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let permit = world.permit();
        let waiter = Suspended::new(world.pool.reserve());
        let vacant = Suspended::new(world.pool.wait_vacant());
        world.race(move |_| drop(permit), || drop(waiter));
        vacant.output();
    });
}
