use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use formic::Pool;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::settle;

pub type Job<T = ()> = BoxFuture<'static, T>;

/// What has become of a job so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Unstarted,
    Running,
    Finished,
    /// Dropped before its first poll.
    Discarded,
    /// Dropped while running.
    Interrupted,
}

/// Makes numbered jobs, and records what becomes of them.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    fates: BTreeMap<usize, Fate>,
    started: Vec<usize>,
    holds: BTreeMap<usize, oneshot::Sender<()>>,
}

impl Jobs {
    /// A job that finishes in its first poll.
    pub fn quick(&self, id: usize) -> Job {
        self.recorded(id, async {})
    }

    /// A job that runs until [`Jobs::finish`].
    pub fn held(&self, id: usize) -> Job {
        let (hold, let_go) = oneshot::channel();
        self.0.lock().unwrap().holds.insert(id, hold);
        self.recorded(id, let_go.map(drop))
    }

    /// A held job whose output is its number.
    pub fn answering(&self, id: usize) -> Job<usize> {
        self.held(id).map(move |()| id).boxed()
    }

    /// Submits held jobs, all of which must be accepted at once, and lets them start.
    pub async fn hold(&self, pool: &Pool, ids: impl IntoIterator<Item = usize>) {
        for id in ids {
            assert_eq!(pool.try_submit(self.held(id)), Ok(()), "job {id}");
        }
        settle().await;
    }

    /// Ends held jobs together, and lets the pool react.
    pub async fn finish(&self, ids: impl IntoIterator<Item = usize>) {
        for id in ids {
            let hold = self.0.lock().unwrap().holds.remove(&id);
            drop(hold.expect("no such job is held"));
        }
        settle().await;
    }

    pub fn fate(&self, id: usize) -> Fate {
        self.0.lock().unwrap().fates[&id]
    }

    /// The fate of every job, by number.
    pub fn fates(&self) -> Vec<Fate> {
        self.0.lock().unwrap().fates.values().copied().collect()
    }

    /// The jobs that have started, in that order.
    pub fn started(&self) -> Vec<usize> {
        self.0.lock().unwrap().started.clone()
    }

    /// The jobs that are running, by number.
    pub fn running(&self) -> Vec<usize> {
        let mut ids = self.started();
        ids.retain(|&id| self.fate(id) == Fate::Running);
        ids.sort_unstable();
        ids
    }

    fn recorded(&self, id: usize, work: impl Future<Output = ()> + Send + 'static) -> Job {
        self.set_fate(id, Fate::Unstarted);
        let jobs = self.clone();
        let on_drop = self.clone();
        let witness = OnDrop::new(move || match on_drop.fate(id) {
            Fate::Unstarted => on_drop.set_fate(id, Fate::Discarded),
            Fate::Running => on_drop.set_fate(id, Fate::Interrupted),
            _ => {}
        });
        Box::pin(async move {
            let _witness = witness;
            jobs.0.lock().unwrap().started.push(id);
            jobs.set_fate(id, Fate::Running);
            work.await;
            jobs.set_fate(id, Fate::Finished);
        })
    }

    fn set_fate(&self, id: usize, fate: Fate) {
        self.0.lock().unwrap().fates.insert(id, fate);
    }
}

/// Measures concurrency from inside the jobs.
#[derive(Clone, Default)]
pub struct Gauge {
    now: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
    entries: Arc<AtomicUsize>,
}

impl Gauge {
    /// Runs `work`, which counts as inside from its first poll to its last.
    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let gauge = self.clone();
        async move {
            let inside = gauge.now.fetch_add(1, SeqCst) + 1;
            gauge.peak.fetch_max(inside, SeqCst);
            gauge.entries.fetch_add(1, SeqCst);
            let output = work.await;
            gauge.now.fetch_sub(1, SeqCst);
            output
        }
    }

    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }

    pub fn entries(&self) -> usize {
        self.entries.load(SeqCst)
    }
}

pub struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(action)))
    }

    /// A job that is ready at once. Unlike an `async` block, it keeps `self` until it is dropped.
    pub fn in_ready_job(self) -> Job {
        Box::pin(poll_fn(move |_| {
            let _kept = &self;
            Poll::Ready(())
        }))
    }

    pub fn in_endless_job(self) -> Job {
        Box::pin(async move {
            let _kept = self;
            pending().await
        })
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// A job that panics with the payload `"boom"`.
pub async fn boom<T>() -> T {
    panic!("boom")
}
