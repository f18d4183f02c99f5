//! `submit` and `invoke` against every other way to run jobs under a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use formic::Pool;
use futures::{StreamExt, stream};
use tokio::task::{JoinSet, unconstrained};

use super::{
    Contender, Role, Workload, across, chain, duel,
    jobs::{MakeJob, computing, padded, ready, ready_1kib, sleeping, yielding},
    limiters::{Channel, Spawner, job_channel, queued_pool, task_pool},
    loads::{InSpan, Load, Mixed},
    results::capped_join_set,
    shape::{Sample, Shape, Threads},
    suspending::Way,
};

const CALLERS: [Shape; 3] = [Shape::BASE, Shape::CROWD, Shape::BLOCK_ON];
const ONE_AND_MANY: [Shape; 2] = [Shape::BASE, Shape::CROWD];

/// The benchmark of Go's ants.
const ANTS: Shape = Shape::BASE.jobs(1_000_000).capacity(50_000);

pub struct Submit;

impl Way for Submit {
    const NAME: &str = "submit";

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        let mut contenders = shared_limiters(job);
        contenders.retain(|contender| contender.role != Role::Peer);
        contenders
            .push(Contender::new("loops", Role::Reference, move |shape| bare_loops(shape, job)));
        contenders
    }
}

/// `capacity` tasks that make their own jobs: what any pool could reach if jobs came for free.
async fn bare_loops(shape: Shape, job: impl MakeJob) -> Sample {
    let work = async {
        let next = Arc::new(AtomicUsize::new(0));
        let mut loops = JoinSet::new();
        for _ in 0..shape.capacity {
            let next = next.clone();
            loops.spawn(async move {
                while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|&n| n < shape.jobs)
                {
                    job(index).await;
                }
            });
        }
        loops.join_all().await;
    };
    shape.time(work).await
}

pub fn tuned() -> Vec<Workload> {
    let grid = || {
        let on_both_runtimes = |shape: Shape| [shape, shape.threads(Threads::Current)];
        at_capacities([8, 64, 1024], CALLERS).flat_map(on_both_runtimes)
    };
    let compute = |label, micros, jobs| {
        let small_pool = Shape::BASE.capacity(8);
        let shapes = CALLERS.into_iter().chain([small_pool, Shape::CURRENT]);
        let job = computing(Duration::from_micros(micros));
        submit(label, job, shapes.map(|shape| shape.jobs(jobs)))
    };
    chain([
        submit("submit/ready", ready, grid()),
        submit("submit/1KiB", ready_1kib, grid()),
        submit("submit/yield", yielding, grid()),
        submit("submit/ants", sleeping, [ANTS]),
        compute("submit/compute10us", 10, 2_000),
        compute("submit/compute1ms", 1_000, 100),
        invoke("invoke/ready", ready, CALLERS),
        invoke("invoke/ready", ready, [Shape::CURRENT]),
        invoke("invoke/yield", yielding, ONE_AND_MANY),
        invoke("invoke/ants", sleeping, [ANTS]),
    ])
}

/// What `track_holders` costs, where nothing but the pool's own work hides it.
pub fn tracked() -> Vec<Workload> {
    let tracking = |capacity| Pool::builder(capacity).track_holders(true).build().unwrap();
    let shapes = CALLERS.into_iter().chain([Shape::CURRENT]);
    across("tracked/yield", shapes, |_| {
        let untracked = |shape| yielding.through(Pool::new, shape);
        duel(move |shape| yielding.through(tracking, shape), "untracked", untracked)
    })
}

pub fn untuned() -> Vec<Workload> {
    let odd = || at_capacities([3, 37, 1000], ONE_AND_MANY);
    let crowds = [3, 17, 1_000, 10_000].map(|tasks| Shape::BASE.tasks(tasks));
    let wide = ONE_AND_MANY.map(|shape| shape.threads(Threads::Multi(8)));
    let shapes = || odd().chain(crowds).chain(wide);
    let traced = ONE_AND_MANY.map(|shape| Shape { traced: true, ..shape });
    chain([
        submit("untuned/ready", ready, shapes()),
        submit("untuned/yield", yielding, shapes()),
        sized(padded::<15>),
        sized(padded::<16>),
        sized(padded::<17>),
        across("untuned/mixed", CALLERS, |_| shared_limiters(Mixed)),
        across("untuned/traced", traced, |_| shared_limiters(InSpan)),
    ])
}

