//! What one key's settings and traffic do, and don't do, to the others.

use formic::SubmitError::{Closed, Overload};
use formic::{Keyed, Pool, Priority};
use futures::FutureExt;
use tokio::time::sleep;

use crate::support::{Fate::*, *};

type Setting = fn(&Pool);

/// Each setting, and what undoes it.
const SETTINGS: [(Setting, Setting); 3] = [
    (|key| key.tune(20).unwrap(), |key| key.tune(2).unwrap()),
    (Pool::pause, Pool::resume),
    (Pool::release, Pool::reboot),
];

fn settings_of(key: &Pool) -> (usize, bool, bool) {
    (key.capacity(), key.is_paused(), key.is_closed())
}

#[test]
fn a_keys_setting_lasts_until_it_is_undone_or_forgotten() {
    for forget in [false, true] {
        paused_each(SETTINGS, async |(set, undo)| {
            let keyed = Pool::new(64).keyed(2);
            let key = keyed.get("pro");
            set(&key);
            let expected = settings_of(&key);
            drop((key, keyed.get("other")));
            sleep(MINUTE).await;
            assert_eq!((settings_of(&keyed.get("pro")), keyed.keys()), (expected, vec!["pro"]));

            if forget {
                keyed.forget(&"pro")
            } else {
                undo(&keyed.get("pro"))
            }
            assert!(keyed.is_empty());
            assert_eq!(settings_of(&keyed.get("pro")), (2, false, false));
        });
    }
}

#[test]
fn dropping_the_last_keyed_forgets_every_setting_and_lets_the_pool_end() {
    paused_each(SETTINGS, async |(set, _)| {
        let root = Pool::builder(9).queue(9).no_expiry().build().unwrap();
        let (keyed, jobs) = (root.keyed(2), Jobs::default());
        let kept = keyed.get("kept");
        [&kept, &keyed.get("idle")].into_iter().for_each(set);
        keyed.get("paused").pause();
        jobs.hold(&keyed.get("paused"), [0]).await;
        let last = keyed.max_waiting(1);
        drop(keyed);
        assert_eq!(jobs.fate(0), Unstarted);

        drop(last);
        assert_eq!(settings_of(&kept), (2, false, false));
        set(&kept);
        drop((kept, root));
        jobs.finish([0]).await;
        assert_eq!((jobs.fate(0), alive_tasks()), (Finished, 0));
    });
}

#[test]
fn keyed_with_asks_under_no_lock_when_a_key_is_made_or_forgotten() {
    static TENANTS: std::sync::OnceLock<Keyed<usize>> = std::sync::OnceLock::new();
    paused(async {
        let (root, asked) = (Pool::new(99), Gauge::default());
        let (pool, counter) = (root.clone(), asked.clone());
        let limit = move |key: &usize| {
            counter.around(async {}).now_or_never();
            key + TENANTS.get().unwrap().len() + pool.running()
        };
        let tenants = TENANTS.get_or_init(|| root.keyed_with(limit));
        let _permit = tenants.get(5).try_reserve().unwrap();
        assert_eq!((tenants.get(5).capacity(), asked.entries()), (5, 1));
        tenants.forget(&5);
        tenants.forget(&6);
        assert_eq!(
            (tenants.get(5).capacity(), tenants.get(5).running(), asked.entries()),
            (7, 1, 2)
        );
    });
}

#[test]
fn calls_on_one_key_take_no_time_for_the_work_of_the_others() {
    // Scanning the whole pool for each key would take this past the limit on a test's time.
    const KEYS: usize = 30_000;
    let calls: [Setting; 4] =
        [Pool::abort_all, Pool::pause, Pool::release, |key| _ = key.cancel_queued()];
    paused_each(calls.into_iter().zip([2 * KEYS, 0, 0, KEYS]), async |(call, cancelled)| {
        let root = Pool::builder(usize::MAX).queue(usize::MAX).build().unwrap();
        let keyed = root.keyed(1);
        for key in (0..KEYS).chain(0..KEYS) {
            keyed.get(key).try_submit(std::future::pending()).unwrap();
        }
        settle().await;
        (0..KEYS).for_each(|key| call(&keyed.get(key)));
        settle().await;
        assert_eq!(root.stats().cancelled, cancelled as u64);
    });
}

/// Sends `count` requests at once, each of which takes 10 ms.
fn burst(pool: &Pool, count: usize) {
    for _ in 0..count {
        tokio::spawn(Way::Run.enter(pool, async { sleep(10 * MILLISECOND).await }.boxed()));
    }
}

