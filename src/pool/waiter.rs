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

/// How long a caller is prepared to wait.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    UpTo(Duration),
    Unlimited,
}

impl Pool {
    /// That of a call that may wait. `default_wait` applies if nothing else bounds its time.
    #[inline]
    pub(super) fn patience(&self, default_wait: Option<Duration>) -> Patience {
        let options = &self.scheduler().options;
        match self.max_wait.or(default_wait.filter(|_| !options.has_codel)) {
            _ if options.nonblocking => Patience::None,
            Some(max_wait) => Patience::UpTo(max_wait),
            None => Patience::Unlimited,
        }
    }
}

/// The answer to a caller that has no patience.
#[inline]
pub(super) fn at_once<T>(answer: Poll<T>) -> T {
    let Poll::Ready(answer) = answer else { unreachable!("the caller does not wait") };
    answer
}

/// A caller's place in line, if it has one. Its owner must call `leave` when it is dropped.
pub(super) struct Waiter {
    wait: Option<Pin<Box<Wait>>>,
    /// The user's call.
    pub(super) location: &'static Location<'static>,
}

pin_project! {
    struct Wait {
        id: WaiterId,
        notify: Arc<Notify>,
        #[pin]
        notified: Option<OwnedNotified>,
        timeout: Option<Instant>,
        // When to ask again, even if not notified.
        alarm: Option<Instant>,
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

    /// Calls `attempt`, which calls `ask`, whenever the answer may have changed.
    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        cx: &mut Context<'_>,
        pool: &Pool,
        mut attempt: impl FnMut(&mut Self) -> Poll<Result<R, SubmitError>>,
    ) -> Poll<Result<R, SubmitError>> {
        // A job may have taken over the wait since it began, and the limiter has to know.
        let mut must_ask = self.is_in_line() && holder::any_of(&**pool.scheduler());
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
        patience: Patience,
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
                Verdict::Wait => match self.wait(state, pool, destination, patience) {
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
        patience: Patience,
    ) -> Result<(), SubmitError> {
        if destination.is_some_and(|destination| !destination.exists()) {
            return Err(SubmitError::NoRuntime);
        }
        let wait = match &mut self.wait {
            Some(wait) => wait,
            empty => {
                let timeout = match patience {
                    Patience::None => return Err(SubmitError::Overload),
                    Patience::UpTo(Duration::ZERO) => return Err(SubmitError::Timeout),
                    Patience::UpTo(max_wait) => shim::now().checked_add(max_wait),
                    Patience::Unlimited => None,
                };
                let id = state.limiter.wait(pool.request, destination.is_some());
                empty.insert(Wait::new(id.ok_or(SubmitError::Overload)?, timeout))
            }
        };
        let wait = wait.as_mut().project();
        holder::for_each_ticket(&**pool.scheduler(), |held, without_slots| {
            if let Some(entry) = state.limiter.entry_of_waiter(*wait.id) {
                state.limiter.block(held, entry, without_slots);
            }
        });
        if wait.timeout.is_some_and(|timeout| timeout <= shim::now()) {
            return Err(SubmitError::Timeout);
        }
        let review = state.limiter.keep_waiting(*wait.id, wait.notify)?;
        *wait.alarm = wait.timeout.iter().copied().chain(review).min();
        Ok(())
    }

    /// For a thread that waits without tokio's timers. If not, `cx` is woken when it is.
    pub(super) fn is_notified(&mut self, cx: &mut Context<'_>) -> bool {
        self.wait.as_mut().is_none_or(|wait| wait.as_mut().poll_notified(cx).is_ready())
    }

    /// When such a thread has to ask again, even if it is not notified.
    pub(super) fn alarm(&self) -> Option<Instant> {
        self.wait.as_ref()?.alarm
    }

    /// Turns the caller away for a reason that the limiter can't know.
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
    fn new(id: WaiterId, timeout: Option<Instant>) -> Pin<Box<Self>> {
        let spare = SPARES.try_with(Spares::take).ok().flatten();
        let mut wait = spare.unwrap_or_else(|| {
            let notify = Arc::default();
            Box::pin(Self { id, notify, notified: None, timeout, alarm: None, timer: None })
        });
        let fields = wait.as_mut().project();
        (*fields.id, *fields.timeout) = (id, timeout);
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
        let Some(alarm) = *this.alarm else { return Poll::Pending };
        if this.timer.as_ref().get_ref().as_ref().is_none_or(|timer| timer.deadline() != alarm) {
            if Runtime::current().is_none() {
                return Poll::Ready(Err(SubmitError::NoRuntime));
            }
            this.timer.set(Some(tokio::time::sleep_until(alarm)));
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
