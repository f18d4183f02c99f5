//! The cost of a waiter as the line grows. Half of them cancel, and the rest are served.

use formic::Pool;
use futures::poll;
use tokio::{sync::Semaphore, task::unconstrained};

use super::{
    Workload, duel,
    jobs::tally,
    shape::{Callers, Sample, Shape},
};

const SHAPE: Shape = Shape::CURRENT.callers(Callers::BlockOn).capacity(1).jobs(100_000);

pub fn workloads() -> Vec<Workload> {
    let row = |length| {
        let formic = move |shape: Shape| async move {
            let pool = Pool::new(shape.capacity);
            lines(shape, length, || async { pool.reserve().await.unwrap() }).await
        };
        let acquire = move |shape: Shape| async move {
            let slots = Semaphore::new(shape.capacity);
            lines(shape, length, || async { slots.acquire().await.unwrap() }).await
        };
        let label = format!("scaling/{length}waiters");
        Workload::new(&label, SHAPE, duel(formic, "semaphore", acquire))
    };
    [1_000, 10_000, 100_000, 1_000_000].map(row).into()
}

/// Forms and clears as many lines of `length` as it takes to reach the shape's job count.
async fn lines<F: Future>(shape: Shape, length: usize, acquire: impl Fn() -> F) -> Sample {
    let lines = shape.jobs.div_ceil(length);
    let work = async {
        for _ in 0..lines {
            let only_slot = acquire().await;
            let mut line = Vec::with_capacity(length);
            for _ in 0..length {
                let mut waiter = Box::pin(acquire());
                assert!(poll!(&mut waiter).is_pending());
                line.push(Some(waiter));
            }
            for cancelled in line.iter_mut().step_by(2) {
                *cancelled = None;
                tally();
            }
            drop(only_slot);
            for served in line.into_iter().flatten() {
                served.await;
                tally();
            }
        }
    };
    // On a spent budget, a waiter would be pending without having joined the line.
    shape.jobs(lines * length).time(unconstrained(work)).await
}
