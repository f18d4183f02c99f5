//! Jobs that hold some state and suspend once, as most real jobs do, through every way in.

use std::{hint::black_box, time::Duration};

use super::{
    Contender, Workload,
    backends::{Backend, ask_echo, ask_replier},
    jobs::{MakeJob, tally},
    shape::{Callers, Shape, Threads},
};

/// A way into the pool, and its peers.
pub trait Way {
    const NAME: &str;

    /// What it runs in place of `shape`, if anything.
    fn shape(shape: Shape) -> Option<Shape> {
        Some(shape)
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender>;
}

/// A job that captures `BYTES` of state, and keeps it across `wait`.
fn job<const BYTES: usize, F>(
    wait: impl Fn() -> F + Copy + Send + Sync + Unpin + 'static,
) -> impl MakeJob
where
    F: Future<Output = ()> + Send + 'static,
{
    move |index| {
        let state = [index as u8; BYTES];
        async move {
            wait().await;
            black_box(&state);
            tally();
        }
    }
}

/// Every kind of wait, at each capacity and from each kind of caller. The sizes take turns.
pub fn grid<W: Way>() -> Vec<Workload> {
    let sleep = || tokio::time::sleep(Duration::from_millis(1));
    let base = Shape::BASE;
    let capacities = [4, 64, 1_000, 10_000];
    // A slot can end one sleep in about two milliseconds.
    let sleeps = |capacity: usize| base.capacity(capacity).jobs((40 * capacity).min(40_000));
    let replies = |capacity| base.capacity(capacity).backend(Backend::Replier);
    let echoes = |capacity| base.capacity(capacity).backend(Backend::Echo).jobs(4_000);
    let mut all = rows::<W, _>("reply", ask_replier, &capacities.map(replies));
    all.extend(rows::<W, _>(
        "yield",
        tokio::task::yield_now,
        &capacities.map(|n| base.capacity(n)),
    ));
    all.extend(rows::<W, _>("timer", sleep, &capacities.map(sleeps)));
    all.extend(rows::<W, _>("socket", ask_echo, &[4, 64].map(echoes)));
    all
}

fn rows<W: Way, F>(
    kind: &str,
    wait: impl Fn() -> F + Copy + Send + Sync + Unpin + 'static,
    shapes: &[Shape],
) -> Vec<Workload>
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut rows = Vec::new();
    for (step, &shape) in shapes.iter().enumerate() {
        let fed_by = [shape.callers(Callers::BlockOn), shape, shape.tasks(100)];
        let on_one_thread = (shape.capacity == 64).then(|| shape.threads(Threads::Current));
        for (turn, shape) in fed_by.into_iter().chain(on_one_thread).enumerate() {
            let Some(shape) = W::shape(shape) else { continue };
            let (size, contenders) = match (step + turn) % 3 {
                0 => ("200B", W::contenders(job::<200, _>(wait))),
                1 => ("1KiB", W::contenders(job::<1024, _>(wait))),
                _ => ("4KiB", W::contenders(job::<4096, _>(wait))),
            };
            let label = format!("suspend/{}/{kind}/{size}", W::NAME);
            rows.push(Workload::new(&label, shape, contenders));
        }
    }
    rows
}
