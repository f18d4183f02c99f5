//! An event that happens once, and that any number of tasks can wait for.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

#[derive(Clone, Default)]
pub(crate) struct Signal(Arc<Inner>);

#[derive(Default)]
struct Inner {
    fired: AtomicBool,
    notify: Notify,
}

impl Signal {
    pub(crate) async fn wait(self) {
        let mut notified = pin!(self.0.notify.notified());
        notified.as_mut().enable();
        if !self.0.fired.load(SeqCst) {
            notified.await;
        }
    }

    /// Wakes the tasks one by one, each inside `contain`, which catches panics. With
    /// `notify_waiters`, one waker that panics would leave the tasks after it asleep.
    pub(crate) fn fire(self, contain: impl Fn(&dyn Fn())) {
        self.0.fired.store(true, SeqCst);
        // Each task that waits has a reference.
        for _ in 1..Arc::strong_count(&self.0) {
            contain(&|| self.0.notify.notify_one());
        }
    }
}
