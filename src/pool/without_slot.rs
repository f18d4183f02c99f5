//! Waiting inside a job without holding its slot.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::scheduler::{Scheduler, SuspensionId, holder};

/// Awaits `future` without the slots of the innermost job, [`run`](crate::Pool::run) or request.
///
/// Use it for a wait that puts no load on what the pool protects, such as the pause before a retry,
/// and for a job that awaits other jobs of its own pool, which would otherwise deadlock.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = formic::Pool::new(1);
/// let inner = pool.clone();
/// let parent = pool.spawn(async move {
///     formic::without_slot(inner.run(async { 6 * 7 })).await
/// });
/// assert_eq!(parent.await?.await??, 42);
/// # Ok(()) }
/// ```
///
/// The slots are given up once `future` is pending, and taken back, ahead of the line, before this
/// returns. That is never refused, even after [`release`](crate::Pool::release), though it waits
/// while the pool is [paused](crate::Pool::pause). Meanwhile the job is not
/// [`running`](crate::Pool::running), but it can be aborted, and drains and
/// [`wait_idle`](crate::Pool::wait_idle) wait for it. The whole job goes without its slots, so
/// whatever is joined with this future does too. Outside a pool, it only awaits.
///
/// Don't return a [`Permit`](crate::Permit) of the same pool from `future`: it may hold the very
/// slot that the job needs back. Use it or drop it inside.
///
/// # Cancel safety
///
/// If the future is dropped early, the job counts again at once: over the limit if need be, as
/// after [`tune`](crate::Pool::tune) has lowered it.
pub fn without_slot<F: IntoFuture>(future: F) -> WithoutSlot<F::IntoFuture, F::Output> {
    WithoutSlot { future: Some(future.into_future()), output: None, suspension: None }
}

pin_project! {
    /// The future of [`without_slot`]. `T` is the output of `F`.
    // As an `async fn`, or with `F::Output` for `T`, the compiler could not prove it `Send` around a
    // stream whose closure borrows.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct WithoutSlot<F, T> {
        #[pin]
        future: Option<F>,
        output: Option<T>,
        suspension: Option<Suspension>,
    }
}

impl<F: Future<Output = T>, T> Future for WithoutSlot<F, T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        if let Some(future) = this.future.as_mut().as_pin_mut() {
            let poll = holder::suspend(|| future.poll(cx));
            // If this is inside another `without_slot`, the outer one gives up the slots.
            if poll.is_pending() && !holder::is_suspended() {
                *this.suspension = this.suspension.take().or_else(Suspension::open);
                this.suspension.iter().for_each(|suspension| suspension.give_up_slots(cx));
            }
            *this.output = Some(ready!(poll));
            this.future.set(None);
        }
        if let Some(suspension) = this.suspension {
            ready!(suspension.poll_slots(cx));
            *this.suspension = None;
        }
        Poll::Ready(this.output.take().expect("polled after completion"))
    }
}

impl<F, T> fmt::Debug for WithoutSlot<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithoutSlot").finish_non_exhaustive()
    }
}

/// One call of `without_slot` whose future has been pending.
struct Suspension {
    scheduler: Arc<Scheduler>,
    call: SuspensionId,
    is_over: bool,
}

impl Suspension {
    fn open() -> Option<Self> {
        let (scheduler, mut ticket) = holder::innermost::<Scheduler>()?;
        let call = scheduler.update(|state, _| state.open_suspension(&mut ticket));
        holder::replace_innermost_ticket(ticket);
        scheduler.log_slot_freed(None);
        Some(Self { scheduler, call, is_over: false })
    }

    fn give_up_slots(&self, cx: &Context<'_>) {
        self.scheduler.update(|state, effects| state.suspend(self.call, cx.waker(), effects));
    }

    fn poll_slots(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.is_over = self.scheduler.update(|state, effects| {
            let is_over = state.resume(&mut self.call, cx.waker(), effects);
            if !is_over {
                holder::for_each_ticket(&*self.scheduler, |held, without_slots| {
                    state.limiter.block_on_return(held, self.call.holder, without_slots);
                });
            }
            is_over
        });
        if self.is_over { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        if !self.is_over {
            self.scheduler.update(|state, effects| state.drop_suspension(self.call, effects));
        }
        self.scheduler.log_slot_taken();
    }
}
