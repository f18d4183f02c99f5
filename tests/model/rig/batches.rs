//! A group and three streams, which only move when a step has them do so.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use formic::{Group, JobError, Map, Pool, SubmitError};
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use super::calls::outcome_of;
use super::job::TestJob;
use super::journal::Journal;
use crate::script::{Batch, Id, Way};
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

    pub async fn spawn_on(&mut self, pool: Pool, job: TestJob) {
        let caller = job.caller.clone();
        let answer = match job.call.way {
            Way::TryIntoGroup => self.group.try_spawn(job.perform()),
            _ => self.group.spawn_on(job.perform(), &pool).await,
        };
        self.members.0.extend(caller.answered(answer).map(|()| caller.id));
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
    lookahead: Option<usize>,
    on_offer: Rc<Cell<Option<TestJob>>>,
    results: LocalBoxStream<'static, Result<Id, JobError>>,
    members: Members,
    last_taken: Option<Id>,
}

impl StreamRig {
    pub fn new(kind: Batch, pool: Pool, lookahead: Option<usize>) -> Self {
        let on_offer = Rc::new(Cell::new(None));
        let source = on_offer.clone();
        let items =
            stream::poll_fn(move |_| source.take().map_or(Poll::Pending, |i| Some(i).into()));
        let chosen = lookahead.into_iter();
        let results = match kind {
            Batch::MapBlocking => {
                let results = pool.map_blocking(items, TestJob::return_at_once);
                chosen.fold(results, Map::lookahead).boxed_local()
            }
            Batch::Map => {
                chosen.fold(pool.map(items, TestJob::perform), Map::lookahead).boxed_local()
            }
            _ => chosen
                .fold(pool.map_unordered(items, TestJob::perform), Map::lookahead)
                .boxed_local(),
        };
        Self {
            kind,
            pool,
            lookahead,
            on_offer,
            results,
            members: Members::default(),
            last_taken: None,
        }
    }

    pub fn renew(&mut self) {
        *self = Self::new(self.kind, self.pool.clone(), self.lookahead);
    }

    /// The job is dropped if the stream does not pull it now.
    pub fn offer(&mut self, job: TestJob) {
        let caller = job.caller.clone();
        let (id, journal) = (caller.id, &caller.journal);
        self.collect(journal);
        let on_offer = self.on_offer.clone();
        on_offer.set(Some(job));
        self.members.0.push(id);
        self.collect(journal);
        if on_offer.take().is_some() {
            self.members.0.pop();
        } else {
            // A refusal is only yielded in its turn, and is checked then.
            let refused = self.pool.is_closed();
            caller.answered(if refused { Err(SubmitError::Closed) } else { Ok(()) });
        }
    }

    pub fn collect(&mut self, journal: &Journal) {
        while let Some(next) = unconstrained(self.results.next()).now_or_never() {
            let Some(result) = next else { return self.renew() };
            let taken = Some(self.members.deliver(result, journal));
            assert!(
                !self.kind.is_ordered() || taken > self.last_taken,
                "the stream is out of order"
            );
            self.last_taken = taken;
        }
    }
}
