//! One tenant never hurts another: seeded random traffic in virtual time, under every combination
//! of the options that tenants share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use formic::{Keyed, Pool, Priority, SubmitError};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep};

const PER_TENANT: usize = 4;
const SECONDS: u64 = 2;

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug)]
struct Options {
    queue: bool,
    max_waiting: bool,
    max_wait: bool,
    codel: bool,
    priorities: bool,
    weights: bool,
}

impl Options {
    /// Each combination, with a seed of its own.
    fn all() -> impl Iterator<Item = (Self, u64)> {
        (0..64).map(|bits| {
            let [queue, max_waiting, max_wait, codel, priorities, weights] =
                std::array::from_fn(|bit| bits >> bit & 1 == 1);
            (Self { queue, max_waiting, max_wait, codel, priorities, weights }, bits)
        })
    }

    fn pool(self, capacity: usize) -> Pool {
        let mut builder = Pool::builder(capacity).queue(if self.queue { 200 } else { 0 });
        if self.max_waiting {
            builder = builder.max_waiting(100);
        }
        if self.max_wait {
            builder = builder.max_wait(millis(200));
        }
        if self.codel {
            builder = builder.codel(millis(5), millis(100));
        }
        builder.build().unwrap()
    }
}

/// How one tenant calls.
#[derive(Clone, Copy)]
struct Traffic {
    /// The mean time between bursts, and the most calls in one.
    gap: Duration,
    burst: usize,
    priorities: &'static [Priority],
}

/// For each call in order, how long it waited to start, or why it was refused.
type Fates = Vec<Option<Result<Duration, SubmitError>>>;

impl Traffic {
    /// Each call is a job or a `run`, and takes 10 ms on average.
    fn start(
        self,
        (tenants, key): (Keyed<u64>, u64),
        options: Options,
        seed: u64,
    ) -> Arc<Mutex<Fates>> {
        let (fates, mut rng) = (Arc::new(Mutex::new(Fates::new())), StdRng::seed_from_u64(seed));
        let (record, end) = (fates.clone(), Instant::now() + Duration::from_secs(SECONDS));
        tokio::spawn(async move {
            while Instant::now() < end {
                for _ in 0..rng.random_range(1..=self.burst) {
                    let priority = *self.priorities.choose(&mut rng).unwrap();
                    let pool = tenants
                        .get(key)
                        .with_priority(if options.priorities { priority } else { Priority::Normal })
                        .with_weight(if options.weights { rng.random_range(1..=2) } else { 1 });
                    let takes = millis(2 * rng.random_range(1..=9));
                    tokio::spawn(call(pool, takes, rng.random(), record.clone()));
                }
                sleep(self.gap.mul_f64(rng.random_range(0.5..1.5))).await;
            }
        });
        fates
    }
}

async fn call(pool: Pool, takes: Duration, as_job: bool, fates: Arc<Mutex<Fates>>) {
    let number = fates.lock().unwrap().len();
    fates.lock().unwrap().push(None);
    let (arrived, record) = (Instant::now(), fates.clone());
    let work = async move {
        record.lock().unwrap()[number] = Some(Ok(arrived.elapsed()));
        sleep(takes).await;
    };
    if let Err(reason) = if as_job { pool.submit(work).await } else { pool.run(work).await } {
        fates.lock().unwrap()[number] = Some(Err(reason));
    }
}

/// The fates of the first tenant's calls, one second after the last of them.
fn play(options: Options, capacity: usize, tenants: &[Traffic], seed: u64) -> Fates {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let keyed = options.pool(capacity).keyed(PER_TENANT);
        let start = |(key, traffic): (u64, &Traffic)| {
            traffic.start((keyed.clone(), key), options, 99 * seed + key)
        };
        let fates = Vec::from_iter((0..).zip(tenants).map(start));
        sleep(Duration::from_secs(SECONDS + 1)).await;
        fates[0].lock().unwrap().clone()
    })
}

const ALL: &[Priority] = &[Priority::Low, Priority::Normal, Priority::High];

/// About three times what a tenant's limit allows.
fn flood(priorities: &'static [Priority]) -> Traffic {
    Traffic { gap: millis(10), burst: 20, priorities }
}

/// A priority is a choice to put work ahead of others, so these neighbours have no higher one than
/// the tenant whose calls are counted.
const NO_HIGHER: &[Priority] = &[Priority::Low, Priority::Normal];
const NO_LOWER: &[Priority] = &[Priority::Normal, Priority::High];

#[test]
fn while_the_root_has_slots_to_spare_a_flood_changes_nothing_for_a_neighbour() {
    for (options, seed) in Options::all() {
        // Only a full `max_waiting` sets one tenant's priorities against another's.
        let (ours, theirs) = if options.max_waiting { (NO_LOWER, NO_HIGHER) } else { (ALL, ALL) };
        let bursty = Traffic { gap: millis(150), burst: 12, priorities: ours };
        let alone = play(options, 100, &[bursty], seed);
        assert!(alone.iter().flatten().flatten().any(|waited| *waited > millis(10)));
        assert_eq!(play(options, 100, &[bursty, flood(theirs)], seed), alone, "{options:?}");
    }
}

#[test]
fn codel_still_sheds_an_overload_that_many_small_tenants_make_together() {
    let options = Options::all().map(|(options, _)| options).find(|options| options.codel).unwrap();
    let small = Traffic { gap: millis(100), burst: 1, priorities: ALL };
    let fates = play(options, 4, &[small; 200], 1);
    let (served, longest) =
        (fates.iter().flatten().flatten().count(), fates[5..].iter().flatten().flatten().max());
    assert!(served < fates.len() / 2 && longest <= Some(&millis(20)), "{fates:?}");
}

#[test]
fn when_the_root_is_full_a_tenant_that_asks_for_less_than_its_share_is_served() {
    for (options, seed) in Options::all() {
        // The capacity, the neighbours, their most calls in a burst, and the time between the quiet
        // tenant's bursts, which makes it ask for a third to a half of its share.
        for (capacity, neighbours, burst, gap) in [(10, 4, 12, 25), (4, 7, 6, 100), (6, 2, 6, 25)] {
            let quiet = Traffic { gap: millis(gap), burst: 2, priorities: NO_LOWER };
            let mut tenants = vec![quiet];
            tenants.resize(1 + neighbours, Traffic { burst, ..flood(NO_HIGHER) });
            let fates = play(options, capacity, &tenants, seed);
            let served = fates.iter().flatten().flatten().count();
            let case =
                format!("{served} of {} at capacity {capacity} with {options:?}", fates.len());
            assert!(served * 100 >= fates.len() * 95, "{case}");
        }
    }
}
