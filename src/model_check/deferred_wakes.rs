//! Wakes that a worker holds back as it goes on to its next job, against what that job does.
//!
//! A worker defers wakes only among quick jobs, and while other workers are sure to come.

use tokio::sync::oneshot::Sender;

use super::harness::{Barrier, Model, Suspended, World, block_on};
use crate::{JobHandle, Permit, Pool};

fn model(threads: usize) -> Model {
    Model::of(Pool::builder(3).queue(1)).runtime_threads(threads).preemptions(2)
}

/// A full pool, in which the slot of the first job is due to a queued one.
struct Full {
    first: JobHandle<()>,
    end_first: Sender<()>,
    permits: [Permit; 2],
}

impl Full {
    fn new(world: &World, queued: impl Future<Output = ()> + Send + 'static) -> Self {
        world.warm_up_for_batches(3);
        let (end_first, job) = world.jobs.held();
        let first = world.pool.try_spawn(job).unwrap();
        let permits = [world.permit(), world.permit()];
        world.pool.try_submit(queued).unwrap();
        Self { first, end_first, permits }
    }

    /// Ends the first job while two workers are notified, for jobs that suspend until the senders
    /// are dropped.
    fn end_first(self, world: &World) -> (JobHandle<()>, [Sender<()>; 2]) {
        drop(self.end_first);
        let holds = self.permits.map(|permit| {
            let (hold, job) = world.jobs.held();
            permit.submit(job).unwrap();
            hold
        });
        (self.first, holds)
    }
}

#[test]
fn a_handle_resolves_though_the_workers_next_job_blocks() {
    model(2).check(|world| {
        let barrier = Barrier::new(2);
        let full = Full::new(world, world.jobs.blocking(&barrier));
        let _holds = world.explore(|| {
            let (first, holds) = full.end_first(world);
            block_on(first).unwrap();
            barrier.wait();
            holds
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_handle_resolves_though_every_later_job_suspends() {
    model(1).preemptions(3).check(|world| {
        let (_hold, queued) = world.jobs.held();
        let full = Full::new(world, queued);
        let _holds = world.explore(|| {
            let (first, holds) = full.end_first(world);
            block_on(first).unwrap();
            holds
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_waiter_hears_of_queue_space_though_the_workers_next_job_blocks() {
    model(2).check(|world| {
        let barrier = Barrier::new(2);
        let full = Full::new(world, world.jobs.blocking(&barrier));
        let mut waiter = Box::pin(world.pool.submit(world.jobs.quick()));
        drop(Suspended::new(&mut waiter));
        let _holds = world.explore(|| {
            let holds = full.end_first(world);
            block_on(waiter).unwrap();
            barrier.wait();
            holds
        });
        assert_eq!(world.jobs.ran(), 3);
    });
}

#[test]
fn a_worker_that_goes_idle_sends_the_wakes_that_are_left() {
    model(1).preemptions(3).check(|world| {
        let Full { first, end_first, permits } = Full::new(world, world.jobs.quick());
        let first = Suspended::new(first);
        world.explore(|| {
            drop(end_first);
            permits.into_iter().for_each(|permit| permit.submit(world.jobs.quick()).unwrap());
        });
        first.output().unwrap();
    });
}

#[test]
fn a_runtime_that_shuts_down_sends_the_wakes_that_are_left() {
    model(1).preemptions(3).check(|world| {
        let (_hold, queued) = world.jobs.held();
        let Full { first, end_first, permits: [permit, _kept] } = Full::new(world, queued);
        let first = Suspended::new(first);
        world.explore(|| {
            drop(end_first);
            permit.submit(async {}).unwrap();
            world.runtime.shut_down();
        });
        assert_eq!(first.output().is_ok(), world.jobs.ran() == 1);
    });
}
