//! What the task that holds a lease is told, and what its renewals change.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_test::{assert_pending, assert_ready_ok, task};

use super::grant;
use crate::pool::LeasedLevel;
use crate::{Pool, SubmitError, without_slot};

/// A subpool that has `slots` of a limit of 8.
fn leased(parent: &Pool, slots: usize) -> (Pool, LeasedLevel) {
    let (pool, level) = LeasedLevel::new(parent, "limit", 8);
    level.renew(grant(8, slots));
    (pool, level)
}

fn take_notification(level: &LeasedLevel) -> bool {
    level.notify.notified().now_or_never().is_some()
}

#[test]
fn a_refusal_is_demand_only_if_the_lease_was_in_the_way() {
    let (pool, level) = leased(&Pool::new(8), 2);
    let key = pool.subpool(1);
    let _first = key.try_reserve().unwrap();
    assert_eq!(key.try_reserve().unwrap_err(), SubmitError::Overload);
    let usage = level.read_usage().unwrap();
    assert_eq!((usage.demand, usage.minimum, usage.has_refused), (1, 1, false));

    let _second = pool.try_reserve().unwrap();
    assert_eq!(pool.subpool(1).try_reserve().unwrap_err(), SubmitError::Overload);
    let usage = level.read_usage().unwrap();
    assert_eq!((usage.demand, usage.minimum, usage.has_refused), (3, 1, true));
}

#[test]
fn a_request_that_is_heavier_than_the_lease_is_urgent_though_demand_has_not_risen() {
    let (pool, level) = leased(&Pool::new(8), 1);
    let _held = pool.try_reserve().unwrap();
    (0..5).for_each(|_| assert!(pool.try_reserve().is_err()));
    take_notification(&level);
    assert_eq!(level.read_usage().unwrap().demand, 6);

    assert!(pool.try_reserve().is_err());
    assert!(!take_notification(&level));
    assert!(pool.with_weight(2).try_reserve().is_err());
    assert!(take_notification(&level));
    let usage = level.read_usage().unwrap();
    assert_eq!((usage.minimum, usage.blocked, usage.can_refuse), (2, 0, false));
}

#[test]
fn a_slot_over_the_lease_is_reported_as_soon_as_it_is_free() {
    let (pool, level) = leased(&Pool::new(8), 1);
    let held = pool.try_reserve().unwrap();
    level.renew(grant(8, 0));
    take_notification(&level);
    assert_eq!(level.read_usage().unwrap().running, 1);
    drop(held);
    assert!(take_notification(&level));
}

#[test]
fn a_renewal_costs_no_waiter_its_place_at_the_parent() {
    let parent = Pool::new(1);
    let (pool, level) = leased(&parent, 1);
    let held = parent.try_reserve().unwrap();
    let (mut first, mut second) = (task::spawn(pool.reserve()), task::spawn(parent.reserve()));
    assert_pending!(first.poll());
    assert_pending!(second.poll());
    level.renew(grant(8, 1));
    drop(held);
    assert_pending!(second.poll());
    drop(assert_ready_ok!(first.poll()));
}

#[test]
fn a_deadlock_at_the_parent_gives_returning_work_no_slot_beyond_the_lease() {
    for has_key in [false, true] {
        let parent = Pool::new(8);
        let (pool, level) = leased(&parent, 2);
        let inner = if has_key { pool.subpool(1) } else { pool.clone() };
        let (reply, replied) = oneshot::channel();
        let mut work = task::spawn(parent.run(inner.run(without_slot(replied))));
        assert_pending!(work.poll());
        level.renew(grant(8, 0));
        parent.tune(1).unwrap();
        reply.send(()).unwrap();
        assert_pending!(work.poll());
        assert_eq!((pool.running(), parent.running()), (0, 1));

        level.renew(grant(8, 1));
        assert_eq!(assert_ready_ok!(work.poll()), Ok(Ok(())));
    }
}

#[test]
fn nested_work_passes_heavier_returning_work_only_within_the_lease() {
    let (pool, level) = LeasedLevel::new(&Pool::new(8), "limit", 2);
    level.renew(grant(2, 2));
    let [(reply_heavy, heavy), (reply_nested, nested)] = [(); 2].map(|()| oneshot::channel());
    let both_slots = pool.with_weight(2);
    let mut heavy = task::spawn(both_slots.run(without_slot(heavy)));
    let mut nested = task::spawn(pool.run(pool.run(without_slot(nested))));
    assert!(heavy.poll().is_pending() && nested.poll().is_pending());
    level.renew(grant(2, 1));
    assert!(reply_heavy.send(()).is_ok() && reply_nested.send(()).is_ok());
    assert!(heavy.poll().is_pending() && nested.poll().is_pending());
    assert_eq!(pool.running(), 1);

    level.renew(grant(2, 2));
    assert_eq!(assert_ready_ok!(nested.poll()), Ok(Ok(())));
    assert_eq!(assert_ready_ok!(heavy.poll()), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_the_task_of_each_lease_and_for_a_second_at_most() {
    let parent = Pool::new(8);
    let [(_first, mut slow), (_second, mut quick)] = [(); 2].map(|()| leased(&parent, 1));
    let began = Instant::now();
    let mut drain = task::spawn(parent.release_timeout(Duration::MAX));
    assert_pending!(drain.poll());
    drop(quick.drains.try_recv().unwrap());
    let _unanswered = slow.drains.try_recv().unwrap();
    drain.await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_secs(1));
}
