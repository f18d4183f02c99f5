//! Workers that go straight from job to job, or linger, against the work they leave to others.

use std::time::Duration;

use super::harness::{Meeting, Model, Suspended, World, block_on};
use crate::Pool;

/// Workers only go from one job straight to the next after a long run of quick ones.
fn earn_trust(world: &World) {
    (0..32).for_each(|_| world.warm_up());
}

#[test]
fn a_standby_does_the_errands_of_a_worker_that_goes_straight_on() {
    Model::of(Pool::builder(2)).runtime_threads(2).preemptions(2).check(|world| {
        earn_trust(world);
        let (meeting, [first, second]) = (Meeting::of(2), [world.permit(), world.permit()]);
        let waiter = Suspended::new(world.pool.reserve());
        world.explore(|| {
            let handle = first.spawn(world.jobs.quick()).unwrap();
            second.submit(world.jobs.blocking(&meeting)).unwrap();
            block_on(handle).unwrap();
            meeting.attend();
        });
        drop(waiter.output().unwrap());
    });
}

#[test]
fn errands_are_not_left_to_a_worker_in_the_lifo_slot() {
    Model::of(Pool::builder(2)).runtime_threads(2).preemptions(2).check(|world| {
        earn_trust(world);
        let (meeting, permit) = (Meeting::of(2), world.permit());
        let next = world.jobs.blocking(&meeting);
        world.explore(|| {
            let handle = world.pool.try_spawn(async { permit.submit(next) }).unwrap();
            assert_eq!(block_on(handle).unwrap(), Ok(()));
            meeting.attend();
        });
    });
}

#[test]
fn a_worker_that_lingers_for_a_woken_submitter_runs_its_job_or_goes_idle() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        world
            .race(move |_| drop(hold), || block_on(world.pool.submit(world.jobs.quick())).unwrap());
        assert_eq!((world.jobs.ran(), world.pool.stats().idle_workers), (2, 1));
    });
}

#[test]
fn on_one_thread_a_job_that_suspends_leaves_the_errands_to_another_worker() {
    Model::of(Pool::builder(2)).check(|world| {
        earn_trust(world);
        let [first, second] = [world.permit(), world.permit()];
        let waiter = Suspended::new(world.pool.reserve());
        let (_hold, job) = world.jobs.held();
        world.explore(|| {
            let handle = first.spawn(world.jobs.quick()).unwrap();
            second.submit(job).unwrap();
            block_on(handle).unwrap();
        });
        drop(waiter.output().unwrap());
    });
}

#[test]
fn the_only_worker_does_its_errands_though_its_next_job_suspends() {
    Model::of(Pool::builder(1)).check(|world| {
        earn_trust(world);
        let (hold, job) = world.jobs.held();
        let first = Suspended::new(world.pool.try_spawn(job).unwrap());
        let (_hold, next) = world.jobs.held();
        world.explore(|| {
            drop(hold);
            _ = world.pool.try_submit(next);
        });
        first.output().unwrap();
    });
}

#[test]
fn a_worker_that_a_job_has_called_is_not_shut_in_behind_the_next_job() {
    Model::of(Pool::builder(2)).runtime_threads(2).preemptions(2).check(|world| {
        earn_trust(world);
        let (started, both, permit) = (Meeting::of(2), Meeting::of(2), world.permit());
        let meetings = [started.clone(), both.clone()];
        let child = world.jobs.after(async move { meetings.iter().for_each(Meeting::attend) });
        world.explore(|| {
            world.pool.try_submit(async { permit.submit(child).unwrap() }).unwrap();
            started.attend();
            block_on(world.pool.submit(world.jobs.blocking(&both))).unwrap();
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn shutdown_leaves_no_slot_to_be_freed_by_a_later_errand() {
    Model::of(Pool::builder(2)).preemptions(2).check(|world| {
        earn_trust(world);
        let (subpool, meeting) = (world.pool.subpool(1), Meeting::of(2));
        let running = world.explore(|| {
            subpool.try_submit(world.jobs.quick()).unwrap();
            world.pool.try_submit(world.jobs.blocking(&meeting)).unwrap();
            _ = block_on(subpool.shutdown(Duration::ZERO));
            let running = subpool.running();
            meeting.attend();
            running
        });
        assert_eq!(running, 0);
    });
}
