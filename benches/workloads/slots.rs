//! Calls that start no task: `run`, `reserve` and a refused `try_submit`.

use std::{hint::black_box, sync::Arc};

use formic::Pool;
use tokio::sync::Semaphore;

use super::{
    Contender, Role, Workload, across, chain, duel,
    jobs::{MakeJob, ready, tally, yielding},
    limiters::semaphore,
    shape::{Sample, Shape},
    suspending::Way,
};

/// These calls are quick, so it takes more of them to get a steady time.
pub const QUICK_CALLS: [Shape; 2] = [Shape::BASE.jobs(200_000), Shape::CROWD.jobs(200_000)];

/// More callers than slots: with jobs that yield, some always wait.
const CONTENDED: [Shape; 2] = [Shape::CROWD.capacity(8), Shape::CROWD];

pub struct Run;

impl Way for Run {
    const NAME: &str = "run";

    /// A caller has one call under way, so it takes twice as many callers as slots to fill the pool.
    fn shape(shape: Shape) -> Option<Shape> {
        (!shape.has_one_caller()).then(|| shape.tasks(2 * shape.capacity))
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        run(job)
    }
}

pub fn held() -> Vec<Workload> {
    chain([
        across("run/ready", QUICK_CALLS, |_| run(ready)),
        across("run/yield", CONTENDED, |_| run(yielding)),
        across("reserve/ready", QUICK_CALLS, |_| reserve(ready)),
        across("reserve/yield", CONTENDED, |_| reserve(yielding)),
    ])
}

fn run(job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| async move {
            for index in indices {
                pool.run(job(index)).await.unwrap();
            }
        })
    };
    let acquire = move |shape: Shape| {
        shape.time_calls(semaphore(shape.capacity), move |slots, indices| async move {
            for index in indices {
                let _permit = slots.acquire().await.unwrap();
                job(index).await;
            }
        })
    };
    duel(formic, "semaphore", acquire)
}

fn reserve(job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| async move {
            for index in indices {
                let _permit = pool.reserve().await.unwrap();
                job(index).await;
            }
        })
    };
    let acquire_owned = move |shape: Shape| {
        shape.time_calls(semaphore(shape.capacity), move |slots, indices| async move {
            for index in indices {
                let _permit = slots.clone().acquire_owned().await.unwrap();
                job(index).await;
            }
        })
    };
    duel(formic, "semaphore", acquire_owned)
}

pub fn refused() -> Vec<Workload> {
    let formic = |shape: Shape| async move {
        let pool = Pool::new(shape.capacity);
        let take_slot = |_| pool.try_reserve().unwrap();
        let _every_slot: Vec<_> = (0..shape.capacity).map(take_slot).collect();
        let is_refused = |pool: &Pool| pool.try_submit(ready(0)).is_err();
        refusals(shape, pool.clone(), is_refused).await
    };
    let owned = |shape| {
        let is_refused = |slots: &Arc<Semaphore>| slots.clone().try_acquire_owned().is_err();
        refusals(shape, semaphore(0), is_refused)
    };
    let borrowed = |shape| refusals(shape, semaphore(0), |slots| slots.try_acquire().is_err());
    across("refuse", QUICK_CALLS, |_| {
        let mut contenders = duel(formic, "try_acquire_owned", owned);
        contenders.push(Contender::new("try_acquire", Role::Peer, borrowed));
        contenders
    })
}

async fn refusals<L: Clone + Send + 'static>(
    shape: Shape,
    full: L,
    is_refused: impl Fn(&L) -> bool + Copy + Send + 'static,
) -> Sample {
    let run = shape.time_calls(full, |full, indices| async move {
        for _ in indices {
            assert!(is_refused(black_box(&full)));
            tally();
        }
    });
    run.await
}
