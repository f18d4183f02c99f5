//! Callers in several processes, and what comes of them under one contender.
//!
//! A process here is a semaphore with a connection of its own. They all share one runtime.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use formic::Fleet;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::contenders::{Contender, LEASE, Semaphore};
use crate::support::partner::{Caller, Partner};
use crate::support::relay::Relay;
use crate::support::{Limit, RedisServer};

const WARM_UP: Duration = Duration::from_millis(500);

/// The callers of one process. Each runs a job, pauses for half to one and a half times
/// `pause_ms`, and begins again.
#[derive(Clone, Copy)]
pub struct Callers {
    pub count: usize,
    pub pause_ms: u64,
}

#[derive(Clone)]
pub struct Traffic {
    pub limit: usize,
    pub processes: Vec<Callers>,
    /// How long the partner takes. With 0 the job is empty, and does not call it.
    pub job_ms: u8,
    /// Added to each message to and from the store.
    pub delay: Duration,
    pub window: Duration,
}

pub struct Sample {
    pub jobs_per_second: f64,
    pub calls_per_job: f64,
    /// The calls that the partner was serving on average, by process.
    pub shares: Vec<f64>,
    pub peak: usize,
    /// The waits for a slot, in milliseconds, of the callers that pause.
    pub waits: Vec<f64>,
}

#[derive(Default)]
pub struct Tally {
    jobs: AtomicUsize,
    waits: Mutex<Vec<f64>>,
    pub has_failed: AtomicBool,
}

impl Callers {
    /// They go on until the set is dropped, or the store fails them.
    pub fn start(
        self,
        semaphore: Semaphore,
        (partner, process, job_ms): (&Partner, usize, u8),
        tally: &Arc<Tally>,
    ) -> JoinSet<()> {
        let (semaphore, port) = (Arc::new(semaphore), partner.port());
        let call = |semaphore: Arc<Semaphore>, tally: Arc<Tally>| async move {
            let mut caller = Caller::connect(port).await;
            loop {
                let mut asked = None;
                if self.pause_ms > 0 {
                    let pause = Duration::from_millis(self.pause_ms);
                    sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
                    asked = Some(Instant::now());
                }
                let job = async {
                    if let Some(asked) = asked {
                        tally.waits.lock().unwrap().push(asked.elapsed().as_secs_f64() * 1e3);
                    }
                    if job_ms > 0 {
                        caller.call(process as u8, job_ms).await;
                    }
                };
                if semaphore.run(job).await.is_none() {
                    return tally.has_failed.store(true, Relaxed);
                }
                tally.jobs.fetch_add(1, Relaxed);
            }
        };
        (0..self.count).map(|_| call(semaphore.clone(), tally.clone())).collect()
    }
}

impl Traffic {
    pub async fn measure(&self, contender: Contender) -> Sample {
        let (server, partner, tally) = (RedisServer::start(), Partner::start(), Arc::default());
        let relay = Relay::start(server.port, self.delay);
        let url = if self.delay.is_zero() { server.url() } else { relay.url() };
        Limit::new(&server, LEASE, self.limit).await;
        let mut semaphores = Vec::new();
        for _ in &self.processes {
            semaphores.push(contender.connect(Fleet::builder(&url), &url, self.limit).await);
        }
        let processes = self.processes.iter().zip(semaphores).enumerate();
        let callers: Vec<_> = processes
            .map(|(at, (it, semaphore))| it.start(semaphore, (&partner, at, self.job_ms), &tally))
            .collect();

        sleep(WARM_UP).await;
        let calls = || server.cost_of(&["eval", "evalsha"]).0;
        let (calls_before, before, began) = (calls(), partner.seen(), Instant::now());
        tally.jobs.store(0, Relaxed);
        tally.waits.lock().unwrap().clear();
        sleep(self.window).await;
        let (jobs, seen, time) = (tally.jobs.load(Relaxed) as f64, partner.seen(), began.elapsed());
        let share = |at: usize| (seen.busy[at] - before.busy[at]).div_duration_f64(time);
        let sample = Sample {
            jobs_per_second: jobs / time.as_secs_f64(),
            calls_per_job: (calls() - calls_before) as f64 / jobs,
            shares: (0..self.processes.len()).map(share).collect(),
            peak: seen.peak,
            waits: tally.waits.lock().unwrap().clone(),
        };
        assert!(!tally.has_failed.load(Relaxed) && sample.peak <= self.limit);
        for mut callers in callers {
            callers.shutdown().await;
        }
        sample
    }
}
