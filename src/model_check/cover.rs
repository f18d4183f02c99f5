//! Jobs in the run queue against workers whose own jobs block their thread or suspend.
//!
//! A job goes to the run queue once as many workers are notified as the runtime has threads. Those
//! workers cover it: each takes the next job when its own ends, and notifies others if it suspends.

use super::harness::{Barrier, Model, World};
use crate::Pool;

fn two_threads(capacity: usize) -> Model {
    Model::of(Pool::builder(capacity)).runtime_threads(2).preemptions(2)
}

fn submit(world: &World, job: impl Future<Output = ()> + Send + 'static) {
    world.pool.try_submit(job).unwrap();
}

fn queue_behind_jobs_that_suspend(model: Model) {
    model.check(|world| {
        let _holds = world.explore(|| {
            let holds = [(); 3].map(|()| {
                let (hold, job) = world.jobs.held();
                submit(world, job);
                hold
            });
            submit(world, world.jobs.quick());
            holds
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn jobs_that_suspend_do_not_hold_up_the_run_queue() {
    queue_behind_jobs_that_suspend(two_threads(4));
}

#[test]
fn on_one_thread_jobs_that_suspend_do_not_hold_up_the_run_queue() {
    queue_behind_jobs_that_suspend(Model::of(Pool::builder(4)).current_thread());
}

#[test]
fn a_job_that_blocks_its_thread_does_not_hold_up_the_next() {
    two_threads(2).check(|world| {
        let barrier = Barrier::new(2);
        world.explore(|| (0..2).for_each(|_| submit(world, world.jobs.blocking(&barrier))));
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn the_run_queue_is_reached_past_a_job_that_blocks_and_one_that_suspends() {
    two_threads(3).check(|world| {
        world.warm_up_for_batches(3);
        let (barrier, (_hold, suspends)) = (Barrier::new(2), world.jobs.held());
        world.explore(|| {
            submit(world, world.jobs.blocking(&barrier));
            submit(world, suspends);
            submit(world, world.jobs.blocking(&barrier));
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_worker_that_has_ended_a_job_still_covers_when_its_next_one_suspends() {
    two_threads(4).check(|world| {
        world.warm_up_for_batches(2);
        let (barrier, (_hold, suspends)) = (Barrier::new(2), world.jobs.held());
        world.explore(|| {
            submit(world, world.jobs.blocking(&barrier));
            submit(world, world.jobs.quick());
            submit(world, suspends);
            submit(world, world.jobs.blocking(&barrier));
        });
        assert_eq!(world.jobs.ran(), 3);
    });
}

#[test]
fn a_worker_that_yields_between_jobs_still_covers() {
    Model::of(Pool::builder(3)).check(|world| {
        // Jobs are not yet known to be quick, so the worker yields after the first.
        let (_hold, suspends) = world.jobs.held();
        world.explore(|| {
            submit(world, world.jobs.quick());
            submit(world, suspends);
            submit(world, world.jobs.quick());
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_job_is_not_left_to_a_worker_in_the_lifo_slot_of_a_blocked_thread() {
    two_threads(2).check(|world| {
        world.warm_up_for_batches(2);
        let (pool, barrier) = (world.pool.clone(), Barrier::new(2));
        let (hidden, theirs) = (world.jobs.quick(), barrier.clone());
        world.explore(|| {
            world.runtime.spawn(async move {
                pool.try_submit(hidden).unwrap();
                theirs.wait();
            });
            submit(world, world.jobs.blocking(&barrier));
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_job_that_submits_two_and_blocks_holds_up_no_job_from_another_thread() {
    two_threads(4).check(|world| {
        world.warm_up_for_batches(2);
        let (pool, has_submitted, has_started) =
            (world.pool.clone(), Barrier::new(2), Barrier::new(2));
        let [(_first, first), (_second, second)] = [(); 2].map(|()| world.jobs.held());
        let barriers = [has_submitted.clone(), has_started.clone()];
        let parent = async move {
            pool.try_submit(first).unwrap();
            pool.try_submit(second).unwrap();
            barriers.iter().for_each(Barrier::wait);
        };
        world.explore(|| {
            submit(world, parent);
            has_submitted.wait();
            submit(world, world.jobs.blocking(&has_started));
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn the_run_queue_is_cancelled_by_a_runtime_that_shuts_down() {
    Model::of(Pool::builder(3)).check(|world| {
        let (_hold, suspends) = world.jobs.held();
        let handles = world.explore(|| {
            submit(world, suspends);
            let handles = [(); 2].map(|()| world.pool.try_spawn(world.jobs.quick()).unwrap());
            world.runtime.shut_down();
            handles
        });
        assert!(handles.iter().all(|handle| handle.is_finished()));
    });
}
