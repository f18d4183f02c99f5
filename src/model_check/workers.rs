//! The hand-off of jobs against workers that go idle, expire or lose their runtime.

use std::time::Duration;

use super::harness::{Model, Suspended, block_on};
use crate::shim;
use crate::{Pool, SubmitError};

const EXPIRY: Duration = Duration::from_secs(1);

#[test]
fn a_job_submitted_as_the_worker_goes_idle_runs() {
    Model::of(Pool::builder(1)).check(|world| {
        world.explore(|| {
            for _ in 0..2 {
                block_on(world.pool.submit(world.jobs.quick())).unwrap();
            }
        });
        assert_eq!(world.jobs.ran(), 2);
        assert_eq!(world.pool.stats().idle_workers, 1);
    });
}

#[test]
fn two_submitters_share_one_slot() {
    Model::of(Pool::builder(1)).runtime_threads(2).preemptions(2).check(|world| {
        world.warm_up();
        let submitted = world.race(
            |world| block_on(world.pool.submit(world.jobs.quick())),
            || block_on(world.pool.submit(world.jobs.quick())),
        );
        assert_eq!(submitted, (Ok(()), Ok(())));
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (2, 1));
    });
}

#[test]
fn a_job_submitted_at_the_reapers_tick_runs() {
    Model::of(Pool::builder(1).expiry(EXPIRY)).runtime_threads(2).check(|world| {
        world.warm_up();
        world.explore(|| {
            shim::advance_clock(EXPIRY);
            world.pool.try_submit(world.jobs.quick()).unwrap();
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_worker_that_goes_idle_as_the_reaper_ends_still_expires() {
    Model::of(Pool::builder(2).expiry(EXPIRY)).runtime_threads(2).preemptions(2).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        world.warm_up();
        world.explore(|| {
            shim::advance_clock(EXPIRY);
            drop(hold);
        });
        assert_eq!(world.tasks_after_expiry(), 0);
    });
}

#[test]
fn every_task_ends_when_the_last_handle_goes_as_a_job_does() {
    Model::of(Pool::builder(1)).check(|world| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let (hold, job) = world.jobs.held();
        pool.try_submit(job).unwrap();
        pool.try_submit(world.jobs.quick()).unwrap();
        world.race(move |_| drop(hold), || drop(pool));
        assert_eq!((world.jobs.ran(), world.runtime.quiesce()), (2, 0));
    });
}

#[test]
fn a_job_submitted_as_its_runtime_shuts_down_is_refused_or_resolves() {
    Model::of(Pool::builder(1)).check(|world| {
        world.warm_up();
        let (spawned, ()) = world
            .race(|world| world.pool.try_spawn(world.jobs.quick()), || world.runtime.shut_down());
        match spawned {
            Ok(handle) => assert_eq!(block_on(handle).is_ok(), world.jobs.ran() == 1),
            Err(reason) => assert_eq!((reason, world.jobs.ran()), (SubmitError::NoRuntime, 0)),
        }
    });
}

#[test]
fn a_runtime_that_shuts_down_gives_its_slots_to_the_waiters() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let queued = world.pool.try_spawn(world.jobs.quick()).unwrap();
        let waiter = Suspended::new(world.pool.reserve());
        world.race(move |_| drop(hold), || world.runtime.shut_down());
        assert!(queued.is_finished());
        drop(waiter.output().unwrap());
    });
}

#[test]
fn a_job_queued_as_its_runtime_shuts_down_resolves_without_a_slot() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        world.warm_up();
        let _permit = world.permit();
        let (spawned, ()) = world
            .race(|world| world.pool.try_spawn(world.jobs.quick()), || world.runtime.shut_down());
        assert_ne!(spawned.map(|handle| handle.is_finished()), Ok(false));
    });
}
