//! Each way into a pool, as a short run of calls whose answers and results are all checked.

use std::hint::black_box;
use std::iter;
use std::panic::AssertUnwindSafe;

use formic::SubmitError;
use futures::{FutureExt, StreamExt};
use rand::Rng;
use tokio::task::yield_now;

use crate::caller::{Caller, Target};
use crate::job::{Job, yield_times};
use crate::phase::Phase;
use crate::records::Mark;
use crate::streams::{self, id_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Submit,
    /// `submit`, of a job so large that it gets a box of its own.
    SubmitLarge,
    TrySubmit,
    Invoke,
    Spawn,
    TrySpawn,
    SpawnBlocking,
    Run,
    Reserve,
    TryReserve,
    /// `reserve` for several jobs, each of which gets a slot by `split`.
    Split,
    Group,
    /// `Group::try_spawn`.
    TryGroup,
    Map,
    MapUnordered,
    MapBlocking,
    ForEach,
    /// `submit`, from inside a job of the same pool.
    Nested,
    /// `map`, from inside a job of the same pool.
    NestedMap,
    /// A job awaits a job of the same pool inside `without_slot`.
    SpawnWithoutSlot,
    /// The same, for a `map`.
    MapWithoutSlot,
}

impl Way {
    pub const ALL: [Self; 21] = {
        use Way::*;
        [
            Submit,
            SubmitLarge,
            TrySubmit,
            Invoke,
            Spawn,
            TrySpawn,
            SpawnBlocking,
            Run,
            Reserve,
            TryReserve,
            Split,
            Group,
            TryGroup,
            Map,
            MapUnordered,
            MapBlocking,
            ForEach,
            Nested,
            NestedMap,
            SpawnWithoutSlot,
            MapWithoutSlot,
        ]
    };

    pub fn is_try(self) -> bool {
        matches!(self, Self::TrySubmit | Self::TrySpawn | Self::TryReserve | Self::TryGroup)
    }

    pub fn is_stream(self) -> bool {
        use Way::*;
        matches!(self, Map | MapUnordered | MapBlocking | ForEach | NestedMap | MapWithoutSlot)
    }

    pub fn waits_in_a_slot(self) -> bool {
        matches!(self, Self::Nested | Self::NestedMap)
    }
}

impl Caller {
    /// May be dropped at any await.
    pub async fn call_by(&mut self, way: Way, target: &Target) {
        let calls = self.rng.random_range(1..=32);
        match way {
            Way::Group | Way::TryGroup => {
                let jobs = self.jobs(calls, target);
                return self.group(way, jobs, target).await;
            }
            Way::Map | Way::MapUnordered | Way::MapBlocking => {
                let (jobs, lookahead) = (self.jobs(calls, target), self.lookahead());
                return streams::map(&self.phase, way, jobs, &target.pool, lookahead).await;
            }
            Way::ForEach => {
                let (jobs, failing) =
                    (self.jobs(calls, target), self.rng.random_range(0..4 * calls));
                return streams::for_each(&self.phase, jobs, &target.pool, failing).await;
            }
            _ => {}
        }
        for _ in 0..calls {
            let Some(job) = self.job(target) else { return };
            if self.single(way, job, target).await.is_none() {
                // Lets the pool catch up, in place of using up the phase's calls on refusals.
                return yield_now().await;
            }
        }
    }

    pub fn jobs(&mut self, most: usize, target: &Target) -> Vec<Job> {
        iter::from_fn(|| self.job(target)).take(most).collect()
    }

    pub fn lookahead(&mut self) -> Option<usize> {
        self.rng.random::<bool>().then(|| self.rng.random_range(1..=12))
    }

    /// `None` if the job is refused.
    async fn single(&mut self, way: Way, job: Job, target: &Target) -> Option<()> {
        let (phase, pool, id) = (&*self.phase, &target.pool, job.record.id);
        let detached = |job: Job| job.run().map(drop);
        let spawned = match way {
            Way::Submit => return phase.answered(id, way, pool.submit(detached(job)).await),
            Way::SubmitLarge => return phase.answered(id, way, pool.submit(large(job)).await),
            Way::TrySubmit => return phase.answered(id, way, pool.try_submit(detached(job))),
            Way::Invoke => {
                let answer = pool.with_fn(detached).invoke(job).await;
                return phase.answered(id, way, answer.map_err(SubmitError::from));
            }
            Way::Nested | Way::NestedMap | Way::SpawnWithoutSlot | Way::MapWithoutSlot => {
                return self.nest(way, job, target).await;
            }
            Way::Split => return self.split(job, target).await,
            Way::Run => return run_in_place(phase, job, target).await,
            Way::Spawn => pool.spawn(job.run()).await,
            Way::TrySpawn => pool.try_spawn(job.run()),
            Way::SpawnBlocking => pool.spawn_blocking(|| job.run_blocking()).await,
            _ => return self.reserve(way, job, target).await,
        };
        let handle = phase.answered(id, way, spawned)?;
        if self.rng.random_ratio(1, 4) {
            phase.check_result(id, handle.await);
        }
        Some(())
    }

