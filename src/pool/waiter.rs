//! The one path by which every caller is admitted, waits its turn, or is refused.

use std::mem;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, Sleep};

use super::handle::Pool;
use crate::SubmitError;
use crate::effect::Effects;
use crate::limiter::{ROOT, Verdict, WaiterId};
use crate::scheduler::{Admitted, Denied, Destination, State, holder};
use crate::shim::{self, Runtime, thread_local};
use crate::util::Spares;

thread_local! {
    static SPARES: Spares<Pin<Box<Wait>>> = const { Spares::new() };
}

/// How long a caller may wait.
#[derive(Clone, Copy)]
pub(super) enum WaitLimit {
    NoWait,
    UpTo(Duration),
    Unlimited,
}

impl Pool {
    /// For a call that can wait. `default_wait` applies if there is neither `max_wait` nor `codel`.
    #[inline]
    pub(super) fn wait_limit(&self, default_wait: Option<Duration>) -> WaitLimit {
        let options = &self.scheduler().options;
        match self.max_wait.or(default_wait.filter(|_| !options.has_codel)) {
            _ if options.nonblocking => WaitLimit::NoWait,
            Some(max_wait) => WaitLimit::UpTo(max_wait),
            None => WaitLimit::Unlimited,
        }
    }
}

/// Unwraps the answer to an attempt with `NoWait`, which is never pending.
#[inline]
pub(super) fn expect_ready<T>(answer: Poll<T>) -> T {
    let Poll::Ready(answer) = answer else { unreachable!("the caller does not wait") };
    answer
}

/// A caller's place in line, if it has one. Its owner must call `leave` when it is dropped.
pub(super) struct Waiter {
    wait: Option<Pin<Box<Wait>>>,
    /// Where in the user's code the call was made.
    pub(super) location: &'static Location<'static>,
}

pin_project! {
    /// What a caller needs only once it has to wait. Each thread keeps a few for reuse.
    struct Wait {
        id: WaiterId,
        notify: Arc<Notify>,
        #[pin]
        notified: Option<OwnedNotified>,
        // When `max_wait` runs out.
        deadline: Option<Instant>,
        // When to ask again even if not notified: at the deadline, or sooner for CoDel.
        recheck_at: Option<Instant>,
        #[pin]
        timer: Option<Sleep>,
    }
}

impl Waiter {
    #[inline]
    pub(super) fn new(location: &'static Location<'static>) -> Self {
        Self { wait: None, location }
    }

    #[inline]
    pub(super) fn is_in_line(&self) -> bool {
        self.wait.is_some()
    }

