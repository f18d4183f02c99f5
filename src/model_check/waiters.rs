//! Waiters and queued jobs against slots that come free.

use std::sync::mpsc;

use super::harness::{Model, Suspended, block_on};
use crate::{Pool, SubmitError};

#[test]
fn a_cancelled_waiter_passes_a_freed_slot_on() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let permit = world.permit();
        let [first, second] = [(); 2].map(|()| Suspended::new(world.pool.reserve()));
        world.race(move |_| drop(permit), || drop(first));
        drop(second.output().unwrap());
        assert_eq!(world.pool.stats().accepted, 2);
    });
}

#[test]
fn a_cancelled_submit_never_runs_and_passes_a_workers_slot_on() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let [first, second] =
            [(); 2].map(|()| Suspended::new(world.pool.submit(world.jobs.quick())));
        world.race(move |_| drop(hold), || drop(first));
        assert_eq!(second.output(), Ok(()));
        world.runtime.quiesce();
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn no_newcomer_takes_a_freed_slot_from_a_waiter() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let permit = world.permit();
        let waiter = Suspended::new(world.pool.reserve());
        let ((), newcomer) = world.race(move |_| drop(permit), || world.pool.try_reserve());
        assert_eq!(newcomer.err(), Some(SubmitError::Overload));
        drop(waiter.output().unwrap());
    });
}

#[test]
fn slots_that_come_free_together_reach_as_many_waiters() {
    Model::of(Pool::builder(2)).runtime_threads(2).preemptions(2).check(|world| {
        let holds = [(); 2].map(|()| {
            let (hold, job) = world.jobs.held();
            world.pool.try_submit(job).unwrap();
            hold
        });
        let waiters = [(); 2].map(|()| Suspended::new(world.pool.reserve()));
        world.explore(|| drop(holds));
        assert!(waiters.iter().all(Suspended::is_woken));
    });
}

#[test]
fn every_slot_of_a_heavy_job_goes_to_a_waiter() {
    Model::of(Pool::builder(2)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.with_weight(2).try_submit(job).unwrap();
        let waiters = [(); 2].map(|()| Suspended::new(world.pool.reserve()));
        let ((), newcomer) = world.race(move |_| drop(hold), || world.pool.try_reserve());
        assert_eq!(newcomer.err(), Some(SubmitError::Overload));
        assert_eq!(waiters.each_ref().map(Suspended::is_woken), [true; 2]);
    });
}

#[test]
fn tune_up_and_a_completion_each_serve_a_waiter() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let waiters = [(); 3].map(|()| Suspended::new(world.pool.reserve()));
        world.race(move |_| drop(hold), || world.pool.tune(2).unwrap());
        assert_eq!(waiters.each_ref().map(Suspended::is_woken), [true, true, false]);
    });
}

#[test]
fn no_slot_is_granted_after_tune_down_until_one_is_free() {
    Model::of(Pool::builder(2)).check(|world| {
        let permit = world.permit();
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let waiter = Suspended::new(world.pool.reserve());
        let ((), served_in_time) = world.race(
            move |_| drop(hold),
            || {
                world.pool.tune(1).unwrap();
                world.pool.waiting() == 0
            },
        );
        assert_eq!(waiter.is_woken(), served_in_time);
        drop(permit);
        drop(waiter.output().unwrap());
    });
}

#[test]
fn a_freed_slot_makes_queue_space_and_order_is_kept() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let permit = world.permit();
        let (order, seen) = mpsc::channel();
        let job = |n| {
            let order = order.clone();
            world.jobs.after(async move { order.send(n) })
        };
        world.pool.try_submit(job(1)).unwrap();
        let ((), submitted) =
            world.race(move |_| drop(permit), || block_on(world.pool.submit(job(2))));
        assert_eq!(submitted, Ok(()));
        assert_eq!(seen.try_iter().collect::<Vec<_>>(), [1, 2]);
    });
}

#[test]
fn a_cancelled_waiter_passes_its_queue_space_on() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let permit = world.permit();
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let [first, second] =
            [(); 2].map(|()| Suspended::new(world.pool.submit(world.jobs.quick())));
        world.race(move |_| drop(permit), || drop(first));
        assert_eq!(second.output(), Ok(()));
        assert_eq!(world.pool.try_submit(world.jobs.quick()), Err(SubmitError::Overload));
        drop(hold);
        world.runtime.quiesce();
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (2, 1));
    });
}

#[test]
fn a_plain_waiter_that_is_served_as_it_is_given_an_entry_keeps_its_turn() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let (permit, heavy) = (world.permit(), world.pool.with_weight(2));
        let [first, second] = [(); 2].map(|()| Suspended::new(world.pool.reserve()));
        let ((), third) = world.race(move |_| drop(permit), || Suspended::new(heavy.reserve()));
        assert!(!second.is_woken());
        drop(first.output().unwrap());
        assert!(!third.is_woken());
        drop(second.output().unwrap());
        drop(third.output().unwrap());
    });
}
