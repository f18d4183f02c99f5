//! Calls that give results: `spawn`, `Group`, `map` and `map_unordered`.

use std::{fmt::Debug, hint::black_box, pin::pin};

use formic::Pool;
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::task::JoinSet;

use super::{
    Contender, Workload, across, chain, duel,
    jobs::{MakeJob, ready, tally, with_result, yielding},
    limiters::{Spawner, semaphore},
    shape::{Callers, Sample, Shape},
    suspending::Way,
};

const ONE_OWNER: [Shape; 4] =
    [Shape::BASE, Shape::BASE.capacity(1024), Shape::BLOCK_ON, Shape::CURRENT];

pub struct MapUnordered;

impl Way for MapUnordered {
    const NAME: &str = "map_unordered";

    fn shape(shape: Shape) -> Option<Shape> {
        shape.has_one_caller().then_some(shape)
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        unordered(job)
    }
}

pub struct TryForEach;

impl Way for TryForEach {
    const NAME: &str = "try_for_each";

    fn shape(shape: Shape) -> Option<Shape> {
        MapUnordered::shape(shape)
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        let formic = move |shape: Shape| {
            shape.time_calls(Pool::new(shape.capacity), move |pool, indices| async move {
                pool.try_for_each(indices, |index| job(index).map(Ok::<_, ()>)).await.unwrap();
            })
        };
        duel(formic, "spawn+buffer", move |shape| spawn_buffer_unordered(shape, job))
    }
}

pub struct Group;

impl Way for Group {
    const NAME: &str = "group";

    fn shape(shape: Shape) -> Option<Shape> {
        MapUnordered::shape(shape)
    }

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        duel(move |shape| group(shape, job), "joinset", move |shape| capped_join_set(shape, job))
    }
}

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
            let handle = spawner.spawn((), || with_result(job, index)).await;
            assert_eq!(handle.await.unwrap(), index);
        }
    });
    run.await
}

pub fn groups() -> Vec<Workload> {
    chain([
        across("group/ready", ONE_OWNER, |_| Group::contenders(ready)),
        across("group/yield", ONE_OWNER, |_| Group::contenders(yielding)),
    ])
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
    chain([
        across("map/ready", ONE_OWNER, |_| ordered(ready)),
        across("map/yield", ONE_OWNER, |_| ordered(yielding)),
        across("map_unordered/ready", ONE_OWNER, |_| unordered(ready)),
    ])
}

fn ordered(job: impl MakeJob) -> Vec<Contender> {
    let map = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| {
            consume(pool.map(stream::iter(indices), job))
        })
    };
    let buffered = move |shape: Shape| {
        shape.time_calls(shape.capacity, move |capacity, indices| {
            consume(stream::iter(indices.map(job).map(tokio::spawn)).buffered(capacity))
        })
    };
    duel(map, "spawn+buffer", buffered)
}

fn unordered(job: impl MakeJob) -> Vec<Contender> {
    let map_unordered = move |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), move |pool, indices| {
            consume(pool.map_unordered(stream::iter(indices), job))
        })
    };
    duel(map_unordered, "spawn+buffer", move |shape| spawn_buffer_unordered(shape, job))
}

async fn spawn_buffer_unordered(shape: Shape, job: impl MakeJob) -> Sample {
    let run = shape.time_calls(shape.capacity, move |capacity, indices| {
        consume(stream::iter(indices.map(job).map(tokio::spawn)).buffer_unordered(capacity))
    });
    run.await
}

pub fn blocking() -> Vec<Workload> {
    /// About a microsecond of work.
    fn closure(index: usize) -> usize {
        tally();
        (0..1000).fold(index, |sum, term| black_box(sum + term))
    }
    let map_blocking = |shape: Shape| {
        shape.time_calls(Pool::new(shape.capacity), |pool, indices| {
            consume(pool.map_blocking(stream::iter(indices), closure))
        })
    };
    let spawn_blocking = |shape: Shape| {
        shape.time_calls(semaphore(shape.capacity), |slots, indices| async move {
            let mut handles = Vec::with_capacity(indices.len());
            for index in indices {
                let permit = slots.clone().acquire_owned().await.unwrap();
                handles.push(tokio::task::spawn_blocking(move || (closure(index), drop(permit)).0));
            }
            consume(stream::iter(handles).then(|handle| handle)).await;
        })
    };
    let shapes = [2, 8, 64].map(|capacity| Shape::BASE.jobs(10_000).capacity(capacity));
    let shapes = shapes.into_iter().flat_map(|shape| [shape, shape.callers(Callers::BlockOn)]);
    across("blocking", shapes, |_| duel(map_blocking, "semaphore", spawn_blocking))
}

pub async fn consume<T, E: Debug>(results: impl Stream<Item = Result<T, E>>) {
    let mut results = pin!(results);
    while let Some(result) = results.next().await {
        black_box(result.unwrap());
    }
}
