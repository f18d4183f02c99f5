use formic::{Pool, SubmitError};

use super::{Caller, Job, settle};

pub type Admission = Result<(), SubmitError>;

/// A call that waits for admission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Submit,
    Spawn,
    Invoke,
    Group,
    Reserve,
    Run,
}

impl Way {
    pub const ALL: [Self; 6] =
        [Self::Submit, Self::Spawn, Self::Invoke, Self::Group, Self::Reserve, Self::Run];
    /// The calls that hand over a job, which a queue can hold.
    pub const QUEUEING: [Self; 4] = [Self::Submit, Self::Spawn, Self::Invoke, Self::Group];
    /// The calls that give their caller a slot.
    pub const SLOT_TAKING: [Self; 2] = [Self::Reserve, Self::Run];

    /// Returns once `job` is accepted or, for `Run`, has ended.
    pub fn enter(self, pool: &Pool, job: Job) -> Job<Admission> {
        let pool = pool.clone();
        Box::pin(async move {
            match self {
                Self::Submit => pool.submit(job).await,
                Self::Spawn => pool.spawn(job).await.map(drop),
                Self::Invoke => Ok(pool.with_fn(|job: Job| job).invoke(job).await?),
                Self::Group => {
                    let mut group = pool.group();
                    group.spawn(job).await?;
                    tokio::spawn(group.join_all());
                    Ok(())
                }
                Self::Reserve => pool.reserve().await?.submit(job),
                Self::Run => pool.run(job).await,
            }
        })
    }

    /// Enters from a task of its own.
    pub async fn call(self, pool: &Pool, job: Job) -> Caller<Admission> {
        Caller::start(self.enter(pool, job)).await
    }
}

/// A caller of `submit` that has to wait.
pub async fn waiter(pool: &Pool, job: Job) -> Caller<Admission> {
    let caller = Way::Submit.call(pool, job).await;
    assert!(caller.is_waiting().await, "the caller did not wait");
    caller
}

/// Asserts that the pool can run as many jobs at once as its capacity says, and no more.
pub async fn assert_full_capacity(pool: &Pool) {
    settle().await;
    let jobs = super::Jobs::default();
    jobs.hold(pool, 0..pool.capacity()).await;
    assert_eq!(jobs.running().len(), pool.capacity());
    assert_eq!(pool.try_reserve().err(), Some(SubmitError::Overload));
    jobs.finish(0..pool.capacity()).await;
    assert_eq!(pool.running(), 0);
}
