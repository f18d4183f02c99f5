//! Plain threads that sleep on the model's clock.
//!
//! The runtime that spawned one is not quiet while that thread is awake, so models can wait for it.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::thread::{self, Thread};

use super::runtime::{Runtime, STACK};
use super::time::{now, set_alarm};

loom::thread_local! {
    static SPAWNER: OnceCell<Runtime> = OnceCell::new();
}

pub(crate) fn spawn_thread(_name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let spawner = Runtime::current().expect("only tasks spawn threads");
    spawner.thread_starts();
    let thread = move || {
        SPAWNER.with(|known| _ = known.set(spawner.clone()));
        work();
        spawner.thread_rests();
    };
    thread::Builder::new().stack_size(STACK).spawn(thread).map(drop)
}

pub(crate) fn sleep_thread(time: Duration) {
    let spawner = SPAWNER.with(|known| known.get().cloned()).expect("only spawned threads sleep");
    spawner.thread_rests();
    // loom does not switch threads from here to the `park`, so no tick of the clock is missed.
    set_alarm(now() + time, Waker::from(Arc::new(Sleeper { spawner, thread: thread::current() })));
    thread::park();
}

struct Sleeper {
    spawner: Runtime,
    thread: Thread,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.spawner.thread_wakes();
        self.thread.unpark();
    }
}
