//! A limit inside a limit: `subpool` and `keyed`.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex},
};

use formic::Pool;
use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Contender, Workload, across, chain, duel,
    jobs::{MakeJob, ready, yielding},
    limiters::{Limiter, Spawner, semaphore},
    shape::{Sample, Shape},
    suspending::Way,
};

const SHAPES: [Shape; 3] = [Shape::BASE, Shape::CROWD, Shape::CURRENT];

// Together the subpools have more slots than the parent, so both limits bind.
const SUBPOOLS: usize = 4;
const PER_KEY: usize = 2;

pub struct Subpool;

impl Way for Subpool {
    const NAME: &str = "subpool";

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        subpool(job)
    }
}

pub struct Keyed;

impl Way for Keyed {
    const NAME: &str = "keyed";

    fn contenders(job: impl MakeJob) -> Vec<Contender> {
        keyed(|shape| Keys { count: shape.capacity, live: 0 }, job)
    }
}

pub fn subpools() -> Vec<Workload> {
    chain([
        across("subpool/ready", SHAPES, |_| subpool(ready)),
        across("subpool/yield", SHAPES, |_| subpool(yielding)),
    ])
}

fn subpool(job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| async move {
        let pool = Pool::new(shape.capacity);
        let subpools = [shape.capacity / 2; SUBPOOLS].map(|limit| pool.subpool(limit));
        let calls = shape.call(&subpools, |subpools, indices| async move {
            for index in indices {
                subpools[index % SUBPOOLS].accept(move || job(index)).await;
            }
        });
        time_until_drained(shape, calls, &pool).await
    };
    let nested = move |shape: Shape| {
        let inner = [shape.capacity / 2; SUBPOOLS].map(semaphore);
        two_semaphores(shape, job, move |index| {
            inner[index % SUBPOOLS].clone().acquire_owned().map(Result::unwrap)
        })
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
            across(&label("ready"), SHAPES, |_| keyed(move |_| keys, ready)),
            across(&label("yield"), SHAPES, |_| keyed(move |_| keys, yielding)),
        ])
    };
    chain([10, 1_000].map(rows))
}

pub fn live_keys() -> Vec<Workload> {
    let row = |count| {
        let contenders = keyed(move |_| Keys { count, live: count }, ready);
        let label = format!("scaling/{count}keys");
        Workload::new(&label, Shape::BASE.jobs(count.max(100_000)), contenders)
    };
    [100, 1_000, 10_000, 100_000, 1_000_000].map(row).into()
}

fn keyed(keys: impl Fn(Shape) -> Keys + Copy + 'static, job: impl MakeJob) -> Vec<Contender> {
    let formic = move |shape: Shape| async move {
        let keys = keys(shape);
        let pool = Pool::new(shape.capacity);
        let keyed = Arc::new(pool.keyed(PER_KEY));
        let _live: Vec<_> = (0..keys.live).map(|key| keyed.get(key)).collect();
        let calls = shape.call(&keyed, |keyed, indices| async move {
            for index in indices {
                keyed.get(index % keys.count).accept(move || job(index)).await;
            }
        });
        time_until_drained(shape, calls, &pool).await
    };
    let map = move |shape: Shape| async move {
        let (keys, map) = (keys(shape), SemaphoreMap::default());
        let _live: Vec<_> = (0..keys.live).map(|key| map.get(key)).collect();
        two_semaphores(shape, job, move |index| map.acquire(index % keys.count)).await
    };
    duel(formic, "semaphores", map)
}

/// A semaphore for each key, which is forgotten once nobody holds or awaits it.
#[derive(Clone, Default)]
struct SemaphoreMap(Arc<Mutex<HashMap<usize, Arc<Semaphore>>>>);

struct KeyPermit {
    permit: Option<OwnedSemaphorePermit>,
    map: SemaphoreMap,
    key: usize,
}

impl SemaphoreMap {
    fn get(&self, key: usize) -> Arc<Semaphore> {
        self.0.lock().unwrap().entry(key).or_insert_with(|| semaphore(PER_KEY)).clone()
    }

    fn acquire(&self, key: usize) -> impl Future<Output = KeyPermit> + use<> {
        let map = self.clone();
        self.get(key).acquire_owned().map(move |permit| KeyPermit { permit: permit.ok(), map, key })
    }
}

impl Drop for KeyPermit {
    fn drop(&mut self) {
        self.permit = None;
        if let Entry::Occupied(known) = self.map.0.lock().unwrap().entry(self.key) {
            if Arc::strong_count(known.get()) == 1 {
                known.remove();
            }
        }
    }
}

/// Each job takes the permit that `inner` gives, then one of the global semaphore.
async fn two_semaphores<F: Future<Output: Send + 'static> + Send + 'static>(
    shape: Shape,
    job: impl MakeJob,
    inner: impl Fn(usize) -> F + Clone + Send + 'static,
) -> Sample {
    let state = (Spawner::new(shape.capacity), inner);
    let calls = shape.call(&state, |(spawner, inner), indices| async move {
        for index in indices {
            let permit = inner(index).await;
            spawner.spawn(permit, move || job(index)).await;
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
