//! Who gets the slots, how soon, and for how many calls.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::process::Spec;
use super::redis_server::RedisServer;
use super::world::{LEASE, RENEWAL, World};
use super::{seeds, settled};

/// The longest job of `Spec::new`, and a few round trips.
const ONE_JOB: Duration = Duration::from_millis(70);

/// What each would get if slots could be divided.
fn max_min_fair(limit: usize, demands: &[usize]) -> Vec<f64> {
    let shares = |level: f64| demands.iter().map(move |&demand| level.min(demand as f64));
    let levels = (0..=limit * 100).map(|hundredths| hundredths as f64 / 100.0);
    let highest = levels.take_while(|&level| shares(level).sum::<f64>() <= limit as f64).last();
    shares(highest.unwrap()).collect()
}

/// The longest that any process has gone without starting a job, from `since` until now.
fn longest_wait(world: &World, since: Duration) -> Duration {
    let waits = world.members.iter().flat_map(|member| {
        let starts = || member.starts.iter().copied().filter(|&start| start > since);
        starts().chain([world.now]).zip([since].into_iter().chain(starts())).map(|(b, a)| b - a)
    });
    waits.max().unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn shares_are_max_min_fair_and_a_steady_load_only_renews() {
    let server = RedisServer::start();
    for seed in seeds() {
        let mut random = StdRng::seed_from_u64(seed);
        let (limit, count) = (random.random_range(8..40), random.random_range(1..8));
        let mut world = settled(&server, seed, vec![Spec::new(limit, 0); count]);
        for _ in 0..3 {
            let mut demand = || random.random_range(0..limit) / random.random_range(1..6);
            let demands: Vec<_> = (0..count).map(|_| demand()).collect();
            demands.iter().enumerate().for_each(|(id, &callers)| world.set_callers(id, callers));
            world.run_for(RENEWAL * 3);

            let before = world.calls();
            world.run_for(RENEWAL * 3);
            assert!(world.calls() - before <= count * 4, "seed {seed}: {demands:?}");
            let used: Vec<_> = (0..count).map(|id| world.slots(id).min(demands[id])).collect();
            let fair = max_min_fair(limit, &demands);
            let is_near = |(&used, fair): (&usize, &f64)| (used as f64 - fair).abs() <= 1.0;
            assert!(used.iter().zip(&fair).all(is_near), "seed {seed}: {used:?} of {demands:?}");
            assert_eq!(used.iter().sum::<usize>(), limit.min(demands.iter().sum()), "seed {seed}");
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_load_that_comes_and_goes_under_the_limit_makes_few_calls() {
    let server = RedisServer::start();
    let uneven = |callers| Spec { job_ms: 1..20, pause_ms: 0..200, ..Spec::new(50, callers) };
    // The peaks of these add up to about the limit.
    let even = Spec { job_ms: 20..21, pause_ms: 80..240, ..Spec::new(50, 50) };
    for specs in [[200, 10, 10, 10].map(uneven).into(), vec![even; 4]] {
        let mut world = settled(&server, 0, specs);
        let jobs = |world: &World| world.members.iter().map(|it| it.starts.len()).sum::<usize>();
        let (calls_before, jobs_before) = (world.calls(), jobs(&world));
        world.run_for(RENEWAL * 20);
        let (calls, jobs) = (world.calls() - calls_before, jobs(&world) - jobs_before);
        assert!(jobs > 20_000 && calls * 100 < jobs, "{calls} calls for {jobs} jobs");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn one_job_more_than_the_grant_does_not_wait_for_a_renewal() {
    let server = RedisServer::start();
    let long = Spec { job_ms: 60_000..60_001, ..Spec::new(20, 0) };
    let mut world = settled(&server, 0, vec![long; 2]);
    for callers in 1..=20 {
        world.set_callers(0, callers);
        assert!(world.run_until(ONE_JOB, |it| it.members[0].starts.len() == callers), "{callers}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_idle_process_waits_for_one_job_of_a_busy_one() {
    let server = RedisServer::start();
    for limit in [1, 2, 20] {
        let mut world = settled(&server, 0, [Spec::new(limit, 50), Spec::new(limit, 0)]);
        for round in 0..10 {
            assert_eq!(world.slots(0), limit);
            world.set_callers(1, 1);
            assert!(world.run_until(ONE_JOB, |it| it.members[1].starts.len() > round), "{limit}");
            world.set_callers(1, 0);
            let time = world.millis(600..1600);
            world.run_for(time);
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn more_processes_than_slots_take_turns() {
    let server = RedisServer::start();
    for (limit, job_ms, longest) in [(1, 5..15, 1500), (3, 20..60, 1500), (3, 1500..2500, 9000)] {
        let spec = Spec { job_ms, ..Spec::new(limit, 5) };
        let mut world = settled(&server, 0, vec![spec; 12]);
        let (since, calls, work) = (world.now, world.calls(), world.work);
        world.run_for(RENEWAL * 30);
        let wait = longest_wait(&world, since);
        assert!(wait < Duration::from_millis(longest), "{wait:?} at limit {limit}");
        assert!(world.calls() - calls < 30 * 50, "{} calls", world.calls() - calls);
        let used = (world.work - work).div_duration_f64(RENEWAL * 30) / limit as f64;
        assert!(used > 0.95, "{used} in use at limit {limit}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn heavy_jobs_gather_their_slots_in_one_process_at_a_time() {
    let server = RedisServer::start();
    for seed in seeds() {
        let mut random = StdRng::seed_from_u64(seed);
        let mut spec = |most| Spec { weight: random.random_range(1..=most), ..Spec::new(10, 12) };
        let mut world = settled(&server, seed, [spec(12), spec(12), spec(4), spec(1)]);
        let since = world.now;
        world.run_for(RENEWAL * 8);
        let wait = longest_wait(&world, since);
        assert!(wait < (RENEWAL + ONE_JOB) * 3, "seed {seed}: {wait:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_takes_no_more_than_its_own_pool_can_run() {
    let server = RedisServer::start();
    let world = settled(&server, 0, [Spec { parent: 3, ..Spec::new(20, 50) }, Spec::new(20, 50)]);
    assert_eq!((world.slots(0), world.slots(1)), (3, 17));
}

#[test]
#[ignore = "needs redis-server"]
fn one_of_fifty_waiting_processes_calls_when_a_slot_comes_free() {
    let server = RedisServer::start();
    let spec = Spec { job_ms: 3500..3501, ..Spec::new(1, 1) };
    let mut world = settled(&server, 0, vec![spec; 51]);
    let first = world.members.iter().position(|member| !member.starts.is_empty()).unwrap();
    let end = world.members[first].starts[0] + Duration::from_millis(3500);
    world.run_for(end - world.now);

    let before = world.calls();
    world.run_for(ONE_JOB);
    assert_eq!(world.members.iter().filter(|member| !member.starts.is_empty()).count(), 2);
    assert!(world.calls() - before <= 3, "{} calls", world.calls() - before);
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_that_joins_while_every_slot_is_out_gets_none() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec { job_ms: 20_000..20_001, ..Spec::new(8, 8) }]);
    let newcomer = world.join(Spec::new(8, 8));
    assert!(!world.run_until(LEASE * 3, |world| world.slots(newcomer) > 0));
    assert!(world.run_until(LEASE, |world| world.slots(newcomer) == 4));
}

#[test]
#[ignore = "needs redis-server"]
fn the_limit_does_not_flap_while_two_releases_overlap() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, vec![Spec::new(50, 60); 3]);
    let limits = |world: &World| -> Vec<_> {
        let grants = world.members.iter().filter_map(|member| member.process.grant(world.now));
        grants.map(|grant| grant.capacity).collect()
    };
    // Three processes that declare 20 replace the three, one by one, and are then rolled back.
    for (old, declared) in [20, 20, 20, 50, 50, 50].into_iter().enumerate() {
        world.join(Spec::new(declared, 60));
        world.run_for(RENEWAL);
        world.limit = 20;
        assert!(!world.run_until(LEASE, |world| limits(world).iter().any(|&limit| limit != 20)));
        assert_eq!((0..old + 4).map(|id| world.slots(id)).sum::<usize>(), 20);
        world.limit = if old == 5 { 50 } else { 20 };
        world.drain(old);
    }
    world.run_for(RENEWAL * 2);
    assert_eq!(limits(&world), [50; 3]);
    assert_eq!((6..9).map(|id| world.slots(id)).sum::<usize>(), 50);
}

#[test]
#[ignore = "needs redis-server"]
fn slots_move_by_renewals_alone_when_every_hint_is_lost() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec::new(10, 20), Spec::new(10, 0)]);
    world.faults.lost_hint = 1.0;
    world.set_callers(1, 20);
    assert!(world.run_until(RENEWAL + ONE_JOB, |world| world.slots(0) == 5));
    assert!(world.run_until(RENEWAL + ONE_JOB, |world| world.slots(1) == 5));
}
