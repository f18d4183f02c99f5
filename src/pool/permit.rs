//! A slot first, and the job later.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use super::Pool;
use super::entrance::{Place, at_once};
use super::node::Node;
use super::slot::Slot;
use crate::SubmitError;
use crate::admission::Ticket;
use crate::engine::Queued;
use crate::job::{Detached, Job, Origin};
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
    pub fn reserve(&self) -> impl Future<Output = Result<Permit, SubmitError>> + use<'_> {
        let mut slot = Slot::new(self);
        poll_fn(move |cx| slot.poll_acquire(cx).map_ok(|()| self.permit(slot.take_ticket())))
    }

    /// Like [`reserve`](Self::reserve), but never waits.
    ///
    /// # Errors
    ///
    /// [`Overload`](SubmitError::Overload) or [`Closed`](SubmitError::Closed).
    #[doc(alias("try_acquire", "try_acquire_owned"))]
    #[inline]
    pub fn try_reserve(&self) -> Result<Permit, SubmitError> {
        self.refuse_at_gate()?;
        at_once(self.attempt_slot(&mut Place::default(), None)).map(|ticket| self.permit(ticket))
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
    /// [`NoRuntime`](SubmitError::NoRuntime), in which case the slot is freed.
    pub fn submit<F>(self, job: F) -> Result<(), SubmitError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let job = Job::new(job, Detached, self.origin());
        self.start(job)
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        self.node.origin()
    }

    pub(crate) fn start(mut self, mut job: Job) -> Result<(), SubmitError> {
        let engine = &self.node.engine;
        let Ok(crew) = engine.crew_for_caller(|| false) else {
            let reason =
                engine.update(|ledger| ledger.reject(self.node.level, SubmitError::NoRuntime));
            return Err(engine.telemetry.refused(reason));
        };
        job.label_mut().stamp = engine.admission.notices.aborts();
        engine.start(Queued { job, crew }, self.ticket.take().expect("a permit is used once"));
        Ok(())
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.node.engine.free(ticket, Outcome::Completed);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("pool", &self.node.engine.telemetry.name())
            .finish_non_exhaustive()
    }
}
