//! A job that does as it is told.

use std::panic::resume_unwind;

use formic::SubmitError;
use futures::future::BoxFuture;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::journal::Journal;
use crate::script::{Call, Id, LevelId, Way};
use crate::view::{Event, Outcome};

pub enum Order {
    Finish,
    Panic,
    Await(BoxFuture<'static, ()>),
    Redeem(Way),
}

pub struct Puppet {
    pub call: Call,
    pub caller: Caller,
    pub orders: UnboundedReceiver<Order>,
}

/// The rig's end of a call.
pub struct Strings {
    pub level: LevelId,
    pub orders: UnboundedSender<Order>,
    pub cancel: CancellationToken,
}

/// Reports on one call, and outlives its job.
#[derive(Clone)]
pub struct Caller {
    pub id: Id,
    pub journal: Journal,
    pub cancel: CancellationToken,
}

impl Caller {
    pub fn record(&self, event: Event) {
        self.journal.record(self.id, event);
    }

    pub fn answered<T>(&self, answer: Result<T, SubmitError>) -> Option<T> {
        self.record(Event::Answered(answer.as_ref().map(drop).map_err(|reason| *reason)));
        answer.ok()
    }

    pub fn delivered(&self, outcome: Outcome) {
        self.record(Event::Delivered(outcome));
    }
}

impl Puppet {
    pub fn new(id: Id, call: Call, journal: Journal) -> (Self, Strings) {
        let ((sender, orders), cancel) = (mpsc::unbounded_channel(), CancellationToken::new());
        let caller = Caller { id, journal, cancel: cancel.clone() };
        (Self { call, caller, orders }, Strings { level: call.level, orders: sender, cancel })
    }

    /// Notes that it has its slots, until it is dropped.
    pub fn occupy(&self) {
        let mut pages = self.caller.journal.open();
        pages.occupants.insert(self.caller.id, self.call);
        let crowd = pages.occupants.values().copied().collect();
        pages.crowds.push(crowd);
    }

    pub fn start(&self) {
        self.occupy();
        self.caller.record(Event::Started);
    }

    /// Its output, or the payload of its panic, is its name.
    pub async fn perform(mut self) -> Id {
        let id = self.caller.id;
        self.start();
        loop {
            self.caller.journal.open().listening.insert(id);
            let order = self.orders.recv().await;
            self.caller.journal.open().listening.remove(&id);
            match order {
                Some(Order::Await(call)) => call.await,
                // Unlike `panic!`, this prints nothing.
                Some(Order::Panic) => {
                    self.caller.journal.open().panics += 1;
                    resume_unwind(Box::new(id))
                }
                Some(Order::Redeem(_)) => {}
                Some(Order::Finish) | None => return id,
            }
        }
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        self.caller.record(Event::Dropped);
        let (id, mut pages) = (self.caller.id, self.caller.journal.open());
        pages.occupants.remove(&id);
        pages.listening.remove(&id);
    }
}
