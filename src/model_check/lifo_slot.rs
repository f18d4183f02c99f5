//! Tasks that are woken into a thread's LIFO slot, against jobs that then block that thread.

use std::future::poll_fn;
use std::sync::mpsc;
use std::task::{Poll, Waker};

use super::harness::{Barrier, Jobs, Model, World};
use crate::Pool;

fn two_threads(capacity: usize) -> Model {
    Model::of(Pool::builder(capacity).queue(1)).runtime_threads(2).preemptions(2)
}

/// Spawns a task that comes to `barrier` once `work` is done, and lets it begin to wait.
fn come_after(world: &World, work: impl Future + Send + 'static, barrier: &Barrier) {
    let barrier = barrier.clone();
    world.runtime.spawn(async move {
        work.await;
        barrier.wait();
    });
    world.runtime.quiesce();
}

/// Has a task call `wake` and keep its thread, until a job that is submitted afterwards has started.
/// `racing` is dropped meanwhile.
fn wake_and_block<T>(world: &World, wake: impl FnOnce() + Send + 'static, racing: T) {
    let (has_woken, has_started) = (Barrier::new(2), Barrier::new(2));
    let barriers = [has_woken.clone(), has_started.clone()];
    world.runtime.spawn(async move {
        wake();
        barriers.iter().for_each(Barrier::wait);
    });
    drop(racing);
    has_woken.wait();
    world.pool.try_submit(world.jobs.blocking(&has_started)).unwrap();
}

/// A job that ends in its first poll, and leaves its waker behind.
fn leaves_its_waker(sender: mpsc::Sender<Waker>) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        sender.send(cx.waker().clone()).unwrap();
        Poll::Ready(())
    })
}

#[test]
fn a_worker_yields_after_it_wakes_the_task_that_awaits_a_result() {
    two_threads(1).check(|world| {
        world.warm_up_for_batches(1);
        let (barrier, (hold, job)) = (Barrier::new(2), world.jobs.held());
        come_after(world, world.pool.try_spawn(job).unwrap(), &barrier);
        world.pool.try_submit(world.jobs.blocking(&barrier)).unwrap();
        world.explore(|| drop(hold));
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_worker_yields_after_its_job_drops_a_permit_that_a_task_waits_for() {
    two_threads(1).check(|world| {
        world.warm_up_for_batches(1);
        let (barrier, (hold, job)) = (Barrier::new(2), world.jobs.held());
        // Another pool, so that the worker's own has nothing to tell it.
        let other = Pool::new(1);
        let permit = other.try_reserve().unwrap();
        come_after(world, async move { drop(other.reserve().await.unwrap()) }, &barrier);
        let first = async move {
            job.await;
            drop(permit);
        };
        world.pool.try_submit(first).unwrap();
        world.pool.try_submit(world.jobs.blocking(&barrier)).unwrap();
        world.explore(|| drop(hold));
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_worker_yields_after_its_job_submits_another() {
    two_threads(2).check(|world| {
        world.warm_up_for_batches(2);
        let (barrier, permit, (hold, job)) = (Barrier::new(2), world.permit(), world.jobs.held());
        let child = world.jobs.blocking(&barrier);
        let parent = async move {
            job.await;
            permit.submit(child).unwrap();
        };
        world.pool.try_submit(parent).unwrap();
        world.pool.try_submit(world.jobs.blocking(&barrier)).unwrap();
        world.explore(|| drop(hold));
        assert_eq!(world.jobs.ran(), 3);
    });
}

#[test]
fn a_stale_wake_does_not_hide_an_idle_worker() {
    two_threads(1).check(|world| {
        let (sender, wakers) = mpsc::channel();
        world.pool.try_submit(leaves_its_waker(sender)).unwrap();
        world.runtime.quiesce();
        let stale = wakers.try_recv().unwrap();
        world.explore(|| wake_and_block(world, || stale.wake(), ()));
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_wake_that_races_the_end_of_its_job_does_not_hide_the_idle_worker() {
    two_threads(2).check(|world| {
        let ((sender, wakers), (hold, job)) = (mpsc::channel(), world.jobs.held());
        let first = async move {
            leaves_its_waker(sender).await;
            job.await;
        };
        world.pool.try_submit(first).unwrap();
        world.runtime.quiesce();
        let late = wakers.try_recv().unwrap();
        world.explore(|| wake_and_block(world, || late.wake(), hold));
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn an_abort_that_races_the_end_of_its_job_does_not_hide_the_idle_worker() {
    two_threads(2).check(|world| {
        let (hold, job) = Jobs::default().held();
        let first = world.pool.try_spawn(job).unwrap();
        world.explore(|| wake_and_block(world, move || first.abort(), hold));
        assert_eq!(world.jobs.ran(), 1);
    });
}
