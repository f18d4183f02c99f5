//! Work that gives up its slot and takes it back, against whatever else frees, wants or ends it.

use std::future::pending;

use futures_util::FutureExt;
use tokio::sync::oneshot::{self, Sender};

use super::harness::{Model, Suspended, World, block_on};
use crate::{Pool, without_slot};

/// A job that goes without its slot until the sender is dropped, and then does `work`.
fn after_a_wait<F: Future>(
    world: &World,
    work: F,
) -> (Sender<()>, impl Future<Output = ()> + use<F>) {
    let ((hold, let_go), work) = (oneshot::channel(), world.jobs.after(work));
    (hold, without_slot(let_go).then(|_| work))
}

#[test]
fn a_job_that_returns_as_the_slot_is_freed_gets_it() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = after_a_wait(world, async {});
        world.pool.try_submit(job).unwrap();
        world.runtime.quiesce();
        let permit = world.permit();
        world.race(move |_| drop(permit), || drop(hold));
        assert_eq!(world.jobs.ran(), 1);
    });
}

#[test]
fn a_job_that_returns_shares_the_slot_with_a_newcomer() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = after_a_wait(world, async {});
        world.explore(|| {
            world.pool.try_submit(job).unwrap();
            block_on(world.pool.run(world.jobs.after(async { drop(hold) }))).unwrap();
            block_on(world.pool.run(world.jobs.quick())).unwrap();
        });
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (3, 1));
    });
}

#[test]
fn a_job_that_returns_as_the_pool_is_released_ends_before_it_is_idle() {
    Model::of(Pool::builder(1)).check(|world| {
        let (subpool, (hold, job)) = (world.pool.subpool(1), after_a_wait(world, async {}));
        subpool.try_submit(job).unwrap();
        let ((), ran) = world.race(
            move |_| drop(hold),
            || {
                subpool.release();
                block_on(subpool.wait_idle());
                world.jobs.ran()
            },
        );
        assert_eq!(ran, 1);
    });
}

#[test]
fn a_job_aborted_as_it_returns_leaves_the_slot_to_a_waiter() {
    Model::of(Pool::builder(1)).check(|world| {
        let (hold, job) = after_a_wait(world, pending::<()>());
        let handle = world.pool.try_spawn(job).unwrap();
        world.runtime.quiesce();
        let permit = world.permit();
        let waiter = Suspended::new(world.pool.reserve());
        world.race(move |_| drop((hold, permit)), || handle.abort());
        assert!(block_on(handle).unwrap_err().is_cancelled());
        drop(waiter.output().unwrap());
    });
}

#[test]
fn a_run_dropped_as_its_slot_comes_back_leaves_the_slot_to_a_waiter() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let (hold, job) = after_a_wait(world, async {});
        let mut run = Box::pin(world.pool.run(job));
        drop(Suspended::new(&mut run));
        let permit = world.permit();
        let waiter = Suspended::new(world.pool.reserve());
        drop(hold);
        drop(Suspended::new(&mut run));
        world.race(move |_| drop(permit), || drop(run));
        drop(waiter.output().unwrap());
        assert_eq!((world.jobs.ran(), world.pool.stats().cancelled), (0, 1));
    });
}

#[test]
fn a_job_that_drops_its_wait_counts_again_at_once() {
    Model::of(Pool::builder(1)).runtime_threads(0).check(|world| {
        let (newcomer, running) = world.race(
            |world| block_on(world.pool.reserve()).map(|_permit| world.pool.running()),
            || {
                block_on(world.pool.run(async {
                    assert_eq!(without_slot(pending::<()>()).now_or_never(), None);
                    world.pool.running()
                }))
            },
        );
        assert!(matches!((newcomer, running), (Ok(1 | 2), Ok(1 | 2))), "{newcomer:?} {running:?}");
    });
}

#[test]
fn a_parent_without_its_slot_awaits_a_child_on_one_slot() {
    Model::of(Pool::builder(1)).runtime_threads(2).preemptions(2).check(|world| {
        let (pool, child, rest) = (world.pool.clone(), world.jobs.quick(), world.jobs.quick());
        let parent = async move {
            without_slot(async { pool.spawn(child).await.unwrap().await.unwrap() }).await;
            rest.await;
        };
        world.explore(|| world.pool.try_submit(parent).unwrap());
        assert_eq!((world.jobs.ran(), world.jobs.peak()), (2, 1));
    });
}