    /// Calls `attempt` whenever the answer may have changed. `attempt` has to call `ask`.
    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        cx: &mut Context<'_>,
        pool: &Pool,
        mut attempt: impl FnMut(&mut Self) -> Poll<Result<R, SubmitError>>,
    ) -> Poll<Result<R, SubmitError>> {
        // The future may have moved into a job of this pool since it began to wait. Asking again
        // marks that job as blocked, for deadlock detection.
        let mut must_ask = self.is_in_line() && holder::is_inside(&**pool.scheduler());
        loop {
            if let (false, Some(wait)) = (mem::take(&mut must_ask), &mut self.wait) {
                if let Err(reason) = ready!(wait.as_mut().poll(cx)) {
                    return Poll::Ready(Err(self.give_up(pool, reason)));
                }
            }
            if let Poll::Ready(answer) = attempt(self) {
                return Poll::Ready(answer);
            }
        }
    }

    /// Asks the limiter, under the pool's lock, and calls `admit` there if the caller is let in. A
    /// caller that has a job gives its `destination`. A refusal is counted and reported here.
    #[inline]
    pub(super) fn ask<R>(
        &mut self,
        pool: &Pool,
        destination: Option<&Destination>,
        wait_limit: WaitLimit,
        admit: impl FnOnce(&mut State, Admitted, &mut Effects) -> Result<R, Denied>,
    ) -> Result<Poll<R>, Denied> {
        let (scheduler, request) = (pool.scheduler(), pool.request);
        let answer = scheduler.update_for(self.location, |state, effects| {
            let waiter = self.wait.as_ref().map(|wait| wait.id);
            let verdict = match waiter {
                Some(id) => state.limiter.check_waiter(id),
                None => state.limiter.check(request, destination.is_some()),
            };
            let answer = match verdict {
                Verdict::Acquire | Verdict::Enqueue => {
                    let caller =
                        Admitted { request, waiter, has_slot: verdict == Verdict::Acquire };
                    admit(state, caller, effects).map(Poll::Ready)
                }
                Verdict::Wait => match self.wait(state, pool, destination, wait_limit) {
                    Ok(()) => Ok(Poll::Pending),
                    Err(reason) => Err(reason.into()),
                },
                Verdict::Refused(reason) => Err(reason.into()),
            };
            if let Err(Denied::Refused(reason)) = answer {
                if let (None, SubmitError::Overload | SubmitError::Timeout) = (waiter, reason) {
                    state.limiter.note_no_room(request);
                }
                self.wait.iter().for_each(|wait| state.limiter.leave(wait.id));
                state.count_refusal(request.level, reason);
                state.wants_fast_path = request.level == ROOT;
            }
            answer
        });
        match answer {
            Ok(Poll::Ready(_)) => self.recycle(),
            Err(Denied::Refused(reason)) => {
                self.recycle();
                pool.node.log_refusal(reason);
            }
            Ok(Poll::Pending) | Err(Denied::NoWorker) => {}
        }
        answer
    }

    /// Joins the line or stays in it, unless the caller may wait no longer.
    fn wait(
        &mut self,
        state: &mut State,
        pool: &Pool,
        destination: Option<&Destination>,
        wait_limit: WaitLimit,
    ) -> Result<(), SubmitError> {
        if destination.is_some_and(|destination| !destination.exists()) {
            return Err(SubmitError::NoRuntime);
        }
        let wait = match &mut self.wait {
            Some(wait) => wait,
            empty => {
                let deadline = match wait_limit {
                    WaitLimit::NoWait => return Err(SubmitError::Overload),
                    WaitLimit::UpTo(Duration::ZERO) => return Err(SubmitError::Timeout),
                    WaitLimit::UpTo(max_wait) => shim::now().checked_add(max_wait),
                    WaitLimit::Unlimited => None,
                };
                let id = state.limiter.wait(pool.request, destination.is_some());
                empty.insert(Wait::new(id.ok_or(SubmitError::Overload)?, deadline))
            }
        };
        let wait = wait.as_mut().project();
        holder::for_each_ticket(&**pool.scheduler(), |held, without_slots| {
            if let Some(entry) = state.limiter.entry_of_waiter(*wait.id) {
                state.limiter.block(held, entry, without_slots);
            }
        });
        if wait.deadline.is_some_and(|deadline| deadline <= shim::now()) {
            return Err(SubmitError::Timeout);
        }
        let codel_check = state.limiter.keep_waiting(*wait.id, wait.notify)?;
        *wait.recheck_at = wait.deadline.iter().copied().chain(codel_check).min();
        Ok(())
    }

    /// Takes the notification, or else has `cx` woken by it. For a blocked thread, which can't use
    /// `poll` because that needs tokio's timers.
    pub(super) fn is_notified(&mut self, cx: &mut Context<'_>) -> bool {
        self.wait.as_mut().is_none_or(|wait| wait.as_mut().poll_notified(cx).is_ready())
    }

    /// When a blocked thread has to ask again, even if it is not notified.
    pub(super) fn recheck_at(&self) -> Option<Instant> {
        self.wait.as_ref()?.recheck_at
    }

    /// Leaves the line and counts a refusal, for a reason that the limiter can't know.
    #[cold]
    pub(super) fn give_up(&mut self, pool: &Pool, reason: SubmitError) -> SubmitError {
        self.leave(pool);
        pool.refuse(reason)
    }

    /// Gives up the place in line, if there is one.
    #[inline]
    pub(super) fn leave(&mut self, pool: &Pool) {
        if let Some(wait) = self.wait.take() {
            Wait::leave(wait, pool);
        }
    }

    #[inline]
    fn recycle(&mut self) {
        if let Some(wait) = self.wait.take() {
            Wait::recycle(wait);
        }
    }
}

impl Wait {
    /// A spare may still be notified for its last wait, which only costs one needless `ask`.
    fn new(id: WaiterId, deadline: Option<Instant>) -> Pin<Box<Self>> {
        let spare = SPARES.try_with(Spares::take).ok().flatten();
        let mut wait = spare.unwrap_or_else(|| {
            let notify = Arc::default();
            Box::pin(Self { id, notify, notified: None, deadline, recheck_at: None, timer: None })
        });
        let fields = wait.as_mut().project();
        (*fields.id, *fields.deadline) = (id, deadline);
        wait
    }

    #[cold]
    fn leave(wait: Pin<Box<Self>>, pool: &Pool) {
        pool.scheduler().update(|state, _| state.limiter.leave(wait.id));
        Self::recycle(wait);
    }

    fn recycle(mut wait: Pin<Box<Self>>) {
        let mut fields = wait.as_mut().project();
        fields.notified.set(None);
        fields.timer.set(None);
        _ = SPARES.try_with(|spares| spares.put(wait));
    }

    /// Ready when it is time to ask again.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SubmitError>> {
        if self.as_mut().poll_notified(cx).is_ready() {
            return Poll::Ready(Ok(()));
        }
        let mut this = self.project();
        let Some(recheck_at) = *this.recheck_at else { return Poll::Pending };
        if this.timer.as_ref().get_ref().as_ref().is_none_or(|timer| timer.deadline() != recheck_at)
        {
            if Runtime::current().is_none() {
                return Poll::Ready(Err(SubmitError::NoRuntime));
            }
            this.timer.set(Some(tokio::time::sleep_until(recheck_at)));
        }
        this.timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx).map(Ok))
    }

    fn poll_notified(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        if this.notified.is_none() {
            this.notified.set(Some(this.notify.clone().notified_owned()));
        }
        ready!(this.notified.as_mut().as_pin_mut().expect("it was set above").poll(cx));
        this.notified.set(None);
        Poll::Ready(())
    }
}
