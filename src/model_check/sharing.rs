//! Subpools against their parent.

use super::harness::{Model, Suspended, block_on};
use crate::{Pool, Priority, SubmitError};

#[test]
fn a_subpool_and_its_parent_share_the_last_slot() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let subpool = world.pool.subpool(1);
        let ran = world.race(
            |world| block_on(world.pool.run(world.jobs.quick())),
            || block_on(subpool.run(world.jobs.quick())),
        );
        assert_eq!((ran, world.jobs.peak()), ((Ok(()), Ok(())), 1));
        assert_eq!((subpool.stats().completed, world.pool.stats().completed), (1, 2));
    });
}

#[test]
fn a_waiter_cancelled_in_the_parents_line_gives_back_the_subpools_slot() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let subpool = world.pool.subpool(1);
        let permit = world.permit();
        let [first, second] = [(); 2].map(|()| Suspended::new(subpool.reserve()));
        world.race(move |_| drop(permit), || drop(first));
        let _permit = second.output().unwrap();
        assert_eq!((subpool.running(), world.pool.running()), (1, 1));
    });
}

#[test]
fn releasing_a_subpool_leaves_a_freed_slot_to_the_parent() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let subpool = world.pool.subpool(1);
        let permit = world.permit();
        let below = Suspended::new(subpool.reserve());
        let above = Suspended::new(world.pool.reserve());
        world.race(move |_| drop(permit), || subpool.release());
        drop(above.output().unwrap());
        assert_eq!(below.output().err(), Some(SubmitError::Closed));
    });
}

#[test]
fn aborting_a_subpool_spares_the_parents_next_job() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let subpool = world.pool.subpool(1);
        let (hold, job) = world.jobs.held();
        let below = subpool.try_spawn(job).unwrap();
        let above = world.pool.try_spawn(world.jobs.quick()).unwrap();
        world.race(move |_| drop(hold), || subpool.abort_all());
        block_on(above).unwrap();
        assert_eq!(world.jobs.ran(), 1 + usize::from(block_on(below).is_ok()));
    });
}

#[test]
fn a_slot_freed_as_an_urgent_caller_arrives_goes_to_exactly_one_waiter() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let subpool = world.pool.subpool(1);
        let (permit, urgent) = (world.permit(), subpool.with_priority(Priority::High));
        let early = Suspended::new(subpool.reserve());
        let ((), late) = world.race(move |_| drop(permit), || Suspended::new(urgent.reserve()));
        assert_ne!(early.is_woken(), late.is_woken());
        let order = if early.is_woken() { [early, late] } else { [late, early] };
        order.into_iter().for_each(|waiter| drop(waiter.output().unwrap()));
    });
}
