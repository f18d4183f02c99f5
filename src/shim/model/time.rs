//! A clock that only moves when a model says so.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Add;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

// These belong to the real thread, so all of loom's threads share them.
std::thread_local! {
    static NOW: Cell<Instant> = Cell::new(Instant::now());
    static TIMERS: RefCell<Vec<(Instant, Waker)>> = RefCell::default();
}

pub(crate) fn now() -> Instant {
    NOW.get()
}

/// Moves the clock, and wakes the timers that fall due.
pub(crate) fn advance_clock(by: Duration) {
    NOW.set(now() + by);
    let (due, later): (Vec<_>, _) =
        TIMERS.take().into_iter().partition(|(deadline, _)| *deadline <= now());
    TIMERS.set(later);
    due.into_iter().for_each(|(_, waker)| waker.wake());
}

/// Ticks at once, and then never sooner than `period` after the last tick.
pub(crate) fn interval(period: Duration) -> Interval {
    Interval { next: now(), period }
}

pub(crate) struct Interval {
    next: Instant,
    period: Duration,
}

impl Interval {
    pub(crate) fn tick(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if now() < self.next {
                TIMERS.with_borrow_mut(|timers| timers.push((self.next, cx.waker().clone())));
                return Poll::Pending;
            }
            self.next = now() + self.period;
            Poll::Ready(())
        })
    }
}

/// It reads the same clock, so a job is quick unless it moves that.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub(crate) fn now() -> Self {
        Self(now())
    }

    pub(crate) fn elapsed(&self) -> Duration {
        now() - self.0
    }
}

impl Add<Duration> for Stopwatch {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}
