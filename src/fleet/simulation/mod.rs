//! Seeded simulations of the limiter, the client and the real script together.
//!
//! `FORMIC_SEEDS` sets how many seeds the random ones try.

mod faults;
mod process;
#[path = "../../../tests/fleet/support/redis_server.rs"]
mod redis_server;
mod shares;
mod store;
mod world;

use std::ops::Range;

use self::process::Spec;
use self::redis_server::RedisServer;
use self::world::{LEASE, RENEWAL, World};

fn seeds() -> Range<u64> {
    0..std::env::var("FORMIC_SEEDS").map_or(30, |count| count.parse().unwrap())
}

/// A world in which `specs` have joined a new name, and its first lease is over.
fn settled(server: &RedisServer, seed: u64, specs: impl IntoIterator<Item = Spec>) -> World {
    let mut world = World::new(server, seed, 0);
    for spec in specs {
        world.limit = world.limit.max(spec.limit);
        world.join(spec);
    }
    world.run_for(LEASE + RENEWAL * 2);
    world
}
