//! Aborts, `cancel_queued` and `shutdown` against jobs that start, suspend and complete.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use loom::thread::{self, ThreadId};

use super::harness::{Model, block_on};
use crate::Pool;

#[test]
fn an_abort_that_races_completion_spares_the_workers_next_job() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (hold, job) = world.jobs.held();
        let first = world.pool.try_spawn(job).unwrap();
        let next = world.pool.try_spawn(world.jobs.quick()).unwrap();
        world.race(move |_| drop(hold), || first.abort());
        let completed = block_on(first).is_ok();
        block_on(next).unwrap();
        assert_eq!(world.jobs.ran(), 1 + usize::from(completed));
        assert_eq!(world.pool.stats().cancelled, u64::from(!completed));
    });
}

#[test]
fn an_abort_reaches_a_job_anywhere_between_the_queue_and_its_first_await() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let permit = world.permit();
        let handle = world.pool.try_spawn(world.jobs.after(pending::<()>())).unwrap();
        world.race(move |_| drop(permit), || handle.abort());
        assert!(handle.is_finished());
        assert!(block_on(handle).unwrap_err().is_cancelled());
    });
}

#[test]
fn a_handle_resolves_only_once_the_slot_is_free() {
    Model::of(Pool::builder(1)).check(|world| {
        world.explore(|| {
            block_on(world.pool.try_spawn(world.jobs.quick()).unwrap()).unwrap();
            assert_eq!(world.jobs.alive(), 0);
            drop(world.permit());
        });
    });
}

#[test]
fn an_aborted_group_gives_one_result_for_each_job() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let mut group = world.pool.group();
        let (hold, job) = world.jobs.held();
        block_on(group.spawn(job)).unwrap();
        block_on(group.spawn(world.jobs.after(pending::<()>()))).unwrap();
        let ((), results) = world.race(
            move |_| drop(hold),
            || {
                group.abort_all();
                block_on(group.join_all())
            },
        );
        let completed: Vec<_> = results.iter().map(Result::is_ok).collect();
        assert_eq!(completed, [world.jobs.ran() == 1, false]);
    });
}

#[test]
fn abort_all_reaches_every_earlier_job_and_no_later_one() {
    Model::of(Pool::builder(1).queue(2)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        let earlier = world.pool.try_spawn(world.jobs.after(pending::<()>())).unwrap();
        let ((), later) = world.race(
            move |_| drop(hold),
            || {
                world.pool.abort_all();
                world.pool.try_spawn(world.jobs.quick()).unwrap()
            },
        );
        assert!(earlier.is_finished());
        assert!(block_on(earlier).unwrap_err().is_cancelled());
        block_on(later).unwrap();
    });
}

#[test]
fn shutdown_returns_only_once_the_aborted_jobs_are_gone() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let permit = world.permit();
        world.pool.try_submit(world.jobs.after(pending::<()>())).unwrap();
        let ((), alive) = world.race(
            move |_| drop(permit),
            || {
                block_on(world.pool.shutdown(Duration::ZERO)).unwrap_err();
                world.jobs.alive()
            },
        );
        assert_eq!(alive, 0);
    });
}

#[test]
fn shutdown_waits_for_the_jobs_that_another_thread_has_aborted() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        for _ in 0..2 {
            world.pool.try_submit(world.jobs.after(pending::<()>())).unwrap();
        }
        let ((), alive) = world.race(
            |world| world.pool.abort_all(),
            || {
                _ = block_on(world.pool.shutdown(Duration::ZERO));
                world.jobs.alive()
            },
        );
        assert_eq!(alive, 0);
    });
}

#[test]
fn a_subpools_drain_waits_for_a_queued_job_that_another_thread_has_aborted() {
    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (subpool, _permit) = (world.pool.subpool(1), world.permit());
        subpool.try_submit(world.jobs.quick()).unwrap();
        let ((), alive) = world.race(
            |world| world.pool.abort_all(),
            || {
                block_on(subpool.release_timeout(Duration::MAX)).unwrap();
                world.jobs.alive()
            },
        );
        assert_eq!((alive, world.jobs.ran()), (0, 0));
    });
}

#[test]
fn a_queued_job_that_is_aborted_as_it_starts_is_dropped_by_a_worker() {
    /// Sends the thread that drops it.
    struct DropSite(mpsc::Sender<ThreadId>);

    impl Drop for DropSite {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    Model::of(Pool::builder(1).queue(1)).check(|world| {
        let (permit, (sender, dropped_on)) = (world.permit(), mpsc::channel());
        let site = DropSite(sender);
        let handle = world.pool.try_spawn(world.jobs.after(async { drop(site) })).unwrap();
        let (freed_on, queued) = world.race(
            move |_| {
                drop(permit);
                thread::current().id()
            },
            || {
                handle.abort();
                world.pool.stats().queued
            },
        );
        assert_eq!(queued, 0);
        assert!(![freed_on, thread::current().id()].contains(&dropped_on.try_recv().unwrap()));
        assert_eq!(block_on(handle).is_ok(), world.jobs.ran() == 1);
    });
}

#[test]
fn cancel_queued_counts_exactly_the_jobs_that_never_run() {
    Model::of(Pool::builder(1).queue(2)).check(|world| {
        let (hold, job) = world.jobs.held();
        world.pool.try_submit(job).unwrap();
        for _ in 0..2 {
            world.pool.try_submit(world.jobs.quick()).unwrap();
        }
        let ((), cancelled) = world.race(move |_| drop(hold), || world.pool.cancel_queued());
        assert_eq!(world.jobs.ran(), 3 - cancelled);
        assert_eq!(world.pool.stats().cancelled, cancelled as u64);
    });
}

#[test]
fn a_closure_that_is_aborted_as_it_gets_its_slot_gives_its_result_or_never_runs() {
    Model::of(Pool::builder(1).queue(1)).preemptions(2).check(|world| {
        let (permit, job) = (world.permit(), world.jobs.quick());
        let handle = block_on(world.pool.spawn_blocking(|| block_on(job))).unwrap();
        world.race(move |_| drop(permit), || handle.abort());
        assert_eq!(block_on(handle).is_ok(), world.jobs.ran() == 1);
    });
}

#[test]
fn shutdown_does_not_wait_for_a_closure_that_starts_as_it_is_called() {
    Model::of(Pool::builder(1).queue(1)).preemptions(2).check(|world| {
        let (permit, (hold, job)) = (world.permit(), world.jobs.held());
        let handle = block_on(world.pool.spawn_blocking(|| block_on(job))).unwrap();
        world.race(
            move |_| drop(permit),
            || {
                block_on(world.pool.shutdown(Duration::ZERO)).unwrap_err();
                drop(hold);
            },
        );
        assert_eq!(block_on(handle).is_ok(), world.jobs.ran() == 1);
    });
}

#[test]
fn a_handle_that_is_dropped_as_its_job_ends_leaves_the_next_handle_its_own_result() {
    Model::of(Pool::builder(2)).check(|world| {
        let (hold, job) = world.jobs.held();
        let dropped = world.pool.try_spawn(job).unwrap();
        let ((), result) = world.race(
            move |_| drop(hold),
            || {
                drop(dropped);
                block_on(world.pool.try_spawn(async { 7 }).unwrap())
            },
        );
        assert_eq!((result.unwrap(), world.jobs.ran()), (7, 1));
    });
}
