//! A future that its caller polls in place, inside a slot.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::handle::Pool;
use super::slot::{Slot, poll_and_drop};
use crate::SubmitError;

impl Pool {
    /// Waits for a slot, and holds it while the caller polls `future` in place. The future may
    /// borrow, need not be `Send`, and involves no worker.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let pool = formic::Pool::new(4);
    /// let text = String::from("borrowed");
    /// assert_eq!(pool.run(async { text.len() }).await?, 8);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`], in which case `future` is never polled. It is `NoRuntime` only if the
    /// caller has to wait with `max_wait` or `codel` outside any runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the place in line, or drops `future` and then frees the slot,
    /// which counts as cancelled.
    #[inline]
    #[track_caller]
    pub fn run<F: Future>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, SubmitError>> + use<'_, F> {
        Run { future: Some(future), slot: Slot::new(self, Location::caller()) }
    }
}

pin_project! {
    struct Run<'a, F> {
        // Declared first, so that it is dropped before the slot is free.
        #[pin]
        future: Option<F>,
        slot: Slot<&'a Pool>,
    }
}

impl<F: Future> Future for Run<'_, F> {
    type Output = Result<F::Output, SubmitError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        ready!(this.slot.poll_acquire(cx, None))?;
        let output = ready!(this.slot.hold(|| poll_and_drop(this.future, cx)));
        this.slot.complete();
        Poll::Ready(Ok(output))
    }
}
