//! Keys and their settings against being forgotten.

use super::harness::{Model, World, block_on};
use crate::{Keyed, Pool, SubmitError};

/// Races `caller` against the end of the only job of "key".
fn as_a_keys_last_job_ends(
    world: &World,
    caller: impl FnOnce(&Keyed<&'static str>),
) -> Keyed<&'static str> {
    let keyed = world.pool.keyed(1);
    let (hold, job) = world.jobs.held();
    keyed.get("key").try_submit(job).unwrap();
    world.explore(|| {
        drop(hold);
        // Contends with the worker, or loom would not try ending the job before `get`.
        assert!(world.pool.running() <= 1);
        caller(&keyed);
    });
    keyed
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
        let keyed = as_a_keys_last_job_ends(world, |keyed| {
            let sole_holder = async { assert!(keyed.get("key").try_reserve().is_err()) };
            block_on(keyed.get("key").run(world.jobs.after(sole_holder))).unwrap();
        });
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (2, 1));
        assert!(keyed.is_empty());
    });
}

#[test]
fn a_key_tuned_as_its_other_handle_is_dropped_stays_tuned() {
    Model::of(Pool::builder(3)).runtime_threads(0).check(|world| {
        let keyed = world.pool.keyed(1);
        let (last_handle, theirs) = (keyed.get("key"), keyed.clone());
        world.race(move |_| theirs.get("key").tune(2).unwrap(), || drop(last_handle));
        assert_eq!((keyed.keys(), keyed.get("key").capacity()), (vec!["key"], 2));
        keyed.forget(&"key");
        assert!(keyed.is_empty());
    });
}

#[test]
fn a_key_paused_as_its_last_job_ends_stays_paused() {
    Model::of(Pool::builder(2)).check(|world| {
        let keyed = as_a_keys_last_job_ends(world, |keyed| {
            keyed.get("key").pause();
        });
        assert!(keyed.get("key").is_paused());
    });
}

#[test]
fn a_key_tuned_as_it_is_forgotten_is_remembered_only_if_it_stays_tuned() {
    Model::of(Pool::builder(3)).runtime_threads(0).check(|world| {
        let keyed = world.pool.keyed(1);
        keyed.get("key").tune(2).unwrap();
        let theirs = keyed.clone();
        world.race(move |_| theirs.get("key").tune(3).unwrap(), || keyed.forget(&"key"));
        let outcome = (keyed.len(), keyed.get("key").capacity());
        assert!(matches!(outcome, (0, 1) | (1, 3)), "{outcome:?}");
    });
}

#[test]
fn two_callers_that_make_a_key_together_share_its_limit() {
    Model::of(Pool::builder(2)).runtime_threads(0).check(|world| {
        let keyed = world.pool.keyed_with(|_| 1);
        let theirs = keyed.clone();
        let (there, here) =
            world.race(move |_| theirs.get("key").try_reserve(), || keyed.get("key").try_reserve());
        assert_ne!(there.is_ok(), here.is_ok());
    });
}

#[test]
fn a_key_paused_as_the_keys_are_dropped_resumes_with_its_last_handle() {
    Model::of(Pool::builder(1).queue(2)).check(|world| {
        let (keyed, permit) = (world.pool.keyed(1), world.permit());
        let key = keyed.get("key");
        key.try_submit(world.jobs.quick()).unwrap();
        world.race(move |_| key.pause(), || drop(keyed));
        drop(permit);
        world.runtime.quiesce();
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn forgetting_a_paused_key_serves_a_caller_that_begins_to_wait() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let keyed = world.pool.keyed(1);
        keyed.get("key").pause();
        let theirs = keyed.clone();
        let (answer, ()) =
            world.race(move |_| block_on(theirs.get("key").run(async {})), || keyed.forget(&"key"));
        assert_eq!((answer, keyed.len()), (Ok(()), 0));
    });
}
