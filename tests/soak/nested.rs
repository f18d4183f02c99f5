//! Jobs that await their own pool, with their slot or without it.

use futures::FutureExt;

use crate::caller::{Caller, Target};
use crate::job::{Job, Task};
use crate::streams;
use crate::ways::Way;

impl Caller {
    /// Submits a job that gives `inner` to the pool. `None` if that outer job is refused.
    pub async fn nest(&mut self, way: Way, inner: Job, target: &Target) -> Option<()> {
        let (phase, pool, id) = (self.phase.clone(), target.pool.clone(), inner.record.id);
        let call = match way {
            Way::Nested => {
                async move { _ = phase.answered(id, way, pool.submit(inner.run().map(drop)).await) }
                    .boxed()
            }
            Way::SpawnWithoutSlot => async move {
                if let Some(handle) = phase.answered(id, way, pool.spawn(inner.run()).await) {
                    phase.check_result(id, handle.await);
                }
            }
            .boxed(),
            _ => {
                let (mut jobs, lookahead) = (self.jobs(3, target), self.lookahead());
                jobs.push(inner);
                async move { streams::map(&phase, way, jobs, &pool, lookahead).await }.boxed()
            }
        };
        let task =
            if way.waits_in_a_slot() { Task::Await(call) } else { Task::AwaitWithoutSlot(call) };
        let outer = self.job_with(task, target)?;
        let id = outer.record.id;
        self.phase.answered(id, Way::Submit, target.pool.submit(outer.run().map(drop)).await)
    }
}