fn codel_pool() -> Pool {
    Pool::builder(1000).codel(5 * MILLISECOND, 100 * MILLISECOND).build().unwrap()
}

#[test]
fn codel_sheds_nobody_when_every_keys_line_is_short_though_some_line_always_stands() {
    paused(async {
        let root = codel_pool();
        let keyed = root.keyed(1);
        for turn in 0..1000 {
            burst(&keyed.get(turn % 100), 3);
            sleep(5 * MILLISECOND).await;
        }
        root.wait_idle().await;
        assert_counts!(root, accepted: 3000, completed: 3000);
    });
}

#[test]
fn codel_sheds_a_key_that_is_overloaded_and_not_its_neighbours_bursts() {
    paused(async {
        let keyed = codel_pool().keyed(1);
        let [noisy, quiet] = ["noisy", "quiet"].map(|key| keyed.get(key));
        for turn in 0..1000 {
            burst(&noisy, 1);
            burst(&quiet, if turn % 50 == 0 { 4 } else { 0 });
            sleep(5 * MILLISECOND).await;
        }
        assert!((450..=500).contains(&noisy.stats().rejected), "{:?}", noisy.stats());
        assert_counts!(quiet, accepted: 80, completed: 80);
    });
}

/// Queues jobs until one is refused, and says how many were queued.
fn fill_queue(key: &Pool) -> usize {
    while key.try_submit(std::future::pending()).is_ok() {}
    key.stats().queued
}

#[test]
fn each_key_takes_half_of_the_queue_that_is_left_or_up_to_its_bound() {
    paused(async {
        let root = Pool::builder(99).queue(1000).build().unwrap();
        let keyed = root.keyed(2);
        assert_eq!([0, 1, 2].map(|key| fill_queue(&keyed.get(key))), [500, 250, 125]);
        assert_eq!([3, 4].map(|key| fill_queue(&keyed.queue(100).get(key))), [100, 25]);
    });
}

#[test]
fn a_keys_own_keys_share_its_part_of_the_queue() {
    paused(async {
        let root = Pool::builder(99).queue(100).build().unwrap();
        let tenant = root.keyed(1).get("tenant");
        let users = tenant.keyed(1).queue(30);
        assert_eq!([0, 1, 2].map(|user| fill_queue(&users.get(user))), [30, 20, 0]);

        let caller = waiter(&users.get(2), async {}.boxed()).await;
        assert_eq!(users.get(1).cancel_queued(), 20);
        assert_eq!(caller.answer().await, Ok(()));
    });
}

#[test]
fn a_waiter_that_has_had_its_share_of_the_queue_is_passed_and_gets_more_when_others_drain() {
    paused(async {
        let (root, jobs) = (Pool::builder(99).queue(8).build().unwrap(), Jobs::default());
        let keyed = root.keyed(1);
        let [first, second, third] = [0, 1, 2].map(|key| keyed.get(key));
        assert_eq!([&first, &second].map(fill_queue), [4, 2]);
        let blocked = waiter(&second, jobs.quick(0)).await;
        jobs.hold(&third, 1..3).await;
        assert!(blocked.is_waiting().await);
        first.cancel_queued();
        assert_eq!(blocked.answer().await, Ok(()));
    });
}

#[test]
fn a_flood_of_waiters_makes_way_for_a_quiet_neighbour() {
    type Neighbours = fn(&Pool) -> [Pool; 2];
    let neighbours: [Neighbours; 5] = [
        |root| [0, 1].map(|key| root.keyed(1).get(key)),
        |root| [root.subpool(1), root.clone()],
        |root| [root.clone(), root.subpool(1)],
        |root| [root.subpool(9).keyed(1).get(0), root.subpool(1)],
        |root| {
            let tenants = root.subpool(9).keyed(1);
            [tenants.get(0), tenants.get(1)]
        },
    ];
    paused_each(neighbours, async |neighbours| {
        let root = Pool::builder(1).max_waiting(20).build().unwrap();
        let ([noisy, quiet], _slot) = (neighbours(&root), root.try_reserve().unwrap());
        let flood = Vec::from_iter((0..20).map(|_| suspended(noisy.reserve())));
        assert_eq!(noisy.reserve().await.err(), Some(Overload));

        // Until the flood no longer has twice as many as the neighbour would.
        let few = Vec::from_iter((0..7).map(|_| suspended(quiet.reserve())));
        assert_eq!(quiet.reserve().await.err(), Some(Overload));
        let refused = Vec::from_iter(flood.iter().map(|waiter| waiter.is_woken()));
        assert_eq!(refused, [[false; 13].as_slice(), &[true; 7]].concat());
        assert_eq!(noisy.reserve().await.err(), Some(Overload));
        assert!(!few.iter().any(|waiter| waiter.is_woken()));
    });
}

