//! A clock that only moves when a model says so.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

// Those of the real thread, and so shared by all of loom's.
std::thread_local! {
    static NOW: Cell<Instant> = Cell::new(Instant::now());
    static SLEEPERS: RefCell<Vec<(Instant, Waker)>> = RefCell::default();
}

pub(crate) fn now() -> Instant {
    NOW.get()
}

/// Moves the clock, and wakes the timers that fall due.
pub(crate) fn advance_clock(by: Duration) {
    NOW.set(now() + by);
    let (due, later): (Vec<_>, _) =
        SLEEPERS.take().into_iter().partition(|(deadline, _)| *deadline <= now());
    SLEEPERS.set(later);
    due.into_iter().for_each(|(_, sleeper)| sleeper.wake());
}

pub(super) fn set_alarm(deadline: Instant, sleeper: Waker) {
    SLEEPERS.with_borrow_mut(|sleepers| sleepers.push((deadline, sleeper)));
}

pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        if deadline <= now() {
            return Poll::Ready(());
        }
        set_alarm(deadline, cx.waker().clone());
        Poll::Pending
    })
}

#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub(crate) fn now() -> Self {
        Self(now())
    }

    pub(crate) fn elapsed(&self) -> Duration {
        now() - self.0
    }
}
