//! Calls that give results: `spawn`, `Group`, `map` and `map_unordered`.

use std::{fmt::Debug, hint::black_box, ops::Range, pin::pin};

use formic::Pool;
use futures::{Stream, StreamExt, stream};
use tokio::task::JoinSet;

use super::{
    Workload, across, chain, duel,
    jobs::{MakeJob, ready, with_result, yielding},
    limiters::Spawner,
    shape::{Sample, Shape},
};

const ONE_OWNER: [Shape; 4] =
    [Shape::BASE, Shape::BASE.capacity(1024), Shape::BLOCK_ON, Shape::CURRENT];

pub fn handles() -> Vec<Workload> {
    fn rows(label: &str, job: impl MakeJob) -> Vec<Workload> {
        across(label, [Shape::BASE, Shape::CROWD, Shape::CURRENT], |_| {
            let formic = move |shape| spawn_and_await(shape, job);
            duel(formic, "semaphore", move |shape| acquire_spawn_and_await(shape, job))
        })
    }
    chain([rows("spawn/ready", ready), rows("spawn/yield", yielding)])
}

async fn spawn_and_await(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls(Pool::new(shape.capacity), |pool, indices| async move {
        for index in indices {
            let handle = pool.spawn(with_result(job, index)).await.unwrap();
            assert_eq!(handle.await.unwrap(), index);
        }
    });
    run.await
}

async fn acquire_spawn_and_await(shape: Shape, job: impl MakeJob) -> Sample {
    let spawner = Spawner::new(shape.capacity);
    let run = shape.time_calls(spawner, |spawner, indices| async move {
        for index in indices {
            let handle = spawner.spawn((), with_result(job, index)).await;
            assert_eq!(handle.await.unwrap(), index);
        }
    });
    run.await
}

pub fn groups() -> Vec<Workload> {
    fn rows(label: &str, job: impl MakeJob) -> Vec<Workload> {
        across(label, ONE_OWNER, |_| {
            let formic = move |shape| group(shape, job);
            duel(formic, "joinset", move |shape| capped_join_set(shape, job))
        })
    }
    chain([rows("group/ready", ready), rows("group/yield", yielding)])
}

async fn group(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls(Pool::new(shape.capacity), |pool, indices| async move {
        let mut group = pool.group();
        for index in indices {
            group.spawn(job(index)).await.unwrap();
            // Results are taken as they come, as the capped `JoinSet` has to.
            while let Some(result) = group.try_join_next() {
                result.unwrap();
            }
        }
        while let Some(result) = group.join_next().await {
            result.unwrap();
        }
    });
    run.await
}

pub async fn capped_join_set(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls((), |(), indices| async move {
        let mut set = JoinSet::new();
        for index in indices {
            if set.len() == shape.capacity {
                set.join_next().await.unwrap().unwrap();
            }
            set.spawn(job(index));
        }
        set.join_all().await;
    });
    run.await
}

pub fn streams() -> Vec<Workload> {
    chain([mapped("ready", ready), mapped("yield", yielding)])
}

fn mapped(job_name: &str, job: impl MakeJob) -> Vec<Workload> {
    let job = move |index| with_result(job, index);
    let spawned = move |indices: Range<usize>| stream::iter(indices.map(job).map(tokio::spawn));

    let map = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| async move {
            consume(pool.map(stream::iter(indices), job)).await;
        })
    };
    let map_unordered = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| async move {
            consume(pool.map_unordered(stream::iter(indices), job)).await;
        })
    };
    let buffered = move |shape: Shape| {
        shape.time_calls(shape.capacity, move |capacity, indices| {
            consume(spawned(indices).buffered(capacity))
        })
    };
    let buffer_unordered = move |shape: Shape| {
        shape.time_calls(shape.capacity, move |capacity, indices| {
            consume(spawned(indices).buffer_unordered(capacity))
        })
    };
    chain([
        across(&format!("map/{job_name}"), ONE_OWNER, |_| duel(map, "spawn+buffer", buffered)),
        across(&format!("map_unordered/{job_name}"), ONE_OWNER, |_| {
            duel(map_unordered, "spawn+buffer", buffer_unordered)
        }),
    ])
}

pub async fn consume<T, E: Debug>(results: impl Stream<Item = Result<T, E>>) {
    let mut results = pin!(results);
    while let Some(result) = results.next().await {
        black_box(result.unwrap());
    }
}
