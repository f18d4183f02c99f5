//! A group and two streams, which only move when a step has them do so.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use formic::{Group, JobError, Pool, SubmitError};
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use super::calls::outcome_of;
use super::journal::Journal;
use super::puppet::Puppet;
use crate::script::{Batch, Id};
use crate::view::{Event, Outcome};

/// The calls that a batch took in, by their index.
#[derive(Default)]
struct Members(Vec<Id>);

impl Members {
    fn deliver(&self, result: Result<Id, JobError>, journal: &Journal) -> Id {
        let (id, outcome) = match result {
            Ok(id) => (id, Outcome::Completed),
            Err(error) => (self.0[error.index().expect("it has a place")], outcome_of(&error)),
        };
        journal.record(id, Event::Delivered(outcome));
        id
    }
}

/// Locked for as long as a call to `spawn_on` borrows it.
pub type SharedGroup = Arc<Mutex<GroupRig>>;

pub struct GroupRig {
    pub group: Group<Id>,
    members: Members,
}

impl GroupRig {
    pub fn new(pool: &Pool) -> Self {
        Self { group: pool.group(), members: Members::default() }
    }

    pub async fn spawn_on(&mut self, pool: Pool, puppet: Puppet) {
        let caller = puppet.caller.clone();
        let accepted = caller.answered(self.group.spawn_on(puppet.perform(), &pool).await);
        self.members.0.extend(accepted.map(|()| caller.id));
    }

    pub fn collect(&mut self, journal: &Journal) {
        while let Some(result) = self.group.try_join_next() {
            self.members.deliver(result, journal);
        }
    }
}

pub struct StreamRig {
    kind: Batch,
    pool: Pool,
    on_offer: Rc<Cell<Option<Puppet>>>,
    results: LocalBoxStream<'static, Result<Id, JobError>>,
    members: Members,
    last_taken: Option<Id>,
}

impl StreamRig {
    pub fn new(kind: Batch, pool: Pool) -> Self {
        let on_offer = Rc::new(Cell::new(None));
        let source = on_offer.clone();
        let items =
            stream::poll_fn(move |_| source.take().map_or(Poll::Pending, |i| Some(i).into()));
        let results = match kind {
            Batch::Map => pool.map(items, Puppet::perform).boxed_local(),
            _ => pool.map_unordered(items, Puppet::perform).boxed_local(),
        };
        Self { kind, pool, on_offer, results, members: Members::default(), last_taken: None }
    }

    pub fn renew(&mut self) {
        *self = Self::new(self.kind, self.pool.clone());
    }

    /// The puppet is dropped if the stream does not pull it now.
    pub fn offer(&mut self, puppet: Puppet) {
        let caller = puppet.caller.clone();
        let (id, journal) = (caller.id, &caller.journal);
        self.collect(journal);
        let on_offer = self.on_offer.clone();
        on_offer.set(Some(puppet));
        self.members.0.push(id);
        self.collect(journal);
        if on_offer.take().is_some() {
            self.members.0.pop();
        } else {
            // A refusal is only yielded in its turn, but its job is dropped at once.
            let refused = journal.has_seen(id, Event::Dropped);
            caller.answered(if refused { Err(SubmitError::Closed) } else { Ok(()) });
        }
    }

    pub fn collect(&mut self, journal: &Journal) {
        while let Some(next) = unconstrained(self.results.next()).now_or_never() {
            let Some(result) = next else { return self.renew() };
            let taken = Some(self.members.deliver(result, journal));
            assert!(self.kind != Batch::Map || taken > self.last_taken, "`map` is out of order");
            self.last_taken = taken;
        }
    }
}
