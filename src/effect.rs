//! What is decided under the pool's lock, and done after it.
//!
//! All of it can run foreign code: a waker, a destructor, or a spawn on a
//! runtime that has shut down, which drops the task inside the call.

use std::cell::Cell;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::Notify;

use crate::job::Job;
use crate::shim::{Runtime, thread_local};
use crate::util::{Key, Signal};

/// A longer buffer is not worth keeping.
const MAX_SPARE_CAPACITY: usize = 256;

thread_local! {
    static SPARE: Cell<Vec<Effect>> = const { Cell::new(Vec::new()) };
}

/// Effects in order. The first is inline, and the rest borrow a buffer that the thread keeps.
#[derive(Default)]
pub(crate) struct Effects {
    first: Option<Effect>,
    rest: Vec<Effect>,
}

impl Effects {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub(crate) fn push(&mut self, effect: Effect) {
        match &mut self.first {
            empty @ None => *empty = Some(effect),
            Some(_) => self.push_another(effect),
        }
    }

    #[inline(never)]
    fn push_another(&mut self, effect: Effect) {
        if self.rest.capacity() == 0 {
            self.rest = SPARE.try_with(Cell::take).unwrap_or_default();
        }
        self.rest.push(effect);
    }

    /// Moves `earlier` to the front.
    pub(crate) fn prepend(&mut self, earlier: &mut Vec<Effect>) {
        self.drain(|effect| earlier.push(effect));
        self.extend(earlier.drain(..));
    }

    #[inline]
    pub(crate) fn drain(&mut self, mut act: impl FnMut(Effect)) {
        if let Some(first) = self.first.take() {
            act(first);
        }
        if self.rest.capacity() > 0 {
            let mut rest = mem::take(&mut self.rest);
            rest.drain(..).for_each(act);
            if rest.capacity() <= MAX_SPARE_CAPACITY {
                _ = SPARE.try_with(|spare| spare.set(rest));
            }
        }
    }
}

impl Extend<Effect> for Effects {
    #[inline]
    fn extend<I: IntoIterator<Item = Effect>>(&mut self, effects: I) {
        effects.into_iter().for_each(|effect| self.push(effect));
    }
}

pub(crate) enum Effect {
    WakeWorker(Waker),
    /// Follows the wakes of an abort. A woken worker may have gone on to another job since the lock
    /// was released, and must not be stuck in this thread's LIFO slot.
    ClearLifoSlot,
    /// Wakes whoever awaits a result, or a call of `without_slot`.
    WakeReceiver(Waker),
    /// Wakes a waiter.
    Notify(Arc<Notify>),
    Fire(Signal),
    SpawnWorker(Runtime, Key),
    /// For a worker set, with the expiry and the signal that stops it.
    SpawnReaper(Box<(Runtime, Key, Duration, Signal)>),
    /// With the signal that stops it.
    SpawnWatchdog(Box<(Runtime, Signal)>),
    SpawnBlocking(Box<(Runtime, Job)>),
    /// Cancels a job on this thread, because its runtime is gone.
    Cancel(Job),
    DropWaker(Waker),
    Drop(Arc<dyn Send + Sync>),
    DropRuntime(Runtime),
}

impl Effect {
    /// Whether it is a wake that can wait for the end of a batch of jobs.
    #[inline]
    pub(crate) fn can_be_deferred(&self) -> bool {
        matches!(self, Self::WakeReceiver(_) | Self::Notify(_))
    }

    /// Whether it may put a task in this thread's LIFO slot.
    #[inline]
    pub(crate) fn schedules_a_task(&self) -> bool {
        !matches!(self, Self::Drop(_) | Self::SpawnBlocking(_))
    }
}