fn at_capacities<const N: usize>(
    capacities: [usize; 3],
    shapes: [Shape; N],
) -> impl Iterator<Item = Shape> {
    let at = move |capacity| shapes.map(|shape| shape.capacity(capacity));
    capacities.into_iter().flat_map(at)
}

fn sized(job: impl MakeJob) -> Vec<Workload> {
    let label = format!("untuned/{}B", size_of_val(&job(0)));
    across(&label, ONE_AND_MANY, |_| shared_limiters(job))
}

fn submit(
    label: &str,
    job: impl MakeJob,
    shapes: impl IntoIterator<Item = Shape>,
) -> Vec<Workload> {
    across(label, shapes, |shape| {
        let mut contenders = shared_limiters(job);
        let unlimited = move |shape| spawn_all(shape, job);
        contenders.push(Contender::new("unlimited", Role::Reference, unlimited));
        // These two have one owner, so callers can't share their limit.
        if shape.has_one_caller() {
            let join_set = move |shape| capped_join_set(shape, job);
            let one_task = move |shape| in_one_task(shape, job);
            contenders.extend([
                Contender::new("joinset", Role::Peer, join_set),
                Contender::new("buffer_unordered", Role::Reference, one_task),
            ]);
        }
        contenders
    })
}

fn shared_limiters(load: impl Load) -> Vec<Contender> {
    vec![
        Contender::new("formic", Role::Formic, move |shape| load.through(Pool::new, shape)),
        Contender::new("formic-queue", Role::QueuedFormic, move |shape| {
            load.through(queued_pool, shape)
        }),
        spawner(load),
        Contender::new("channel", Role::QueuedPeer, move |shape| load.through(job_channel, shape)),
        Contender::new("task-pool", Role::Peer, move |shape| load.through(task_pool, shape)),
    ]
}

fn spawner(load: impl Load) -> Contender {
    Contender::new("semaphore", Role::MainPeer, move |shape| load.through(Spawner::new, shape))
}

/// With one function for all jobs, the channel carries bare arguments and boxes nothing.
fn invoke<const N: usize>(label: &str, job: impl MakeJob, shapes: [Shape; N]) -> Vec<Workload> {
    across(label, shapes, |_| {
        vec![
            Contender::new("formic", Role::Formic, move |shape| invoke_all(shape, Pool::new, job)),
            Contender::new("formic-queue", Role::QueuedFormic, move |shape| {
                invoke_all(shape, queued_pool, job)
            }),
            spawner(job),
            Contender::new("channel", Role::QueuedPeer, move |shape| send_all(shape, job)),
        ]
    })
}

async fn invoke_all(shape: Shape, make: fn(usize) -> Pool, job: impl MakeJob) -> Sample {
    let work = async {
        let function = make(shape.capacity).with_fn(job);
        let calls = shape.call(&function, |function, indices| async move {
            for index in indices {
                function.invoke(index).await.unwrap();
            }
        });
        calls.await;
        function.pool().wait_idle().await;
        function
    };
    shape.time(work).await
}

async fn send_all(shape: Shape, job: impl MakeJob) -> Sample {
    let work = async {
        let channel = Channel::new(shape.capacity, job);
        let calls = shape.call(&channel, |channel, indices| async move {
            for index in indices {
                channel.send(index).await;
            }
        });
        calls.await;
        channel.close().await;
    };
    shape.time(work).await
}

async fn spawn_all(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls((), |(), indices| async move {
        for handle in indices.map(job).map(tokio::spawn).collect::<Vec<_>>() {
            handle.await.unwrap();
        }
    });
    run.await
}

async fn in_one_task(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls((), |(), indices| {
        let jobs = stream::iter(indices.map(job));
        // Otherwise thousands of due timers share one budget, and are polled over and over.
        unconstrained(jobs.buffer_unordered(shape.capacity).collect())
    });
    run.await
}