#[test]
fn a_flood_keeps_its_higher_waiters_and_displaces_its_own_lower_ones() {
    paused(async {
        let root = Pool::builder(1).max_waiting(5).build().unwrap();
        let (keyed, _slot) = (root.keyed(1), root.try_reserve().unwrap());
        let [noisy, quiet] = [0, 1].map(|key| keyed.get(key));
        let (urgent, humble) =
            (noisy.with_priority(Priority::High), quiet.with_priority(Priority::Low));
        let flood = [(); 4].map(|()| suspended(noisy.reserve()));
        let neighbour = suspended(quiet.reserve());
        assert_eq!(humble.reserve().await.err(), Some(Overload));
        let _urgent = suspended(urgent.reserve());
        assert_eq!((flood[3].is_woken(), neighbour.is_woken()), (true, false));
    });
}

#[test]
fn urgent_work_is_not_kept_waiting_by_lower_work_of_its_own_that_has_not_started() {
    type Tenant = fn(&Pool) -> Pool;
    let tenants: [(Tenant, [usize; 3]); 4] = [
        (|root| root.subpool(2), [2, 0, 1]),
        (|root| root.keyed(2).get(0), [2, 0, 1]),
        (|root| root.subpool(1).keyed(2).get(0), [2, 0, 1]),
        // The work ahead inherits the priority.
        (|root| root.keyed(1).get(0), [0, 1, 2]),
    ];
    for queue in [0, 9999] {
        paused_each(tenants, async |(tenant, order)| {
            let (root, jobs) = (Pool::builder(4).queue(queue).build().unwrap(), Jobs::default());
            burst(&root, 4000);
            settle().await;
            let tenant = tenant(&root);
            for id in 0..2 {
                Way::Submit.call(&tenant.with_priority(Priority::Low), jobs.quick(id)).await;
            }
            let urgent = tenant.with_priority(Priority::High);
            let (_, waited) = timed(urgent.run(jobs.quick(2))).await;
            assert!(waited <= if order[0] == 2 { 10 } else { 30 } * MILLISECOND, "{waited:?}");
            root.wait_idle().await;
            assert_eq!(jobs.started(), order);
        });
    }
}

#[test]
fn an_urgent_request_waits_as_long_behind_all_of_its_tenants_slots_as_behind_fewer() {
    let waits = [7, 8, 20].map(|own_requests| {
        paused_runtime().block_on(async {
            let root = Pool::new(64);
            let tenant = root.keyed(8).get("tenant");
            burst(&root, 1000);
            settle().await;
            burst(&tenant, own_requests);
            settle().await;
            timed(tenant.with_priority(Priority::High).reserve().map(drop)).await.1
        })
    });
    assert_eq!(waits, [8 * MILLISECOND; 3]);
}

#[test]
fn a_banned_key_refuses_its_waiters_and_later_callers() {
    paused(async {
        let (keyed, jobs) = (Pool::new(9).keyed(1), Jobs::default());
        jobs.hold(&keyed.get("banned"), [0]).await;
        let caller = waiter(&keyed.get("banned"), jobs.quick(1)).await;
        keyed.get("banned").release();
        assert_eq!(caller.answer().await, Err(Closed));
        jobs.finish([0]).await;
        assert_eq!(keyed.get("banned").try_submit(async {}), Err(Closed));
    });
}

#[test]
fn waiters_with_and_without_a_bound_leave_nothing_behind_for_later_keys() {
    paused(async {
        let pool = Pool::new(1);
        let _full = pool.try_reserve().unwrap();
        {
            let tenant = pool.subpool(4).keyed(4).get("tenant");
            let user = tenant.keyed(4).max_waiting(10).get("user");
            drop((suspended(tenant.reserve()), suspended(user.reserve())));
        }
        let key = pool.keyed(1).max_waiting(1).get("later");
        let _waiter = suspended(key.reserve());
        assert_eq!(key.reserve().await.err(), Some(Overload));
    });
}

#[test]
fn a_key_in_use_takes_new_bounds_when_it_is_next_got() {
    paused(async {
        let keyed = Pool::builder(1).queue(9).build().unwrap().keyed(1);
        let _slot = keyed.get(0).try_reserve().unwrap();
        assert_eq!(fill_queue(&keyed.queue(2).get(0)), 2);
        let key = keyed.max_waiting(0).get(0);
        assert_eq!(key.reserve().await.err(), Some(Overload));
        assert_eq!(fill_queue(&key), 2);
    });
}

