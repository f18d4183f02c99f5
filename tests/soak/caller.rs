//! Someone who uses the pool, in every way that the phase allows, until its calls are used up.

use std::pin::pin;
use std::sync::Arc;

use formic::{JobHandle, Pool, Priority};
use futures::FutureExt;
use futures::future::select;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::job::{Job, Task, yield_times};
use crate::phase::{Phase, Plan};
use crate::subject::{Level, MILLISECOND, ROOT};
use crate::ways::Way;

pub struct Caller {
    pub phase: Arc<Phase>,
    pub rng: SmallRng,
}

/// A handle, and what the records need to know of it.
pub struct Target {
    pub pool: Pool,
    pub level: Level,
    pub weight: usize,
}

impl Caller {
    pub fn new(phase: Arc<Phase>, rng: SmallRng) -> Self {
        Self { phase, rng }
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.phase.clone(), SmallRng::from_rng(&mut self.rng))
    }

    pub async fn call(mut self) {
        while !self.phase.records.is_full() {
            let (target, disruptive) = (self.target(), self.phase.is_disruptive());
            let way = *self.phase.plan.ways.choose(&mut self.rng).unwrap();
            match self.rng.random_range(0..16) {
                // A caller that can vanish at any await would leave the pool paused or closed.
                0 | 1 if disruptive && self.phase.is_at_home() => self.disturb(&target).await,
                2 if disruptive => self.spawn_and_abort(&target).await,
                3..=6 if disruptive => {
                    let patience = yield_times(self.rng.random_range(0..6));
                    select(pin!(self.call_by(way, &target)), pin!(patience)).await;
                }
                _ => self.call_by(way, &target).await,
            }
        }
    }

    pub fn call_from_plain_thread(mut self) {
        loop {
            let target = self.target();
            let Some(job) = self.job(&target) else { return };
            let id = job.record.id;
            self.phase.answered(id, Way::Submit, target.pool.blocking_submit(job.run().map(drop)));
        }
    }

    pub fn spawn_hanging_jobs(&mut self) -> Vec<(usize, JobHandle<usize>)> {
        let spawn = |_| {
            let target = self.target();
            let job = self.job_with(Task::Hang, &target)?;
            let id = job.record.id;
            Some((id, self.phase.answered(id, Way::TrySpawn, target.pool.try_spawn(job.run()))?))
        };
        (0..3).filter_map(spawn).collect()
    }

    /// `None` once the phase's calls are used up.
    pub fn job(&mut self, target: &Target) -> Option<Job> {
        let Plan { suspending_jobs: suspends, without_slot, .. } = self.phase.plan;
        let task = match self.rng.random_range(0..4096) {
            0 if suspends => Task::Sleep,
            1..=32 => Task::Panic,
            33..=40 => Task::ReportOverload,
            41..=100 if without_slot => Task::DropWithoutSlot,
            101..=1000 if without_slot => {
                Task::AwaitWithoutSlot(yield_times(self.rng.random_range(0..=2)).boxed())
            }
            2048.. if suspends => Task::Yield(self.rng.random_range(1..=2)),
            _ => Task::Nothing,
        };
        self.job_with(task, target)
    }

    pub fn job_with(&self, task: Task, target: &Target) -> Option<Job> {
        Some(Job { task, record: self.phase.records.issue(target.level, target.weight)? })
    }

    fn target(&mut self) -> Target {
        let Phase { plan, subject, .. } = &*self.phase;
        let level = *plan.levels.choose(&mut self.rng).unwrap();
        let mut target = Target { pool: subject.pool(level), level, weight: 1 };
        if plan.mixed_terms {
            if level == ROOT && self.rng.random_ratio(1, 4) {
                target.pool = subject.stranger(self.rng.random());
            }
            let priorities = [Priority::Low, Priority::Normal, Priority::Normal, Priority::High];
            let priority = *priorities.choose(&mut self.rng).unwrap();
            target.weight = *[1, 1, 1, 2, 5].choose(&mut self.rng).unwrap();
            target.pool = target.pool.with_priority(priority).with_weight(target.weight);
        }
        target
    }

    async fn spawn_and_abort(&mut self, target: &Target) {
        let job =
            if self.rng.random() { self.job_with(Task::Hang, target) } else { self.job(target) };
        let Some(job) = job else { return };
        let id = job.record.id;
        if let Some(handle) =
            self.phase.answered(id, Way::Spawn, target.pool.spawn(job.run()).await)
        {
            yield_times(self.rng.random_range(0..3)).await;
            handle.abort();
            self.phase.check_result(id, handle.await);
        }
    }

    /// Whatever it pauses or closes, it opens again, and it forgets any key that it tunes.
    async fn disturb(&mut self, Target { pool, level, .. }: &Target) {
        let a_while = yield_times(self.rng.random_range(0..3));
        match self.rng.random_range(0..32) {
            0..12 => {
                let capacity = self.rng.random_range(self.phase.records.capacities(*level));
                self.phase.subject.pool(*level).tune(capacity).unwrap();
                a_while.await;
                self.phase.subject.forget(*level);
            }
            12..15 => pool.abort_all(),
            15..18 => _ = pool.cancel_queued(),
            18..24 => {
                pool.pause();
                select(pin!(pool.wait_vacant()), pin!(a_while)).await;
                pool.resume();
            }
            closing => {
                match closing {
                    24 => _ = pool.release_timeout(MILLISECOND).await,
                    25 => _ = pool.shutdown(MILLISECOND / 4).await,
                    _ => pool.release(),
                }
                a_while.await;
                pool.reboot();
            }
        }
    }
}
