//! Each way into a pool, and what its caller does afterwards.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;

use formic::{InvokeError, JobError, JobHandle, Permit, Pool, SubmitError, TryError};
use futures::{FutureExt, poll};
use tokio::task::unconstrained;

use super::job::{Caller, Command, TestJob};
use crate::script::{Id, Way};
use crate::view::{Event, Outcome};

/// Returns once the call does. Whatever it gives is looked after by a task of its own.
pub async fn make(pool: Pool, job: TestJob) {
    let caller = job.caller.clone();
    let detached = |job: TestJob| job.perform().map(drop);
    let with_handle = |answer| _ = caller.answered(answer).map(|job| follow(job, caller.clone()));
    let invoked =
        |answer: Result<_, InvokeError<_>>| _ = caller.answered(answer.map_err(Into::into));
    match job.call.way {
        Way::Submit => _ = caller.answered(pool.submit(detached(job)).await),
        Way::TrySubmit => _ = caller.answered(pool.try_submit(detached(job))),
        Way::Invoke => invoked(pool.with_fn(detached).invoke(job).await),
        Way::TryInvoke => invoked(pool.with_fn(detached).try_invoke(job)),
        Way::Spawn => with_handle(pool.spawn(job.perform()).await),
        Way::TrySpawn => with_handle(pool.try_spawn(job.perform())),
        Way::Detach => _ = caller.answered(pool.spawn(job.perform()).await),
        Way::SpawnBlocking => with_handle(pool.spawn_blocking(|| job.return_at_once()).await),
        Way::Reserve => keep(pool.reserve().await, job),
        Way::TryReserve => keep(pool.try_reserve(), job),
        Way::Run => run(&pool, job, &caller).await,
        Way::ForEach(_) | Way::Into(_) | Way::TryIntoGroup => unreachable!("it takes several jobs"),
    }
}

pub fn outcome_of(error: &JobError) -> Outcome {
    match (error.is_panic(), error.is_cancelled(), error.refusal()) {
        (true, false, None) => Outcome::Panicked,
        (false, true, None) => Outcome::Cancelled,
        (false, false, Some(reason)) => Outcome::Refused(reason),
        causes => panic!("{error} has the causes {causes:?}"),
    }
}

fn follow(mut job: JobHandle<Id>, caller: Caller) {
    tokio::spawn(async move {
        let result = match caller.cancel.run_until_cancelled(&mut job).await {
            Some(result) => result,
            None => {
                caller.journal.aborting(|| job.abort());
                job.await
            }
        };
        caller.delivered(result.map_or_else(|error| outcome_of(&error), |_| Outcome::Completed));
    });
}

fn keep(answer: Result<Permit, SubmitError>, mut job: TestJob) {
    let caller = job.caller.clone();
    let Some(mut permit) = caller.answered(answer) else { return };
    job.occupy();
    caller.journal.open().permits.insert(caller.id);
    tokio::spawn(async move {
        let command = loop {
            match caller.cancel.run_until_cancelled(job.commands.recv()).await.flatten() {
                Some(Command::Split(part)) => split(&mut permit, &mut job, part),
                command => break command,
            }
        };
        caller.journal.open().permits.remove(&caller.id);
        let refusal = match command {
            Some(Command::Redeem(Way::Spawn)) => {
                permit.spawn(job.perform()).map(|job| follow(job, caller.clone())).err()
            }
            Some(Command::Redeem(_)) => permit.submit(job.perform().map(drop)).err(),
            _ => return drop((job, permit)),
        };
        refusal.into_iter().for_each(|reason| caller.record(Event::Answered(Err(reason))));
    });
}

fn split(permit: &mut Permit, whole: &mut TestJob, part: TestJob) {
    let Some(new) = permit.split(part.call.weight) else { return };
    whole.split_off += part.call.weight;
    whole.occupy();
    whole.caller.journal.open().slotless.extend([whole.caller.id, part.caller.id]);
    keep(Ok(new), part);
}

async fn run(pool: &Pool, job: TestJob, caller: &Caller) {
    let in_place = pool.run(async {
        caller.answered(Ok(()));
        job.perform().await
    });
    match AssertUnwindSafe(in_place).catch_unwind().await {
        Ok(Ok(_)) => caller.delivered(Outcome::Completed),
        Ok(refusal) => _ = caller.answered(refusal),
        Err(_) => caller.delivered(Outcome::Panicked),
    }
}

/// The result is put down to the item that panicked, or else to the first.
pub async fn for_each(pool: Pool, items: Vec<TestJob>) {
    let callers: Vec<_> = items.iter().map(|item| item.caller.clone()).collect();
    let all = pool.try_for_each(items, |item| item.perform().map(|_| Ok::<_, ()>(())));
    let mut ended = pin!(unconstrained(all).map(|result| match result {
        Ok(()) => (0, Outcome::Completed),
        Err(TryError::Job(error)) => {
            (error.index().filter(|_| error.is_panic()).unwrap_or(0), outcome_of(&error))
        }
        Err(TryError::Failed(())) => unreachable!("no job gives an error"),
    }));
    match poll!(&mut ended) {
        Poll::Ready((_, Outcome::Refused(reason))) => _ = callers[0].answered::<()>(Err(reason)),
        Poll::Ready(ended) => unreachable!("it gave {ended:?} before a worker had its jobs"),
        Poll::Pending => {
            callers.iter().for_each(|caller| caller.record(Event::Answered(Ok(()))));
            let (index, outcome) = ended.await;
            callers[index].delivered(outcome);
        }
    }
}
