//! Every operation at once, on real threads and the real clock, for as long as is asked:
//!
//! ```sh
//! SOAK_SECONDS=60 cargo test --release --test soak -- --nocapture
//! SOAK_JOBS=100000000 cargo test --release --test soak -- --nocapture
//! ```
//!
//! The default is two seconds. `SOAK_SEED` changes the calls that are made; how they interleave is
//! up to the machine.

mod alarm;
mod caller;
mod job;
mod nested;
mod phase;
mod records;
mod streams;
mod subject;
mod ways;

use std::alloc::System;
use std::time::{Duration, Instant};
use std::{env, thread};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::{Builder, Runtime};

use self::alarm::Alarm;
use self::phase::{Mode, Phase};
use self::subject::Subject;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const THREADS: [usize; 3] = [1, 2, 8];
/// The pools keep their tables at their largest size, up to a bound, which comes to about half this.
const MOST_BYTES_AT_REST: isize = 4 << 20;
/// The test's own thread keeps some buffers after the pools are gone.
const MOST_BYTES_LEFT: isize = 128 << 10;

#[test]
fn no_job_is_lost_and_no_limit_is_passed() {
    let alarm = Alarm::arm();
    let mut rng = SmallRng::seed_from_u64(setting("SOAK_SEED").unwrap_or(1));
    let (goal, bytes_before) = (Goal::from_env(), live_bytes());
    let mut total = 0;
    for threads in THREADS {
        let began = Instant::now();
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(4)
            .enable_time()
            .build()
            .unwrap();
        let subjects = Subject::all(runtime.handle());
        let (mut jobs, mut most_bytes) = (0, 0);
        while !goal.is_met(began, jobs) {
            for subject in &subjects {
                jobs += cycle(subject, &runtime, jobs, &alarm, &mut rng);
                most_bytes = most_bytes.max(live_bytes() - bytes_before);
                assert!(most_bytes < MOST_BYTES_AT_REST, "{most_bytes} bytes after {jobs} jobs");
            }
        }
        let seconds = began.elapsed().as_secs_f64();
        println!("{threads} threads: {jobs} jobs in {seconds:.1} s, {most_bytes} bytes at rest");
        total += jobs;
    }
    drop(alarm);
    let bytes_left = live_bytes() - bytes_before;
    println!("{total} jobs in all, {bytes_left} bytes left");
    assert!(bytes_left < MOST_BYTES_LEFT);
}

/// A disruptive phase, steady ones, and the end of every task. Returns the number of jobs accepted.
fn cycle(
    subject: &Subject,
    runtime: &Runtime,
    jobs_so_far: u64,
    alarm: &Alarm,
    rng: &mut SmallRng,
) -> u64 {
    // A short run gets many small phases, and a long one gets long ones too.
    let most_calls = (jobs_so_far / 16).clamp(1024, 100_000) as usize;
    // A lost wake-up only shows when no later call makes up for it, so most phases end soon.
    let phases = [(Mode::Disruptive, most_calls), (Mode::Steady, most_calls)]
        .into_iter()
        .chain([(Mode::Steady, 32); 8]);
    let mut jobs = 0;
    for (mode, most_calls) in phases {
        let phase = Phase::plan(subject, mode, rng.random_range(1..=most_calls), rng);
        let threads = runtime.metrics().num_workers();
        alarm.watch(format!("on {threads} threads, {:?}", phase.plan), subject);
        jobs += phase.run(runtime, rng);
    }

    alarm.watch(
        "waiting for the pool's tasks to end, and its keys to be forgotten".to_owned(),
        subject,
    );
    let by_release = !subject.options.expires || rng.random_ratio(3, 4);
    let root = subject.root();
    if by_release {
        runtime.block_on(root.release_timeout(Duration::MAX)).unwrap();
        assert_eq!(root.stats().workers, 0);
    }
    // A blocking thread is not a task, and forgets a key just after it has freed the slot.
    while runtime.metrics().num_alive_tasks() > 0 || subject.has_keys() {
        thread::yield_now();
    }
    root.reboot();
    subject.check_at_rest();
    jobs
}

/// When to stop. Each number of threads gets an equal share.
enum Goal {
    Seconds(u64),
    Jobs(u64),
}

impl Goal {
    fn from_env() -> Self {
        setting("SOAK_JOBS").map_or(Self::Seconds(setting("SOAK_SECONDS").unwrap_or(2)), Self::Jobs)
    }

    fn is_met(&self, began: Instant, jobs: u64) -> bool {
        match *self {
            Self::Seconds(all) => {
                began.elapsed() * THREADS.len() as u32 >= Duration::from_secs(all)
            }
            Self::Jobs(all) => jobs * THREADS.len() as u64 >= all,
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}

fn live_bytes() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.wrapping_sub(stats.bytes_deallocated) as isize
}
