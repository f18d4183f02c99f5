//! Subpools against their parent, and keys against being forgotten.

use super::harness::{Model, Suspended, block_on};
use crate::{Pool, SubmitError};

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
fn a_key_got_as_it_is_forgotten_keeps_its_limit() {
    Model::of(Pool::builder(3)).runtime_threads(0).check(|world| {
        let keyed = world.pool.keyed(1);
        let last_handle = keyed.get("key");
        let theirs = keyed.clone();
        let (permit, ()) =
            world.race(move |_| theirs.get("key").try_reserve().unwrap(), || drop(last_handle));
        assert_eq!(keyed.get("key").try_reserve().err(), Some(SubmitError::Overload));
        drop(permit);
        assert!(keyed.is_empty());
    });
}

#[test]
fn a_key_got_as_its_last_job_ends_runs_one_job_at_a_time() {
    Model::of(Pool::builder(2)).check(|world| {
        let keyed = world.pool.keyed(1);
        let (hold, job) = world.jobs.held();
        keyed.get("key").try_submit(job).unwrap();
        world.explore(|| {
            drop(hold);
            // Contends with the worker, or loom would not try ending the job before `get`.
            assert!(world.pool.running() <= 1);
            let sole_holder = async { assert!(keyed.get("key").try_reserve().is_err()) };
            block_on(keyed.get("key").run(world.jobs.after(sole_holder))).unwrap();
        });
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (2, 1));
        assert!(keyed.is_empty());
    });
}
