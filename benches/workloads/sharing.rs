//! A limit inside a limit: `subpool` and `keyed`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use formic::Pool;
use tokio::sync::Semaphore;

use super::{
    Contender, Workload, across, chain, duel,
    jobs::{MakeJob, ready, yielding},
    limiters::{Limiter, Spawner, semaphore},
    shape::{Sample, Shape},
};

const SHAPES: [Shape; 3] = [Shape::BASE, Shape::CROWD, Shape::CURRENT];

// Together the subpools have more slots than the parent, so both limits bind.
const SUBPOOLS: usize = 4;
const PER_SUBPOOL: usize = 32;
const PER_KEY: usize = 2;

pub fn subpools() -> Vec<Workload> {
    chain([
        across("subpool/ready", SHAPES, |_| subpool(ready)),
        across("subpool/yield", SHAPES, |_| subpool(yielding)),
    ])
}

fn subpool(job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| async move {
        let pool = Pool::new(shape.capacity);
        let subpools = [PER_SUBPOOL; SUBPOOLS].map(|limit| pool.subpool(limit));
        let calls = shape.call(&subpools, |subpools, indices| async move {
            for index in indices {
                subpools[index % SUBPOOLS].accept(job(index)).await;
            }
        });
        time_until_drained(shape, calls, &pool).await
    };
    let nested = move |shape: Shape| {
        let inner = [PER_SUBPOOL; SUBPOOLS].map(semaphore);
        two_semaphores(shape, job, move |index| inner[index % SUBPOOLS].clone())
    };
    duel(formic, "semaphores", nested)
}

/// Jobs take `count` keys in turn.
#[derive(Clone, Copy)]
struct Keys {
    count: usize,
    /// How many are in use before the run, and kept through it.
    live: usize,
}

pub fn keys() -> Vec<Workload> {
    let rows = |count| {
        let keys = Keys { count, live: 0 };
        let label = |job| format!("keyed/{job}/{count}keys");
        chain([
            across(&label("ready"), SHAPES, |_| keyed(keys, ready)),
            across(&label("yield"), SHAPES, |_| keyed(keys, yielding)),
        ])
    };
    chain([10, 1_000].map(rows))
}

pub fn live_keys() -> Vec<Workload> {
    let row = |count| {
        let contenders = keyed(Keys { count, live: count }, ready);
        let label = format!("scaling/{count}keys");
        Workload::new(&label, Shape::BASE.jobs(100_000), contenders)
    };
    [100, 1_000, 10_000, 100_000].map(row).into()
}

fn keyed(keys: Keys, job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| async move {
        let pool = Pool::new(shape.capacity);
        let keyed = Arc::new(pool.keyed(PER_KEY));
        let _live: Vec<_> = (0..keys.live).map(|key| keyed.get(key)).collect();
        let calls = shape.call(&keyed, |keyed, indices| async move {
            for index in indices {
                keyed.get(index % keys.count).accept(job(index)).await;
            }
        });
        time_until_drained(shape, calls, &pool).await
    };
    // The map never forgets a key, which spares it work that formic does.
    let map = move |shape: Shape| {
        let live = (0..keys.live).map(|key| (key, semaphore(PER_KEY)));
        let map = Arc::new(Mutex::new(HashMap::<_, _>::from_iter(live)));
        two_semaphores(shape, job, move |index| {
            let mut map = map.lock().unwrap();
            let entry = map.entry(index % keys.count);
            entry.or_insert_with(|| semaphore(PER_KEY)).clone()
        })
    };
    duel(formic, "semaphores", map)
}

/// Each job takes a permit of the semaphore that `inner` picks, then one of the global one.
async fn two_semaphores(
    shape: Shape,
    job: impl MakeJob,
    inner: impl Fn(usize) -> Arc<Semaphore> + Clone + Send + 'static,
) -> Sample {
    let state = (Spawner::new(shape.capacity), inner);
    let calls = shape.call(&state, |(spawner, inner), indices| async move {
        for index in indices {
            let permit = inner(index).acquire_owned().await.unwrap();
            spawner.spawn(permit, job(index)).await;
        }
    });
    time_until_drained(shape, calls, &state.0).await
}

async fn time_until_drained(shape: Shape, calls: impl Future, limiter: &impl Limiter) -> Sample {
    let work = async {
        calls.await;
        limiter.drain().await;
    };
    shape.time(work).await
}
