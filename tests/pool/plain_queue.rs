//! A line of plain requests keeps its order, its queue space and its slots when others join it.

use formic::SubmitError::{Closed, Overload, WouldDeadlock};
use formic::{Pool, Priority};
use tokio::sync::oneshot;
use tokio_test::{assert_pending, assert_ready, assert_ready_ok};

use crate::support::*;

/// More than the first pages of the limiter's arena hold.
const LINE: usize = 200;

#[derive(Clone, Copy, Debug)]
enum Newcomer {
    Urgent,
    Low,
    Heavy,
    Subpool,
}

#[test]
fn a_long_line_keeps_its_order_when_another_kind_of_request_joins() {
    use Newcomer::*;
    let cases = [Urgent, Low, Heavy, Subpool].map(|kind| [0, 70, 1000].map(|queue| (kind, queue)));
    paused_each(cases.concat(), async |(kind, queue)| {
        let pool = Pool::builder(1).queue(queue).build().unwrap();
        // Twice, so that the second line comes after one that has been through all of this.
        for _ in 0..2 {
            let (jobs, slot) = (Jobs::default(), pool.try_reserve().unwrap());
            for id in 0..LINE {
                Way::Submit.call(&pool, jobs.quick(id)).await;
            }
            let other = match kind {
                Urgent => pool.with_priority(Priority::High),
                Low => pool.with_priority(Priority::Low),
                Heavy => pool.with_weight(2),
                Subpool => pool.subpool(1),
            };
            Way::Run.call(&other, jobs.quick(LINE)).await;
            Way::Submit.call(&pool, jobs.quick(LINE + 1)).await;
            assert_eq!(pool.stats().queued, queue.min(LINE + 1));
            drop(slot);
            pool.wait_idle().await;

            let mut expected = Vec::from_iter(0..LINE + 2);
            match kind {
                Urgent => expected[..=LINE].rotate_right(1),
                Low => expected.swap(LINE, LINE + 1),
                Heavy | Subpool => {}
            }
            assert_eq!(jobs.started(), expected);
        }
    });
}

#[test]
fn waiters_keep_the_slot_and_the_space_that_they_were_given_when_another_leaves() {
    paused(async {
        let (pool, jobs) = (Pool::builder(1).queue(1).build().unwrap(), Jobs::default());
        let slot = pool.try_reserve().unwrap();
        pool.try_submit(jobs.quick(0)).unwrap();
        let [mut has_slot, mut has_space, leaves, mut last] =
            [1, 2, 3, 4].map(|id| suspended(pool.submit(jobs.held(id))));
        drop(slot);
        settle().await;
        assert_counts!(pool, running: 1, waiting: 3, accepted: 2, completed: 2);

        drop(leaves);
        assert!(has_slot.is_woken() && has_space.is_woken() && !last.is_woken());
        assert_eq!(pool.try_submit(async {}), Err(Overload));
        assert_ready_ok!(has_space.poll());
        assert_ready_ok!(has_slot.poll());
        assert_pending!(last.poll());
        jobs.finish([1]).await;
        assert!(last.is_woken());
        assert_ready_ok!(last.poll());
        jobs.finish([2, 4]).await;
        assert_eq!(jobs.started(), [0, 1, 2, 4]);
    });
}

#[test]
fn a_release_takes_back_only_the_slots_of_waiters_that_were_chosen_before_it() {
    paused(async {
        let pool = Pool::new(2);
        let slots = [(); 2].map(|()| pool.try_reserve().unwrap());
        let [mut polled, dropped] = [(); 2].map(|()| suspended(pool.reserve()));
        drop(slots);
        pool.release();
        assert_counts!(pool, accepted: 2, completed: 2);

        pool.reboot();
        let (kept, slot) = (pool.try_reserve().unwrap(), pool.try_reserve().unwrap());
        let mut later = suspended(pool.reserve());
        drop((slot, dropped));
        assert_eq!(assert_ready!(polled.poll()).err(), Some(Closed));
        assert_eq!(pool.running(), 2);
        drop((kept, assert_ready_ok!(later.poll())));
        assert_counts!(pool, accepted: 5, completed: 5, rejected: 1);
    });
}

#[test]
fn a_release_of_a_subpool_leaves_the_roots_chosen_waiter_its_slot() {
    paused(async {
        let pool = Pool::new(1);
        let slot = pool.try_reserve().unwrap();
        let mut chosen = suspended(pool.reserve());
        drop(slot);
        pool.subpool(1).release();
        drop(assert_ready_ok!(chosen.poll()));
        assert_counts!(pool, accepted: 2, completed: 2);
    });
}

#[test]
fn a_job_that_waits_behind_a_plain_line_for_its_own_slot_is_refused() {
    paused(async {
        let (pool, jobs) = (Pool::new(1), Jobs::default());
        let ((go, told), inner) = (oneshot::channel::<()>(), pool.clone());
        let nested = async move {
            _ = told.await;
            inner.run(async {}).await
        };
        let nested = pool.try_spawn(nested).unwrap();
        for id in 0..3 {
            waiter(&pool, jobs.quick(id)).await;
        }
        drop(go);
        assert_eq!(nested.await.unwrap(), Err(WouldDeadlock));
        pool.wait_idle().await;
        assert_eq!(jobs.started(), [0, 1, 2]);
    });
}