#[test]
fn a_key_at_its_own_bound_on_the_queue_leaves_the_room_to_waiters_behind_it() {
    paused(async {
        let root = Pool::builder(1).queue(2).build().unwrap();
        let (keyed, _slot) = (root.keyed(1).queue(1), root.try_reserve().unwrap());
        assert_eq!(fill_queue(&keyed.get(0)), 1);
        let queued = root.try_spawn(async {}).unwrap();
        let at_its_bound = waiter(&keyed.get(0), async {}.boxed()).await;
        let behind = waiter(&keyed.get(1), async {}.boxed()).await;
        queued.abort();
        assert_eq!((behind.answer().await, at_its_bound.is_waiting().await), (Ok(()), true));
    });
}

#[test]
fn room_in_the_queue_goes_to_the_key_that_has_least_of_it() {
    paused(async {
        let root = Pool::builder(1).queue(2).build().unwrap();
        let (keyed, _slot) = (root.keyed(1), root.try_reserve().unwrap());
        let [noisy, quiet] = [0, 1].map(|key| keyed.get(key));
        let of_noisy = noisy.try_spawn(async {}).unwrap();
        let of_root = root.try_spawn(async {}).unwrap();
        let first = waiter(&noisy, async {}.boxed()).await;
        let second = waiter(&quiet, async {}.boxed()).await;
        of_root.abort();
        assert_eq!((second.answer().await, first.is_waiting().await), (Ok(()), true));
        of_noisy.abort();
        assert_eq!(first.answer().await, Ok(()));
    });
}

#[test]
fn a_neighbour_makes_way_only_if_it_has_twice_the_waiters_that_the_caller_would() {
    paused_each([(3, false), (4, true)], async |(theirs, makes_way)| {
        let root = Pool::builder(1).max_waiting(theirs + 1).build().unwrap();
        let (keyed, _slot) = (root.keyed(1), root.try_reserve().unwrap());
        let [noisy, quiet] = [0, 1].map(|key| keyed.get(key));
        let _flood = Vec::from_iter((0..theirs).map(|_| suspended(noisy.reserve())));
        let _first = suspended(quiet.reserve());
        let second = Way::Reserve.call(&quiet, async {}.boxed()).await;
        assert_eq!(second.is_waiting().await, makes_way);
    });
}

#[test]
fn a_key_at_its_own_bound_on_waiters_displaces_nobody_of_a_flood_outside_it() {
    paused(async {
        let root = Pool::builder(1).max_waiting(99).build().unwrap();
        let (key, _slot) = (root.keyed(1).max_waiting(1).get(0), root.try_reserve().unwrap());
        let _flood = [(); 9].map(|()| suspended(root.reserve()));
        let _first = suspended(key.reserve());
        assert_eq!(key.reserve().await.err(), Some(Overload));
        assert_eq!(root.waiting(), 10);
    });
}

#[test]
fn an_urgent_caller_of_a_key_that_does_not_flood_displaces_the_lowest_waiter_of_all() {
    paused(async {
        let root = Pool::builder(1).max_waiting(2).build().unwrap();
        let (keyed, _slot) = (root.keyed(1), root.try_reserve().unwrap());
        let (key, humble) = (keyed.get(0), keyed.get(1).with_priority(Priority::Low));
        let urgent = key.with_priority(Priority::High);
        let (own, lowest) = (suspended(key.reserve()), suspended(humble.reserve()));
        let _urgent = suspended(urgent.reserve());
        assert_eq!((own.is_woken(), lowest.is_woken()), (false, true));
    });
}

#[test]
fn a_waiter_that_moves_up_to_an_overloaded_line_is_shed_by_that_lines_clock() {
    paused(async {
        let root = codel_pool();
        let (key, _all) = (root.keyed(1).get(0), root.with_weight(1000).try_reserve().unwrap());
        assert_eq!(root.reserve().await.err(), Some(Overload));
        let _first = Way::Reserve.call(&key, async {}.boxed()).await;
        let (second, waited) = timed(key.reserve()).await;
        assert_eq!((second.err(), waited), (Some(Overload), 9 * MILLISECOND));
    });
}

#[test]
fn raising_a_keys_bound_on_the_queue_admits_its_waiter() {
    paused(async {
        let keyed = Pool::builder(1).queue(9).build().unwrap().keyed(1);
        let key = keyed.queue(1).get(0);
        let _slot = key.try_reserve().unwrap();
        assert_eq!(fill_queue(&key), 1);
        let caller = waiter(&key, async {}.boxed()).await;
        keyed.queue(2).get(0);
        assert_eq!(caller.answer().await, Ok(()));
    });
}
