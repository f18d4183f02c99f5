//! Jobs that keep a record of what became of them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::Barrier;

#[derive(Default)]
pub(crate) struct Jobs(Arc<Record>);

/// Nothing here orders one thread after another, which would hide a fault in the pool.
#[derive(Default)]
struct Record {
    /// Seen by loom, so that it switches threads in the middle of a job.
    inside: loom::sync::atomic::AtomicUsize,
    peak: AtomicUsize,
    ran: AtomicUsize,
}

impl Jobs {
    /// A job that ends in its first poll.
    pub(crate) fn quick(&self) -> impl Future<Output = ()> + use<> {
        self.after(async {})
    }

    /// A job that suspends until the sender is dropped.
    pub(crate) fn held(&self) -> (oneshot::Sender<()>, impl Future<Output = ()> + use<>) {
        let (hold, let_go) = oneshot::channel();
        (hold, self.after(async { _ = let_go.await }))
    }

    /// A job that keeps its thread until the others have come to `barrier`.
    pub(crate) fn blocking(&self, barrier: &Barrier) -> impl Future<Output = ()> + use<> {
        let barrier = barrier.clone();
        self.after(async move { barrier.wait() })
    }

    /// A job that ends when `work` does.
    pub(crate) fn after<F: Future>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let record = self.0.clone();
        async move {
            record.peak.fetch_max(record.inside.fetch_add(1, Relaxed) + 1, Relaxed);
            let _inside = Inside(&record);
            work.await;
            record.ran.fetch_add(1, Relaxed);
        }
    }

    /// The jobs that ran to their end.
    pub(crate) fn ran(&self) -> usize {
        self.0.ran.load(Relaxed)
    }

    /// The most that were under way at once.
    pub(crate) fn peak(&self) -> usize {
        self.0.peak.load(Relaxed)
    }

    /// The jobs that have not been dropped.
    pub(crate) fn alive(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

struct Inside<'a>(&'a Record);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, Relaxed);
    }
}
