//! The limit holds whatever goes wrong, and all of it is usable afterwards.

use std::time::Duration;

use rand::Rng;

use super::process::{Process, Spec};
use super::redis_server::RedisServer;
use super::store::Snapshot;
use super::world::{Faults, LEASE, RENEWAL, World};
use super::{seeds, settled};

const HOUR: Duration = Duration::from_secs(3600);
const FEW_ROUND_TRIPS: Duration = Duration::from_millis(20);

fn random_spec(world: &mut World, long_jobs: bool) -> Spec {
    let (limit, random) = (world.limit, &mut world.random);
    Spec {
        parent: if random.random_bool(0.2) { random.random_range(1..=limit) } else { usize::MAX },
        weight: if random.random_bool(0.2) { random.random_range(1..=limit + 1) } else { 1 },
        job_ms: if long_jobs && random.random() { 50..8000 } else { 50..1400 },
        pause_ms: 0..random.random_range(1..2000),
        clock_offset: HOUR * random.random_range(0..3),
        clock_rate: random.random_range(0.99..1.01),
        ..Spec::new(limit, random.random_range(0..limit * 2))
    }
}

fn random_fault(world: &mut World, saved: &mut Snapshot, long_jobs: bool) {
    let id = world.random.random_range(0..world.members.len());
    let until = world.now + world.millis(0..9000);
    match world.random.random_range(0..14) {
        0 | 1 => world.members[id].frozen_until = until.max(world.members[id].frozen_until),
        2 | 3 => world.members[id].cut_off_until = until,
        4 => world.members.iter_mut().for_each(|member| member.cut_off_until = until),
        5 => world.store.restore(&Snapshot::new()),
        // A restart from old data, or a failover to a replica that lags and has another clock.
        6 => {
            world.store.restore(saved);
            world.store.server += 1;
            world.store.epoch = world.store.epoch + HOUR * world.random.random_range(0..3) - HOUR;
        }
        7 | 8 => *saved = world.store.snapshot(),
        9 | 10 => {
            if world.random.random() {
                world.kill(id)
            } else {
                world.drain(id)
            }
            let spec = random_spec(world, long_jobs);
            world.join(spec);
        }
        _ => {
            let callers = world.random.random_range(0..world.limit * 2);
            world.set_callers(id, callers);
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_limit_holds_through_random_faults_and_is_usable_after_them() {
    let server = RedisServer::start();
    for seed in seeds() {
        let (limit, long_jobs) = ([1, 2, 5, 12][seed as usize % 4], seed % 3 == 0);
        let (mut world, mut saved) = (World::new(&server, seed, limit), Snapshot::new());
        world.store.refuses_info = seed % 5 == 0;
        let chance = world.random.random_range(0.0..0.08);
        world.faults = Faults { lost: chance, late: chance, repeated: 0.2, lost_hint: chance };
        for _ in 0..world.random.random_range(2..7) {
            let spec = random_spec(&mut world, long_jobs);
            world.join(spec);
        }
        for _ in 0..40 {
            let time = world.millis(0..5000);
            world.run_for(time);
            random_fault(&mut world, &mut saved, long_jobs);
        }
        assert!(long_jobs || world.peak <= limit, "seed {seed}: a peak of {}", world.peak);

        world.faults = Faults::default();
        world.run_for(LEASE * 2);
        (0..world.members.len()).for_each(|id| world.drain(id));
        let last = world.join(Spec::new(limit, limit));
        let alone = |world: &World| {
            let mut others =
                world.members[..last].iter().filter(|it| it.frozen_until < Duration::MAX);
            world.slots(last) == limit && others.all(|it| it.process.wake_at(world.now).is_none())
        };
        assert!(world.run_until(HOUR, alone), "seed {seed}: the work never ended");
        world.run_for(LEASE * 2);
        assert_eq!((world.slots(last), world.store.processes()), (limit, 1), "seed {seed}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_process_has_its_slots_for_a_lease_at_most() {
    let server = RedisServer::start();
    for seed in seeds() {
        let mut world = settled(&server, seed, [Spec::new(10, 20), Spec::new(10, 20)]);
        let time = world.millis(0..1000);
        world.run_for(time);
        world.kill(0);
        assert!(world.run_until(LEASE + FEW_ROUND_TRIPS, |world| world.slots(1) == 10), "{seed}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn clocks_an_hour_apart_change_nothing() {
    let server = RedisServer::start();
    let starts = [Duration::ZERO, HOUR].map(|apart| {
        let specs = (0..3).map(|id| Spec { clock_offset: apart * id, ..Spec::new(6, 10) });
        let world = settled(&server, 0, specs);
        world.members.into_iter().map(|member| member.starts).collect::<Vec<_>>()
    });
    assert!(starts[0].iter().all(|starts| starts.len() > 50));
    assert_eq!(starts[0], starts[1]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_step_of_the_stores_clock_expires_nobody() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec::new(10, 20), Spec::new(10, 20)]);
    for epoch in [world.store.epoch + HOUR, world.store.epoch - HOUR] {
        world.store.epoch = epoch;
        assert!(!world.run_until(LEASE * 2, |world| (world.slots(0), world.slots(1)) != (5, 5)));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_of_five_leases_stays_alone_through_outages_of_the_store() {
    let server = RedisServer::start();
    let outages: [fn(&mut World); 3] = [
        |_| {},
        |world| world.store.restore(&Snapshot::new()),
        // The store is away for two leases, and the waiter is the first to reach it again.
        |world| {
            world.members[0].cut_off_until = world.now + LEASE * 2 + RENEWAL / 5;
            world.members[1].cut_off_until = world.now + LEASE * 2 - RENEWAL * 2;
        },
    ];
    for outage in outages {
        let mut world = settled(&server, 0, [Spec { job_ms: 25_000..25_001, ..Spec::new(1, 1) }]);
        let waiter = world.join(Spec::new(1, 1));
        world.run_for(RENEWAL);
        outage(&mut world);
        assert!(world.run_until(LEASE * 5, |world| !world.members[waiter].starts.is_empty()));
        assert_eq!(world.peak, 1);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn work_that_outlasts_its_lease_is_booked_when_its_process_returns() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec { job_ms: 60_000..60_001, ..Spec::new(10, 8) }]);
    let other = world.join(Spec::new(10, 20));
    world.members[0].cut_off_until = world.now + LEASE * 2;
    assert!(world.run_until(LEASE * 2, |world| world.slots(other) == 10));
    assert!(world.run_until(LEASE * 2, |world| world.slots(other) == 2));
    assert!(!world.run_until(LEASE, |world| world.slots(other) != 2));
}

#[test]
#[ignore = "needs redis-server"]
fn a_flush_stops_no_work_and_keeps_the_stored_limit() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec::new(50, 60), Spec::new(50, 60)]);
    world.set_limit(Some(20));
    world.run_for(RENEWAL / 2);
    world.limit = 20;
    world.store.restore(&Snapshot::new());
    let newcomer = world.join(Spec::new(50, 60));
    assert!(!world.run_until(LEASE - FEW_ROUND_TRIPS, |it| it.slots(0) + it.slots(1) != 20));
    world.run_for(RENEWAL);
    assert!(world.slots(newcomer) >= 6);
}

#[test]
#[ignore = "needs redis-server"]
fn a_claim_that_expires_on_its_way_to_an_emptied_store_is_not_used() {
    let server = RedisServer::start();
    let mut world = settled(&server, 0, [Spec::new(1, 0)]);
    let process = &mut world.members[0].process;
    let deadline = process.true_time(process.grant(world.now).unwrap().deadline);
    let request = process.poll(deadline - FEW_ROUND_TRIPS).unwrap();

    // By now the store may have given the slot to another process, before it was emptied.
    let arrival = deadline + LEASE / 2;
    world.store.restore(&Snapshot::new());
    let (reply, _) = world.store.call(arrival, &request.args("0", LEASE));
    assert_eq!(reply.unwrap().slots, 1);
    process.answer(arrival, reply);
    assert_eq!(process.grant(arrival), None);
    assert_eq!(process.poll(arrival).unwrap().claimed, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn twenty_thousand_processes_come_and_go_and_leave_nothing() {
    let server = RedisServer::start();
    let mut world = World::new(&server, 0, 50);
    let mut process = Process::new(Spec::new(50, 0), LEASE);
    let join = process.poll(Duration::ZERO).unwrap();
    let mut spent = Vec::new();
    for id in 0..20_000 {
        // Each is killed after its first call, so ten are known at any time.
        world.store.call(LEASE / 10 * id, &join.args(&id.to_string(), LEASE));
        if id % 2000 == 1999 {
            assert_eq!(world.store.processes(), 10);
            spent.push(server.cost_of(&["hgetall", "hset", "hdel"]).0);
        }
    }
    // Commands, and not time, which depends on what else the machine is doing.
    assert!(spent[9] - spent[8] <= (spent[1] - spent[0]) * 11 / 10, "{spent:?}");
}
