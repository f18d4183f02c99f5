//! Each way into a pool, and what its caller does afterwards.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;

use formic::{InvokeError, JobError, JobHandle, Permit, Pool, SubmitError, TryError};
use futures::{FutureExt, poll};

use super::puppet::{Caller, Order, Puppet};
use crate::script::{Id, Way};
use crate::view::Outcome;

/// Returns once the call does. Whatever it gives is looked after by a task of its own.
pub async fn make(pool: Pool, puppet: Puppet) {
    let caller = puppet.caller.clone();
    let job = |puppet: Puppet| puppet.perform().map(drop);
    let with_handle = |answer| _ = caller.answered(answer).map(|job| follow(job, caller.clone()));
    let invoked =
        |answer: Result<_, InvokeError<_>>| _ = caller.answered(answer.map_err(Into::into));
    match puppet.call.way {
        Way::Submit => _ = caller.answered(pool.submit(job(puppet)).await),
        Way::TrySubmit => _ = caller.answered(pool.try_submit(job(puppet))),
        Way::Invoke => invoked(pool.with_fn(job).invoke(puppet).await),
        Way::TryInvoke => invoked(pool.with_fn(job).try_invoke(puppet)),
        Way::Spawn => with_handle(pool.spawn(puppet.perform()).await),
        Way::TrySpawn => with_handle(pool.try_spawn(puppet.perform())),
        Way::Detach => _ = caller.answered(pool.spawn(puppet.perform()).await),
        Way::SpawnBlocking => {
            let work = move || {
                puppet.start();
                puppet.caller.id
            };
            with_handle(pool.spawn_blocking(work).await);
        }
        Way::Reserve => keep(pool.reserve().await, puppet),
        Way::TryReserve => keep(pool.try_reserve(), puppet),
        Way::Run => run(&pool, puppet, &caller).await,
        Way::ForEach => for_each(&pool, puppet, &caller).await,
        Way::Into(_) => unreachable!("a batch makes its own calls"),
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
                job.abort();
                job.await
            }
        };
        caller.delivered(result.map_or_else(|error| outcome_of(&error), |_| Outcome::Completed));
    });
}

fn keep(answer: Result<Permit, SubmitError>, mut puppet: Puppet) {
    let caller = puppet.caller.clone();
    let Some(permit) = caller.answered(answer) else { return };
    puppet.occupy();
    caller.journal.open().permits.insert(caller.id);
    tokio::spawn(async move {
        let order = caller.cancel.run_until_cancelled(puppet.orders.recv()).await.flatten();
        caller.journal.open().permits.remove(&caller.id);
        match order {
            Some(Order::Redeem(Way::Spawn)) => {
                follow(permit.spawn(puppet.perform()).unwrap(), caller)
            }
            Some(Order::Redeem(_)) => permit.submit(puppet.perform().map(drop)).unwrap(),
            _ => drop((puppet, permit)),
        }
    });
}

async fn run(pool: &Pool, puppet: Puppet, caller: &Caller) {
    let in_place = pool.run(async {
        caller.answered(Ok(()));
        puppet.perform().await
    });
    match AssertUnwindSafe(in_place).catch_unwind().await {
        Ok(Ok(_)) => caller.delivered(Outcome::Completed),
        Ok(refusal) => _ = caller.answered(refusal),
        Err(_) => caller.delivered(Outcome::Panicked),
    }
}

async fn for_each(pool: &Pool, puppet: Puppet, caller: &Caller) {
    let all = pool.try_for_each([puppet], |puppet| puppet.perform().map(|_| Ok::<_, ()>(())));
    let mut outcome = pin!(all.map(|result| match result {
        Ok(()) => Outcome::Completed,
        Err(TryError::Job(error)) => outcome_of(&error),
        Err(TryError::Failed(())) => unreachable!("the job gives no error"),
    }));
    match poll!(&mut outcome) {
        Poll::Ready(Outcome::Refused(reason)) => _ = caller.answered::<()>(Err(reason)),
        Poll::Ready(outcome) => unreachable!("the job is {outcome:?} before a worker has had it"),
        Poll::Pending => {
            caller.answered(Ok(()));
            caller.delivered(outcome.await);
        }
    }
}