    async fn reserve(&mut self, way: Way, job: Job, Target { pool, .. }: &Target) -> Option<()> {
        let (phase, id) = (&*self.phase, job.record.id);
        let answer = if way.is_try() { pool.try_reserve() } else { pool.reserve().await };
        let permit = match answer {
            Ok(permit) => permit,
            refusal => return phase.answered(id, way, refusal).map(drop),
        };
        // Declared after the permit, so that it stops counting first.
        let mut job = job;
        job.record.mark(Mark::Reserved);
        job.record.occupy();
        yield_times(self.rng.random_ratio(1, 4).into()).await;
        match self.rng.random_range(0..3) {
            0 => phase.answered(id, way, permit.submit(job.run().map(drop)))?,
            1 => phase.check_result(id, phase.answered(id, way, permit.spawn(job.run()))?.await),
            _ => {}
        }
        Some(())
    }

    /// The job `whole` stands for the permit that is split, and never runs.
    async fn split(&mut self, whole: Job, target: &Target) -> Option<()> {
        let (phase, id, slots) =
            (self.phase.clone(), whole.record.id, self.rng.random_range(1..=4));
        let mut permit = match target.pool.with_weight(slots).reserve().await {
            Ok(permit) => permit,
            refusal => return phase.answered(id, Way::Split, refusal).map(drop),
        };
        whole.record.mark(Mark::Reserved);
        drop(whole);
        let one_slot = Target { pool: target.pool.clone(), level: target.level, weight: 1 };
        for taken in 0..=slots {
            let job = self.job(&one_slot)?;
            let Some(part) = permit.split(1) else {
                assert!(taken > 0, "a permit has no slot");
                return Some(());
            };
            job.record.mark(Mark::Reserved);
            phase.answered(job.record.id, Way::Split, part.submit(job.run().map(drop)))?;
        }
        panic!("a permit has more than its {slots} slots")
    }

    async fn group(&mut self, way: Way, jobs: Vec<Job>, target: &Target) {
        let (phase, mut group, mut ids) = (&*self.phase, target.pool.group(), Vec::new());
        for job in jobs {
            let id = job.record.id;
            let job = job.run();
            let answer = if way.is_try() { group.try_spawn(job) } else { group.spawn(job).await };
            ids.extend(phase.answered(id, way, answer).map(|()| id));
        }
        match self.rng.random_range(0..8) {
            0 if phase.is_disruptive() => return group.shutdown().await,
            1 if phase.is_disruptive() => group.abort_all(),
            2 | 3 => {
                let results = group.join_all().await;
                assert_eq!(results.len(), ids.len());
                return iter::zip(ids, results)
                    .for_each(|(id, result)| phase.check_result(id, result));
            }
            _ => {}
        }
        for _ in 0..ids.len() {
            let next = if self.rng.random() { group.join_next().await } else { group.next().await };
            let result = next.expect("each job has a result");
            phase.check_result(id_of(&result, &ids), result);
        }
        assert!(group.is_empty());
    }
}

async fn run_in_place(phase: &Phase, job: Job, target: &Target) -> Option<()> {
    let id = job.record.id;
    let in_place = target.pool.run(async {
        job.record.mark(Mark::Accepted);
        job.run().await
    });
    match AssertUnwindSafe(in_place).catch_unwind().await {
        Ok(Ok(output)) => phase.check_result(id, Ok(output)),
        Ok(refusal) => _ = phase.answered(id, Way::Run, refusal)?,
        Err(payload) => phase.subject.report_panic(&*payload),
    }
    Some(())
}

fn large(job: Job) -> impl Future<Output = ()> {
    let ballast = [0_u8; 9000];
    job.run().map(move |_| _ = black_box(ballast))
}
