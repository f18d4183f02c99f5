//! Each way into a pool, as a short run of calls whose answers and results are all checked.

use std::hint::black_box;
use std::iter;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use formic::{JobError, SubmitError, TryError};
use futures::{FutureExt, Stream, StreamExt, stream};
use rand::Rng;
use tokio::task::yield_now;

use crate::books::Mark;
use crate::caller::{Caller, Target};
use crate::job::{Job, Task, yield_times};
use crate::phase::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Submit,
    /// `submit`, of a job that is too large to be stored inline.
    SubmitLarge,
    TrySubmit,
    Invoke,
    Spawn,
    TrySpawn,
    SpawnBlocking,
    Run,
    Reserve,
    TryReserve,
    /// `submit`, from inside a job of the same pool.
    Nested,
    Group,
    Map,
    MapUnordered,
    ForEach,
}

impl Way {
    pub const ALL: [Self; 15] = {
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
            Nested,
            Group,
            Map,
            MapUnordered,
            ForEach,
        ]
    };

    pub fn is_try(self) -> bool {
        matches!(self, Self::TrySubmit | Self::TrySpawn | Self::TryReserve)
    }
}

impl Caller {
    /// May be dropped at any await.
    pub async fn call_by(&mut self, way: Way, target: &Target) {
        let calls = self.rng.random_range(1..=32);
        let (phase, pool) = (self.phase.clone(), &target.pool);
        if matches!(way, Way::Group | Way::Map | Way::MapUnordered | Way::ForEach) {
            let jobs: Vec<_> = iter::from_fn(|| self.job(target)).take(calls).collect();
            let ids: Vec<_> = jobs.iter().map(|job| job.record.id).collect();
            return match way {
                Way::Group => self.group(jobs, target).await,
                Way::Map => drain(&phase, way, &ids, pool.map(stream::iter(jobs), pulled)).await,
                Way::ForEach => for_each(&phase, jobs, target).await,
                _ => drain(&phase, way, &ids, pool.map_unordered(stream::iter(jobs), pulled)).await,
            };
        }
        for _ in 0..calls {
            let Some(job) = self.job(target) else { return };
            if self.single(way, job, target).await.is_none() {
                // Lets the pool catch up, in place of using up the phase's calls on refusals.
                return yield_now().await;
            }
        }
    }

    /// `None` if the job is refused.
    async fn single(&mut self, way: Way, job: Job, target: &Target) -> Option<()> {
        let (phase, pool, id) = (&*self.phase, &target.pool, job.record.id);
        let detached = |job: Job| job.run().map(drop);
        let spawned = match way {
            Way::Submit => return phase.answered(id, way, pool.submit(detached(job)).await),
            Way::SubmitLarge => {
                let ballast = [0_u8; 512];
                let job = job.run().map(move |_| _ = black_box(ballast));
                return phase.answered(id, way, pool.submit(job).await);
            }
            Way::TrySubmit => return phase.answered(id, way, pool.try_submit(detached(job))),
            Way::Invoke => {
                let answer = pool.with_fn(detached).invoke(job).await;
                return phase.answered(id, way, answer.map_err(SubmitError::from));
            }
            Way::Nested => {
                let (inner_phase, inner_pool) = (self.phase.clone(), pool.clone());
                let call = async move {
                    inner_phase.answered(id, way, inner_pool.submit(detached(job)).await);
                };
                let outer = self.job_with(Task::Await(call.boxed()), target)?;
                let id = outer.record.id;
                return phase.answered(id, Way::Submit, pool.submit(detached(outer)).await);
            }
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
        // Declared after the permit, so that it leaves its seat first.
        let mut job = job;
        job.record.mark(Mark::Reserved);
        job.record.take_seat();
        yield_times(self.rng.random_ratio(1, 4).into()).await;
        match self.rng.random_range(0..3) {
            0 => phase.answered(id, way, permit.submit(job.run().map(drop)))?,
            1 => phase.check_result(id, phase.answered(id, way, permit.spawn(job.run()))?.await),
            _ => {}
        }
        Some(())
    }

    async fn group(&mut self, jobs: Vec<Job>, target: &Target) {
        let (phase, mut group, mut ids) = (&*self.phase, target.pool.group(), Vec::new());
        for job in jobs {
            let id = job.record.id;
            ids.extend(phase.answered(id, Way::Group, group.spawn(job.run()).await).map(|()| id));
        }
        match self.rng.random_range(0..8) {
            0 if phase.is_stormy() => return group.shutdown().await,
            1 if phase.is_stormy() => group.abort_all(),
            2 | 3 => {
                let results = group.join_all().await;
                assert_eq!(results.len(), ids.len());
                return iter::zip(ids, results)
                    .for_each(|(id, result)| phase.check_result(id, result));
            }
            _ => {}
        }
        for _ in 0..ids.len() {
            let result = group.join_next().await.expect("each job has a result");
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

fn pulled(job: Job) -> impl Future<Output = usize> {
    job.record.mark(Mark::Pulled);
    job.run()
}

fn id_of(result: &Result<usize, JobError>, ids: &[usize]) -> usize {
    result.as_ref().map_or_else(|error| ids[error.index().unwrap()], |&id| id)
}

async fn drain(
    phase: &Phase,
    way: Way,
    ids: &[usize],
    results: impl Stream<Item = Result<usize, JobError>>,
) {
    let mut results = pin!(results);
    for &next_in_order in ids {
        let result = results.next().await.expect("each item has a result");
        let id = id_of(&result, ids);
        assert!(way != Way::Map || id == next_in_order, "`map` is out of order");
        let refusal = result.as_ref().err().and_then(JobError::refusal);
        if phase.answered(id, way, refusal.map_or(Ok(()), Err)).is_none() {
            break;
        }
        phase.check_result(id, result);
    }
    assert!(results.next().await.is_none());
}

async fn for_each(phase: &Phase, mut jobs: Vec<Job>, target: &Target) {
    if !phase.is_stormy() {
        // A panic would abort the rest.
        let panicking = jobs.iter_mut().filter(|job| matches!(job.task, Task::Panic));
        panicking.for_each(|job| job.task = Task::Nothing);
    }
    let ids: Vec<_> = jobs.iter().map(|job| job.record.id).collect();
    let ended = target.pool.try_for_each(jobs, |job| pulled(job).map(|_| Ok::<_, ()>(()))).await;
    let all = |mark| ids.iter().all(|&id| phase.books.marks(id).has(mark));
    assert!(all(Mark::Dropped), "jobs outlive `try_for_each`");
    match ended {
        Ok(()) => assert!(all(Mark::Finished), "`try_for_each` skipped a job"),
        Err(TryError::Job(error)) => {
            let id = ids[error.index().unwrap()];
            if phase.answered(id, Way::ForEach, error.refusal().map_or(Ok(()), Err)).is_some() {
                phase.check_result(id, Err(error));
            }
        }
        Err(TryError::Failed(())) => unreachable!("no job gives an error"),
    }
}
