//! The one path by which every caller is admitted: the gate if it can, and else the ledger.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::time::{Instant, Sleep};

use super::Pool;
use crate::SubmitError;
use crate::admission::{Answer, Patience, Ticket, Want};
use crate::base::shim::Runtime;
use crate::engine::Queued;

/// A caller's place in line, if it has one. Its owner must call [`Pool::leave`] when dropped.
#[derive(Default)]
pub(super) struct Place {
    ticket: Option<Ticket>,
    /// Few waiters have one, and every request carries a place.
    alarm: Option<Box<Alarm>>,
}

/// When to ask again, even if not woken.
struct Alarm {
    deadline: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Place {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.alarm.as_ref().map(|alarm| alarm.deadline)
    }
}

pub(super) enum Admitted {
    Granted(Ticket),
    Queued(Ticket),
}

impl Pool {
    /// Takes a slot without a lock, if the caller is a newcomer and it is that simple.
    #[inline]
    pub(super) fn take_at_gate(&self, place: &Place) -> Option<Ticket> {
        let plain = self.claim.is_plain() && place.ticket.is_none();
        if plain { self.engine().admission.gate.take() } else { None }
    }

    /// Refuses a caller that can neither wait nor queue without a lock, if it is that simple.
    #[inline]
    pub(super) fn refuse_at_gate(&self) -> Result<(), SubmitError> {
        if self.claim.is_plain() && self.engine().admission.gate.refuse_if_full() {
            return Err(self.engine().telemetry.refused(SubmitError::Overload));
        }
        Ok(())
    }

    /// Asks the ledger. Without a waker the caller does not wait, and the answer is never `Pending`.
    pub(super) fn ask(
        &self,
        place: &mut Place,
        want: Want<'_, Queued>,
        waker: Option<&Waker>,
    ) -> Poll<Result<Admitted, SubmitError>> {
        let engine = self.engine();
        let patience = waker.map(|waker| Patience { waker, max_wait: self.max_wait.as_ref() });
        let answer = match (place.ticket.take(), patience) {
            (Some(ticket), Some(patience)) => {
                engine.update(|ledger| ledger.ask_again(ticket, want, patience))
            }
            _ => {
                let patience = patience.filter(|_| !self.node.options.nonblocking);
                let mut anchor = self.node.anchor();
                engine.update(|ledger| {
                    ledger.arrive(engine.id(), self.claim, &mut anchor, want, patience)
                })
            }
        };
        let result = match answer {
            Ok(Answer::Waiting(ticket, deadline)) => {
                place.ticket = Some(ticket);
                if deadline != place.deadline() {
                    place.alarm =
                        deadline.map(|deadline| Box::new(Alarm { deadline, timer: None }));
                }
                return Poll::Pending;
            }
            Ok(Answer::Granted(ticket)) => Ok(Admitted::Granted(ticket)),
            Ok(Answer::Queued(ticket)) => Ok(Admitted::Queued(ticket)),
            Err(reason) => Err(engine.telemetry.refused(reason)),
        };
        place.alarm = None;
        Poll::Ready(result)
    }

    /// Has a waiter woken at its deadline, if it has one.
    pub(super) fn poll_deadline<T>(
        &self,
        place: &mut Place,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, SubmitError>> {
        let Some(alarm) = &mut place.alarm else { return Poll::Pending };
        if alarm.timer.is_none() && Runtime::current().is_none() {
            return Poll::Ready(Err(self.refuse(place, SubmitError::NoRuntime)));
        }
        let timer =
            alarm.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(alarm.deadline)));
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Gives up the place in line, if there is one.
    #[inline]
    pub(super) fn leave(&self, place: &mut Place) {
        if let Some(ticket) = place.ticket.take() {
            self.give_up(ticket);
        }
    }

    #[inline(never)]
    fn give_up(&self, ticket: Ticket) {
        self.engine().update(|ledger| ledger.leave(ticket));
    }

    /// Turns the caller away for a reason that the ledger can't know.
    #[cold]
    pub(super) fn refuse(&self, place: &mut Place, reason: SubmitError) -> SubmitError {
        self.leave(place);
        let engine = self.engine();
        engine.telemetry.refused(engine.update(|ledger| ledger.refuse(self.claim.level, reason)))
    }
}

/// The answer to a caller that does not wait.
pub(super) fn at_once<T>(answer: Poll<T>) -> T {
    let Poll::Ready(answer) = answer else { unreachable!("only a caller with a waker waits") };
    answer
}
