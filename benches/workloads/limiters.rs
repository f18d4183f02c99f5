//! The ways to run any job under a limit that many callers share.

use std::sync::Arc;

use formic::Pool;
use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::Semaphore, task::JoinHandle};
use tokio_util::task::TaskTracker;

use super::jobs::Job;

pub trait Limiter: Clone + Send + Sync + 'static {
    /// Whether a job runs in its caller's span without `in_current_span`.
    const PROPAGATES_SPAN: bool = false;

    /// Resolves once the job is accepted. It is made as late as it can be, so that no wrapper copies it.
    fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) -> impl Future<Output = ()> + Send;

    /// Returns once every accepted job has finished.
    async fn drain(&self);
}

impl Limiter for Pool {
    const PROPAGATES_SPAN: bool = true;

    fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) -> impl Future<Output = ()> + Send {
        self.submit(job()).map(Result::unwrap)
    }

    async fn drain(&self) {
        self.wait_idle().await;
    }
}

pub fn queued_pool(capacity: usize) -> Pool {
    Pool::builder(capacity).queue(capacity).build().unwrap()
}

/// `Semaphore` + `tokio::spawn`.
#[derive(Clone)]
pub struct Spawner {
    slots: Arc<Semaphore>,
    capacity: u32,
}

impl Spawner {
    pub fn new(capacity: usize) -> Self {
        Self { slots: semaphore(capacity), capacity: capacity.try_into().unwrap() }
    }

    /// Spawns `job` once there is a slot. It holds the slot and `guard` until it ends.
    pub async fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        guard: impl Send + 'static,
        job: impl FnOnce() -> F,
    ) -> JoinHandle<F::Output> {
        let permit = self.slots.clone().acquire_owned().await.unwrap();
        // An async block would hold the job twice, and double the size of the task.
        tokio::spawn(job().inspect(|_| drop((guard, permit))))
    }
}

impl Limiter for Spawner {
    fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) -> impl Future<Output = ()> + Send {
        self.spawn((), job).map(drop)
    }

    async fn drain(&self) {
        drop(self.slots.acquire_many(self.capacity).await.unwrap());
    }
}

pub fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

/// `capacity` tasks that take their work from an async-channel of that length.
pub struct Channel<T> {
    sender: async_channel::Sender<T>,
    workers: TaskTracker,
}

impl<T: Send + 'static> Channel<T> {
    pub fn new<J: Job>(capacity: usize, job: impl Fn(T) -> J + Copy + Send + 'static) -> Self {
        let (sender, receiver) = async_channel::bounded(capacity);
        let workers = TaskTracker::new();
        for _ in 0..capacity {
            let receiver = receiver.clone();
            workers.spawn(async move {
                while let Ok(work) = receiver.recv().await {
                    job(work).await;
                }
            });
        }
        workers.close();
        Self { sender, workers }
    }

    pub async fn send(&self, work: T) {
        self.sender.send(work).await.unwrap();
    }

    pub async fn close(&self) {
        self.sender.close();
        self.workers.wait().await;
    }
}

impl<T> Clone for Channel<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), workers: self.workers.clone() }
    }
}

pub fn job_channel(capacity: usize) -> Channel<BoxFuture<'static, ()>> {
    Channel::new(capacity, |job| job)
}

impl Limiter for Channel<BoxFuture<'static, ()>> {
    fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) -> impl Future<Output = ()> + Send {
        self.send(job().boxed())
    }

    async fn drain(&self) {
        self.close().await;
    }
}

pub fn task_pool(capacity: usize) -> Arc<tokio_task_pool::Pool> {
    Arc::new(tokio_task_pool::Pool::bounded(capacity))
}

impl Limiter for Arc<tokio_task_pool::Pool> {
    fn accept<J: Job>(&self, job: impl FnOnce() -> J + Send) -> impl Future<Output = ()> + Send {
        self.spawn(job()).map(|handle| drop(handle.unwrap()))
    }

    /// It has no call to wait with. Polling from a task takes no core away from the last jobs.
    async fn drain(&self) {
        let pool = self.clone();
        let poll = async move {
            while pool.busy_permits() != Some(0) {
                tokio::task::yield_now().await;
            }
        };
        tokio::spawn(poll).await.unwrap();
    }
}
