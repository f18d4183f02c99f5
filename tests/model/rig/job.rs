//! A job that does as it is told.

use std::collections::BTreeSet;
use std::panic::resume_unwind;

use formic::{SubmitError, report_overload, without_slot};
use futures::future::BoxFuture;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::journal::{Journal, Log, Occupant};
use crate::script::{Call, Id, Way};
use crate::view::{Event, Outcome};

pub enum Command {
    Finish,
    Panic,
    Await(BoxFuture<'static, ()>),
    AwaitWithoutSlot(BoxFuture<'static, ()>),
    GiveUpSlot,
    TakeSlotBack,
    ReportOverload,
    Redeem(Way),
    /// The new permit is for this job, and has as many slots as its weight.
    Split(TestJob),
}

pub struct TestJob {
    pub call: Call,
    pub caller: Caller,
    pub commands: UnboundedReceiver<Command>,
    pub split_off: usize,
}

/// The rig's end of a call.
pub struct Controls {
    pub call: Call,
    pub commands: UnboundedSender<Command>,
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

impl TestJob {
    pub fn new(call: Call, caller: Caller) -> (Self, Controls) {
        let ((sender, commands), cancel) = (mpsc::unbounded_channel(), caller.cancel.clone());
        caller.journal.open().calls.insert(caller.id, call);
        (Self { call, caller, commands, split_off: 0 }, Controls { call, commands: sender, cancel })
    }

    /// Notes that it has its slots, until it is dropped or gives them up.
    pub fn occupy(&self) {
        let mut log = self.caller.journal.open();
        let occupant = Occupant { call: self.call, split_off: self.split_off };
        log.occupants.insert(self.caller.id, occupant);
        let snapshot = log.occupants.values().copied().collect();
        log.snapshots.push(snapshot);
    }

    fn start(&self) {
        self.occupy();
        self.caller.record(Event::Started);
    }

    /// For a blocking thread.
    pub fn return_at_once(self) -> Id {
        self.start();
        self.caller.id
    }

    /// Its output, or the payload of its panic, is its name.
    pub async fn perform(mut self) -> Id {
        let (id, journal) = (self.caller.id, self.caller.journal.clone());
        self.start();
        let mut command = self.listen(|log| &mut log.listening).await;
        loop {
            match command {
                Command::Finish => return id,
                // Unlike `panic!`, this prints nothing.
                Command::Panic => {
                    journal.open().panicked.insert(id);
                    resume_unwind(Box::new(id))
                }
                Command::Await(call) => call.await,
                Command::AwaitWithoutSlot(call) => {
                    self.vacate();
                    without_slot(call).await;
                    self.return_to_slot();
                }
                Command::GiveUpSlot => {
                    self.vacate();
                    command =
                        without_slot(self.listen(|log| &mut log.listening_without_slot)).await;
                    self.return_to_slot();
                    continue;
                }
                Command::ReportOverload => report_overload(),
                Command::TakeSlotBack | Command::Redeem(_) | Command::Split(_) => {}
            }
            command = self.listen(|log| &mut log.listening).await;
        }
    }

    /// Waits for a command, as one of `listeners`.
    async fn listen(&mut self, listeners: fn(&mut Log) -> &mut BTreeSet<Id>) -> Command {
        listeners(&mut self.caller.journal.open()).insert(self.caller.id);
        let command = self.commands.recv().await;
        listeners(&mut self.caller.journal.open()).remove(&self.caller.id);
        command.unwrap_or(Command::Finish)
    }

    fn vacate(&self) {
        let mut log = self.caller.journal.open();
        log.occupants.remove(&self.caller.id);
        log.slotless.insert(self.caller.id);
    }

    fn return_to_slot(&self) {
        self.caller.journal.open().slotless.remove(&self.caller.id);
        self.occupy();
    }
}

impl Drop for TestJob {
    fn drop(&mut self) {
        self.caller.record(Event::Dropped);
        let (id, mut log) = (self.caller.id, self.caller.journal.open());
        log.occupants.remove(&id);
        log.listening.remove(&id);
        log.listening_without_slot.remove(&id);
        log.slotless.remove(&id);
    }
}
