//! Clients that call a backend through a pool, and what they get.

use std::{cell::RefCell, rc::Rc, time::Duration};

use formic::Pool;
use rand::{SeedableRng, rngs::StdRng};
use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::backend::{Backend, Noise, Shape};

#[derive(Clone, Copy)]
pub enum Demand {
    /// Poisson arrivals, each of which gives up after `patience`.
    Open { per_second: f64, patience: Duration },
    /// So many clients, each of which calls again as soon as it has its answer.
    Closed(usize),
}

/// What the clients saw during one stretch of time.
#[derive(Default)]
pub struct Outcome {
    /// For each request served, the time from its arrival to its answer.
    pub latencies: Vec<Duration>,
    /// For each request served, the time it spent in the backend.
    pub holds: Vec<Duration>,
    pub refused: usize,
    /// Requests served, as a share of the most that the backend could have served.
    pub goodput: f64,
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut times = times.to_vec();
    let rank = times.len() * percent / 100;
    *times.select_nth_unstable(rank).1
}

struct Service {
    pool: Pool,
    backend: Backend,
    outcome: RefCell<Outcome>,
}

impl Service {
    async fn request(&self) {
        let arrived = Instant::now();
        let admission = self.pool.run(async {
            let admitted = Instant::now();
            self.backend.call().await;
            admitted
        });
        let admitted = admission.await;
        let mut outcome = self.outcome.borrow_mut();
        match admitted {
            Ok(admitted) => {
                outcome.latencies.push(arrived.elapsed());
                outcome.holds.push(admitted.elapsed());
            }
            Err(_) => outcome.refused += 1,
        }
    }

    async fn call_for_ever(self: Rc<Self>) {
        loop {
            self.request().await;
        }
    }

    async fn arrive_for_ever(self: Rc<Self>, per_second: f64, patience: Duration) {
        let mut rng = StdRng::seed_from_u64(11);
        let mut next = Instant::now();
        loop {
            next += Duration::from_secs_f64(Noise::Exponential.draw(&mut rng) / per_second);
            sleep_until(next).await;
            let service = Rc::clone(&self);
            spawn_local(async move { timeout(patience, service.request()).await });
        }
    }
}

/// Endless demand, which only advances while it is being run.
pub struct Traffic {
    service: Rc<Service>,
    clients: LocalSet,
}

impl Traffic {
    pub fn new(pool: &Pool, shape: Shape, demand: Demand) -> Self {
        let service = Rc::new(Service {
            pool: pool.clone(),
            backend: Backend::new(shape),
            outcome: RefCell::default(),
        });
        let clients = LocalSet::new();
        match demand {
            Demand::Open { per_second, patience } => {
                clients.spawn_local(Rc::clone(&service).arrive_for_ever(per_second, patience));
            }
            Demand::Closed(count) => {
                for _ in 0..count {
                    clients.spawn_local(Rc::clone(&service).call_for_ever());
                }
            }
        }
        Self { service, clients }
    }

    pub fn shape(&self) -> Shape {
        self.service.backend.shape.get()
    }

    pub fn reshape(&self, shape: Shape) {
        self.service.backend.shape.set(shape);
    }

    pub async fn run_for(&self, length: Duration) -> Outcome {
        self.clients.run_until(sleep(length)).await;
        let outcome = self.service.outcome.take();
        let possible = self.shape().peak() * length.as_secs_f64();
        Outcome { goodput: outcome.holds.len() as f64 / possible, ..outcome }
    }
}
