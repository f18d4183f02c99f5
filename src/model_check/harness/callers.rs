//! The ways in which a model's callers wait.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use loom::sync::Condvar;
use loom::thread::{self, ThreadId};
use tokio_test::task::{self, Spawn};

use crate::shim::Mutex;

/// Unlike loom's own, it never polls without a wake, which would hide a lost one. A wake that never
/// comes is reported by loom as a deadlock.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let owner = thread::current().id();
    let parker = Arc::new(Parker { owner, woken: Mutex::new(false), wakeup: Condvar::new() });
    let waker = Waker::from(parker.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut woken = parker.woken.lock();
        while !std::mem::take(&mut *woken) {
            woken = parker.wakeup.wait(woken).unwrap();
        }
    }
}

struct Parker {
    owner: ThreadId,
    woken: Mutex<bool>,
    wakeup: Condvar,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock() = true;
        self.wakeup.notify_one();
        // A future that wakes itself is spinning, and loom has to be told to run the others.
        if thread::current().id() == self.owner {
            thread::yield_now();
        }
    }
}

/// A future that has been polled once and was not ready.
pub(crate) struct Suspended<F>(Spawn<F>);

impl<F: Future> Suspended<F> {
    #[track_caller]
    pub(crate) fn new(future: F) -> Self {
        let mut future = task::spawn(future);
        assert!(future.poll().is_pending(), "it did not have to wait");
        Self(future)
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.0.is_woken()
    }

    /// The output, which must be ready and must have been announced by a wake.
    #[track_caller]
    pub(crate) fn output(mut self) -> F::Output {
        assert!(self.is_woken(), "the wake-up was lost");
        let Poll::Ready(output) = self.0.poll() else { panic!("it was woken for nothing") };
        output
    }
}

/// Blocks threads until enough of them have come. Clones share the count.
#[derive(Clone)]
pub(crate) struct Barrier(Arc<(Mutex<usize>, Condvar)>);

impl Barrier {
    pub(crate) fn new(threads: usize) -> Self {
        Self(Arc::new((Mutex::new(threads), Condvar::new())))
    }

    pub(crate) fn wait(&self) {
        let (absent, arrival) = &*self.0;
        let mut absent = absent.lock();
        *absent -= 1;
        arrival.notify_all();
        while *absent > 0 {
            absent = arrival.wait(absent).unwrap();
        }
    }
}
