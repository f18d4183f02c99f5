//! The task that holds one subpool's lease. It does the client's I/O, and keeps its time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use tokio::time::{Instant, timeout_at};

use super::client::Client;
use super::error::{FleetError, FleetErrorKind};
use super::hints::Hints;
use super::link::Link;
use super::script::{self, Reply, Request};
use super::status::Status;
use super::store::Store;
use crate::limiter::Usage;
use crate::pool::LeasedLevel;

pub(super) struct Task {
    /// This process's name in the store.
    id: String,
    key: String,
    level: LeasedLevel,
    client: Client,
    link: Link,
    hints: Arc<Hints>,
    status: Status,
}

impl Task {
    /// Joins the limit called `name`, and spawns the task.
    pub(super) async fn start(
        store: Arc<Store>,
        lease: Duration,
        name: &str,
        limit: usize,
        level: LeasedLevel,
    ) -> Result<(), FleetError> {
        let id = getrandom::u64().map(|id| format!("{id:016x}")).map_err(|error| {
            FleetError::new(FleetErrorKind::Unavailable, format!("no random id: {error}"))
        })?;
        let hints = Hints::new(script::channel(&id), level.notify.clone());
        let mut task = Self {
            id,
            key: script::key(name),
            client: Client::new(lease, limit, Instant::now()),
            link: Link::new(store, lease, Some(hints.clone())),
            hints,
            status: Status::new(&level.scheduler.options, name),
            level,
        };
        if let Some(request) = task.client.poll(Instant::now(), Usage::default()) {
            task.call(request).await?;
        }
        tokio::spawn(task.run());
        Ok(())
    }

    async fn run(mut self) {
        // Each of these keeps a shutdown waiting. They are dropped once no call is due.
        let mut drains = Vec::new();
        loop {
            if let Some(grant) = self.hints.take().and_then(|keep| self.client.on_hint(keep)) {
                self.level.renew(grant);
            }
            // The clock is read first: if the lease has expired by `now`, no job can start after
            // the usage is read, so the store is not told of too few.
            let now = Instant::now();
            let usage = self.level.read_usage();
            let subpool_exists = usage.is_some();
            let usage = usage.unwrap_or(Usage { drained: true, ..Usage::default() });
            let request = self.client.poll(now, usage);
            let slots = self.client.grant(now).map(|grant| grant.slots);
            self.report(|status| status.update(slots, usage.drained));
            if let Some(request) = request {
                if let Err(error) = self.call(request).await {
                    self.client.on_failure(Instant::now());
                    self.report(|status| status.failed(error));
                }
                continue;
            }
            drains.clear();
            let notified = pin!(self.level.notify.notified());
            let drain = pin!(self.level.drains.recv_many(&mut drains, usize::MAX));
            match self.client.wake_at(now) {
                Some(at) => _ = timeout_at(at, select(notified, drain)).await,
                None if subpool_exists => _ = select(notified, drain).await,
                None => return,
            }
        }
    }

    async fn call(&mut self, request: Request) -> Result<(), FleetError> {
        let call = self.link.call(&self.key, |connected_for| request.args(&self.id, connected_for));
        // A reply after the deadline is of no use, and the loss is to be reported on time.
        let reply: Reply = match self.client.grant(Instant::now()) {
            Some(grant) => timeout_at(grant.deadline, call).await.map_err(|_| {
                FleetError::new(FleetErrorKind::Unavailable, "the store did not answer in time")
            })?,
            None => call.await,
        }?;
        if let Some(grant) = self.client.on_reply(Instant::now(), reply) {
            self.level.renew(grant);
        }
        self.report(|status| status.answered(reply.recovery));
        Ok(())
    }

    /// A subscriber or recorder that panics must not end the task.
    fn report(&mut self, report: impl FnOnce(&mut Status)) {
        self.level.scheduler.panics.contain(|| report(&mut self.status));
    }
}
