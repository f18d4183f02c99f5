//! A job for each item, and the checks on what comes back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use formic::{JobError, Map, Pool, SubmitError, TryError};
use futures::{FutureExt, StreamExt, stream};

use crate::job::Job;
use crate::phase::Phase;
use crate::records::Mark;
use crate::subject::ROOT;
use crate::ways::Way;

pub fn id_of(result: &Result<usize, JobError>, ids: &[usize]) -> usize {
    result.as_ref().map_or_else(|error| ids[error.index().unwrap()], |&id| id)
}

pub async fn map(phase: &Phase, way: Way, jobs: Vec<Job>, pool: &Pool, lookahead: Option<usize>) {
    let ids: Vec<_> = jobs.iter().map(|job| job.record.id).collect();
    let (pulled, chosen) = (AtomicUsize::new(0), lookahead.into_iter());
    let items = stream::iter(jobs).inspect(|job| {
        job.record.mark(Mark::Pulled);
        pulled.fetch_add(1, Relaxed);
    });
    let mut results = match way {
        Way::MapUnordered => {
            chosen.fold(pool.map_unordered(items, Job::run), Map::lookahead).boxed()
        }
        Way::MapBlocking => {
            chosen.fold(pool.map_blocking(items, Job::run_blocking), Map::lookahead).boxed()
        }
        _ => chosen.fold(pool.map(items, Job::run), Map::lookahead).boxed(),
    };
    let most_ahead = lookahead.unwrap_or(4 * phase.records.capacities(ROOT).end());
    let nested = u64::from(way == Way::NestedMap);
    phase.records.nested_streams.fetch_add(nested, Relaxed);

    for (yielded, &next_in_order) in ids.iter().enumerate() {
        let result = results.next().await.expect("each item has a result");
        assert!(pulled.load(Relaxed) <= yielded + most_ahead, "the look-ahead was passed");
        let refusal = result.as_ref().err().and_then(JobError::refusal);
        if way == Way::NestedMap && refusal == Some(SubmitError::WouldDeadlock) {
            phase.records.deadlocks.fetch_add(1, Relaxed);
            break;
        }
        let id = id_of(&result, &ids);
        assert!(way == Way::MapUnordered || id == next_in_order, "{way:?} is out of order");
        if phase.answered(id, way, refusal.map_or(Ok(()), Err)).is_none() {
            break;
        }
        phase.check_result(id, result);
    }
    let extra = results.next().await;
    assert!(extra.is_none(), "{way:?} gave {extra:?} after its last item");
    phase.records.nested_streams.fetch_sub(nested, Relaxed);
}

/// The item at the position `failing` gives an error, if there is such an item.
pub async fn for_each(phase: &Phase, jobs: Vec<Job>, pool: &Pool, failing: usize) {
    let ids: Vec<_> = jobs.iter().map(|job| job.record.id).collect();
    let (failing_id, later) = (ids.get(failing).copied(), ids.iter().skip(failing + 1));
    let each = |job: Job| {
        job.record.mark(Mark::Pulled);
        job.run().map(move |id| if Some(id) == failing_id { Err(id) } else { Ok(()) })
    };
    let ended = pool.try_for_each(jobs, each).await;
    let has = |id: &usize, mark| phase.records.marks(*id).has(mark);
    assert!(ids.iter().all(|id| has(id, Mark::Dropped)), "jobs outlive `try_for_each`");
    phase.records.failures.fetch_add(u64::from(ended.is_err()), Relaxed);
    match ended {
        Ok(()) => {
            assert!(ids.iter().all(|id| has(id, Mark::Finished)), "`try_for_each` skipped a job");
            assert_eq!(failing_id, None, "`try_for_each` lost an error");
        }
        Err(TryError::Failed(id)) => {
            assert_eq!(Some(id), failing_id);
            // Otherwise a later item may have started beside it.
            if *phase.records.capacities(ROOT).end() == 1 && !phase.plan.without_slot {
                let started = later.clone().find(|id| has(id, Mark::Started));
                assert_eq!(started, None, "an item started after a failure");
            }
        }
        Err(TryError::Job(error)) => {
            let id = ids[error.index().unwrap()];
            if phase.answered(id, Way::ForEach, error.refusal().map_or(Ok(()), Err)).is_some() {
                phase.check_result(id, Err(error));
            }
        }
    }
}
