//! A slot first, and the job later.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::thread;

use super::handle::Pool;
use super::node::Node;
use super::slot::Slot;
use super::submit::{Attach, unawaited};
use crate::SubmitError;
use crate::job::AnyOutput;
use crate::limiter::Ticket;
use crate::scheduler::Scheduler;
use crate::stats::Outcome;

impl Pool {
    /// Waits for a slot and returns it as a [`Permit`], so that a caller that is refused still
    /// has the data it meant to give to a job.
    ///
    /// # Errors
    ///
    /// Any [`SubmitError`]. It is `NoRuntime` only if the caller has to wait with `max_wait` or
    /// `codel` outside any runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the place in line.
    #[doc(alias("acquire", "acquire_owned"))]
    #[inline]
    #[track_caller]
    pub fn reserve(&self) -> impl Future<Output = Result<Permit, SubmitError>> + use<'_> {
        let mut slot = Slot::new(self, Location::caller());
        poll_fn(move |cx| slot.poll_acquire(cx, None).map_ok(|()| self.permit(slot.take_ticket())))
    }

    /// Like [`reserve`](Self::reserve), but never waits.
    ///
    /// # Errors
    ///
    /// [`Overload`](SubmitError::Overload) or [`Closed`](SubmitError::Closed).
    #[doc(alias("try_acquire", "try_acquire_owned"))]
    #[inline]
    #[track_caller]
    pub fn try_reserve(&self) -> Result<Permit, SubmitError> {
        let ticket = self.try_acquire()?;
        self.scheduler().log_slot_taken();
        Ok(self.permit(ticket))
    }

    #[inline]
    fn permit(&self, ticket: Ticket) -> Permit {
        Permit { node: self.node.clone(), ticket: Some(ticket) }
    }
}

/// A slot of a [`Pool`], freed when the permit is dropped or its job ends.
///
/// A permit stays good when the pool is released, and a drain waits for it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
/// let pool = formic::Pool::new(1);
/// let permit = pool.reserve().await?;
/// assert_eq!(pool.free(), 0);
/// permit.submit(async { println!("runs in the reserved slot") })?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit frees its slot"]
pub struct Permit {
    node: Arc<Node>,
    ticket: Option<Ticket>,
}

impl Permit {
    /// Runs `job` on a worker, in this slot. Never waits.
    ///
    /// # Errors
    ///
    /// [`NoRuntime`](SubmitError::NoRuntime), in which case the slot is freed, or
    /// [`Overload`](SubmitError::Overload) if all of its slots have been [split](Self::split) off.
    #[track_caller]
    pub fn submit<F>(self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.start(job, unawaited)
    }

    /// Moves `slots` of this permit's slots to a new permit, or returns `None` if it has fewer. A
    /// permit has as many slots as the [weight](Pool::with_weight) that it was reserved with, or
    /// fewer if the capacity of the pool or an ancestor was lower than that.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let pool = formic::Pool::new(8);
    /// let mut all_or_none = pool.with_weight(3).reserve().await?;
    /// while let Some(one) = all_or_none.split(1) {
    ///     one.submit(async { println!("one of three") })?;
    /// }
    /// # drop(all_or_none); pool.wait_idle().await; assert_eq!(pool.stats().completed, 4);
    /// # Ok(()) }
    /// ```
    pub fn split(&mut self, slots: usize) -> Option<Self> {
        let own = self.ticket.as_mut()?;
        let ticket = self.node.scheduler.update(|state, _| state.limiter.split(own, slots))?;
        self.node.scheduler.log_slot_taken();
        Some(Self { node: self.node.clone(), ticket: Some(ticket) })
    }

    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.node.scheduler
    }

    #[track_caller]
    pub(crate) fn start(
        mut self,
        future: impl Future<Output: Send> + Send + 'static,
        mut attach: impl Attach,
    ) -> Result<(), SubmitError> {
        let Node { scheduler, level, .. } = &*self.node;
        let mut job = Some(scheduler.job::<_, AnyOutput>(future));
        let ticket = self.ticket.expect("a permit is used once");
        let location = Location::caller();
        let started = scheduler.with_destination(|destination| {
            scheduler.update_for(location, |state, effects| {
                if state.limiter.slots(ticket) == 0 {
                    return Err(SubmitError::Overload.into());
                }
                let place = state.place(destination)?;
                let mut job = job.take().expect("a job is started once");
                attach(state, job.header_mut(), effects);
                state.limiter.swap_caller(ticket);
                state.start(ticket, *level, job, place, effects);
                Ok(())
            })
        });
        self.ticket.take_if(|_| started.is_ok());
        started.map_err(|reason| self.node.refuse(reason))
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let outcome = if thread::panicking() { Outcome::Panicked } else { Outcome::Completed };
            self.node.scheduler.release(ticket, outcome);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("pool", &self.node.scheduler.options.name)
            .finish_non_exhaustive()
    }
}
