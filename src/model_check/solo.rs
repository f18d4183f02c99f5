//! A crew that works solo, against the lookout that ends it.
//!
//! Jobs take no time on the model's clock, so solo lasts until a model moves that clock.

use std::pin::Pin;
use std::time::Duration;

use super::harness::{Meeting, Model, Suspended, World, block_on};
use crate::base::shim;
use crate::{Permit, Pool, SubmitError};

/// The rate is known after two samples of 128 jobs.
const JOBS_TO_SOLO: usize = 256;

/// Solo needs more than one thread, and its warm-up makes every interleaving dear.
fn model(capacity: usize) -> Model {
    Model::of(Pool::builder(capacity)).runtime_threads(2).preemptions(2)
}

/// Leaves one idle worker, and a lookout asleep.
fn go_solo(world: &World) {
    (0..JOBS_TO_SOLO).for_each(|_| world.warm_up());
    assert_eq!(world.runtime.threads_spawned(), 1, "no lookout was posted");
}

/// The lookout will find that the rate has collapsed, whenever loom lets it look.
fn wake_lookout() {
    shim::advance_clock(Duration::from_millis(1));
}

type Waiter<'a> = Suspended<Pin<Box<dyn Future<Output = Result<Permit, SubmitError>> + 'a>>>;

/// Goes solo, and fills a pool of two with one permit that two callers wait behind.
fn permit_and_waiters(world: &World) -> (Permit, [Waiter<'_>; 2]) {
    go_solo(world);
    let permit = world.pool.with_weight(2).try_reserve().unwrap();
    (permit, [(); 2].map(|()| Waiter::new(Box::pin(world.pool.reserve()))))
}

/// Lets the worker go idle with the first waiter woken, and a round owed to the second.
fn owe_a_round(world: &World) -> [Waiter<'_>; 2] {
    let (permit, waiters) = permit_and_waiters(world);
    permit.submit(world.jobs.quick()).unwrap();
    world.runtime.quiesce();
    assert_eq!(waiters.each_ref().map(Waiter::is_woken), [true, false]);
    waiters
}

/// Has a task submit `job` and keep its thread until `meeting`, the called worker in its LIFO slot.
fn shut_a_worker_in(
    world: &World,
    job: impl Future<Output = ()> + Send + 'static,
    meeting: &Meeting,
) {
    let (permit, submitted) = (world.permit(), Meeting::of(2));
    let meetings = [submitted.clone(), meeting.clone()];
    world.runtime.spawn(async move {
        permit.submit(job).unwrap();
        meetings.iter().for_each(Meeting::attend);
    });
    submitted.attend();
}

/// A job that suspends once and then submits the next. The last comes to each of `meetings`.
fn chain(
    pool: Pool,
    links: usize,
    meetings: [Meeting; 2],
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        tokio::task::yield_now().await;
        match links {
            0 => meetings.iter().for_each(Meeting::attend),
            _ => pool.try_submit(chain(pool.clone(), links - 1, meetings)).unwrap(),
        }
    })
}

#[test]
fn a_job_that_blocks_does_not_hold_up_the_one_behind_it() {
    model(2).check(|world| {
        go_solo(world);
        let (pool, meeting) = (world.pool.clone(), Meeting::of(2));
        let jobs = [(); 2].map(|()| world.jobs.blocking(&meeting));
        world.explore(|| {
            world.runtime.spawn(async move { _ = jobs.map(|job| pool.try_submit(job).unwrap()) });
            wake_lookout();
        });
        assert_eq!(world.jobs.ran(), 2);
    });
}

#[test]
fn a_handle_resolves_though_the_next_job_blocks_and_nobody_can_be_called() {
    model(2).preemptions(1).check(|world| {
        go_solo(world);
        let (subpool, meeting) = (world.pool.subpool(2), Meeting::of(2));
        let [first, second] = [(); 2].map(|()| subpool.try_reserve().unwrap());
        world.pool.tune(1).unwrap();
        let next = world.jobs.blocking(&meeting);
        world.explore(|| {
            world.runtime.spawn(async move {
                let handle = first.spawn(async {}).unwrap();
                second.submit(next).unwrap();
                handle.await.unwrap();
                meeting.attend();
            });
            wake_lookout();
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn every_waiter_is_served_though_the_first_brings_no_job() {
    model(2).check(|world| {
        let (permit, waiters) = permit_and_waiters(world);
        world.explore(|| {
            permit.submit(world.jobs.quick()).unwrap();
            wake_lookout();
        });
        assert_eq!(waiters.each_ref().map(Waiter::is_woken), [true; 2]);
    });
}

#[test]
fn a_job_submitted_as_solo_ends_is_not_left_to_a_worker_in_the_lifo_slot() {
    model(2).check(|world| {
        go_solo(world);
        let meeting = Meeting::of(2);
        world.explore(|| {
            shut_a_worker_in(world, async {}, &meeting);
            wake_lookout();
            world.pool.try_submit(world.jobs.blocking(&meeting)).unwrap();
        });
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_rate_that_stays_high_does_not_hide_an_errand_left_to_a_worker_in_the_lifo_slot() {
    model(3).check(|world| {
        go_solo(world);
        let (hold, job) = world.jobs.held();
        let first = Suspended::new(world.pool.try_spawn(job).unwrap());
        world.runtime.quiesce();
        let (last_link, over) = (Meeting::of(2), Meeting::of(3));
        let jobs = chain(world.pool.clone(), JOBS_TO_SOLO, [last_link.clone(), over.clone()]);
        shut_a_worker_in(world, jobs, &over);
        drop(hold);
        last_link.attend();
        let was_woken = first.is_woken();
        over.attend();
        world.runtime.quiesce();
        assert!(was_woken, "the handle waited for the whole flood");
    });
}

#[test]
fn no_task_is_spawned_after_a_drain_that_races_the_end_of_solo() {
    model(2).preemptions(1).check(|world| {
        let waiters = owe_a_round(world);
        let spawned = world.explore(|| {
            wake_lookout();
            world.pool.release();
            drop(waiters);
            block_on(world.pool.release_timeout(Duration::MAX)).unwrap();
            world.runtime.spawned()
        });
        assert_eq!(world.runtime.spawned(), spawned);
    });
}

#[test]
fn a_round_that_is_owed_is_served_though_the_runtime_shuts_down_as_solo_ends() {
    model(2).preemptions(1).check(|world| {
        let waiters = owe_a_round(world);
        world.explore(|| {
            wake_lookout();
            world.runtime.shut_down();
        });
        assert_eq!(waiters.each_ref().map(Waiter::is_woken), [true; 2]);
    });
}
