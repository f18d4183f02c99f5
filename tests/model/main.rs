//! Random scripts, played on a real pool with a paused clock.
//!
//! The seed is fixed. For other scripts, or more of them:
//!
//! ```sh
//! PROPTEST_RNG_SEED=7 PROPTEST_CASES=50000 cargo test --release --test model
//! ```

mod generate;
mod invariants;
mod rig;
mod script;
mod spec;
mod view;

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tokio::runtime::{Builder, Handle};
use tokio::task::yield_now;
use tokio::time::sleep;

use self::invariants::WorkerCount;
use self::rig::{Rig, duration};
use self::script::{Batch, Id, Script, Step, TICK};
use self::spec::Oracle;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2000,
        max_shrink_time: 3000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_pool_that_rests_between_steps_does_as_the_model(script in generate::predictable()) {
        play(&script, async |rig| {
            let (mut oracle, mut workers) = (Oracle::new(&script.setup), WorkerCount::default());
            for (id, step) in script.numbered_steps() {
                let Some(step) = rig.take(id, step) else { continue };
                rest_after(step).await;
                let view = rig.view();
                oracle.check(id, step, &rig.journal, &view);
                workers.check(&script.setup, rig, step, &view);
            }
        });
    }

    #[test]
    fn a_pool_that_is_hurried_keeps_its_invariants(
        script in generate::unpredictable(),
        gaps in vec(select(GAPS), 1..12),
    ) {
        play(&script, async |rig| {
            for ((id, step), &gap) in script.numbered_steps().zip(gaps.iter().cycle()) {
                rig.take(id, step);
                match gap {
                    Gap::None => {}
                    Gap::Yield => yield_now().await,
                    Gap::Look => invariants::check_bounds(&script, &rig.journal, &rig.view()),
                    Gap::Rest => {
                        rest_after(step).await;
                        invariants::check_at_rest(rig, &rig.view());
                    }
                }
            }
        });
    }
}

/// What comes between two steps of a hurried pool.
#[derive(Clone, Copy, Debug)]
enum Gap {
    None,
    Yield,
    /// Reading `stats()` takes the pool's lock, so it is not done after every step.
    Look,
    Rest,
}

const GAPS: &[Gap] = &[Gap::None, Gap::None, Gap::Yield, Gap::Yield, Gap::Look, Gap::Rest];

/// A paused clock only moves once no task can.
async fn rest_after(step: Step) {
    sleep(duration(if let Step::Sleep(millis) = step { millis } else { TICK })).await;
}

/// Takes the steps, lets all work end, and checks that nothing is lost or left.
fn play(script: &Script, take_steps: impl AsyncFnOnce(&mut Rig)) {
    let _watchdog = watchdog(script.clone());
    let rest = || sleep(duration(TICK));
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rig = Rig::new(&script.setup);
        take_steps(&mut rig).await;

        rig.finish_all();
        rest().await;
        // Before `unblock`, which would make up for a lost wake-up.
        invariants::check_at_rest(&rig, &rig.view());
        rig.unblock();
        rest().await;
        for batch in [Batch::Group].into_iter().chain(Batch::STREAMS) {
            rig.take(Id::MAX, Step::Collect(batch));
        }
        let view = rig.view();
        invariants::check_bounds(script, &rig.journal, &view);
        invariants::check_the_end(script, &rig.journal, &view);

        rig.forget_keys();
        rest().await;
        assert!(rig.view().keys.is_empty(), "idle keys outlive `forget`");

        drop(rig);
        rest().await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "tasks outlive the pool");
    });
}

/// Ends the process unless it is dropped soon. A pool that spins or deadlocks stops the clock.
fn watchdog(script: Script) -> mpsc::Sender<()> {
    let (playing, ended) = mpsc::channel();
    thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(10)) == Err(RecvTimeoutError::Timeout) {
            // `eprintln!` would be captured, and lost with the process.
            _ = writeln!(io::stderr(), "the pool hangs on {script:?}");
            process::exit(1);
        }
    });
    playing
}
