//! What the benchmarks run: named workloads, each with formic and its peers as contenders.

mod backends;
pub mod jobs;
mod latency;
#[cfg(feature = "http")]
pub mod layers;
pub mod limiters;
mod loads;
#[cfg(feature = "metrics")]
mod observed;
pub mod results;

pub mod shape;
mod sharing;
mod slots;
mod submit;
mod suspending;
mod waiters;

use futures::{FutureExt, future::LocalBoxFuture};
use shape::{Sample, Shape};
use suspending::grid;

/// One table of the report.
pub struct Section {
    pub title: &'static str,
    pub workloads: Vec<Workload>,
}

/// Every workload, in the order in which they must run.
pub fn sections() -> Vec<Section> {
    let section = |title, workloads| Section { title, workloads };
    vec![
        section("Jobs that suspend: submit", grid::<submit::Submit>()),
        section("Jobs that suspend: map_unordered", grid::<results::MapUnordered>()),
        section("Jobs that suspend: try_for_each", grid::<results::TryForEach>()),
        section("Jobs that suspend: Group", grid::<results::Group>()),
        section("Jobs that suspend: run", grid::<slots::Run>()),
        section("Jobs that suspend: subpool", grid::<sharing::Subpool>()),
        section("Jobs that suspend: keyed", grid::<sharing::Keyed>()),
        section("submit and invoke", submit::tuned()),
        section("spawn and await", results::handles()),
        section("Group", results::groups()),
        section("map and map_unordered", results::streams()),
        section("map_blocking", results::blocking()),
        section("run and reserve", slots::held()),
        section("Refusal", slots::refused()),
        section("subpool", sharing::subpools()),
        section("keyed", sharing::keys()),
        #[cfg(feature = "http")]
        section("Layers, with a clone per call", layers::workloads()),
        section("p99 from submit to start", latency::workloads()),
        section("Scaling with live keys", sharing::live_keys()),
        section("Scaling with waiters", waiters::workloads()),
        section("Tracking holders", submit::tracked()),
        // Last, because they install a tracing subscriber, which can't be removed.
        section("Untuned shapes", submit::untuned()),
        #[cfg(feature = "metrics")]
        section(
            "Jobs that suspend: with metrics, a span and max_wait",
            grid::<observed::Observed>(),
        ),
    ]
}

pub struct Workload {
    pub name: String,
    pub shape: Shape,
    pub contenders: Vec<Contender>,
}

impl Workload {
    fn new(label: &str, shape: Shape, contenders: impl Into<Vec<Contender>>) -> Self {
        Self { name: format!("{label}/{shape}"), shape, contenders: contenders.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Formic,
    /// formic with `queue(capacity)`.
    QueuedFormic,
    /// What most users would write in place of formic.
    MainPeer,
    Peer,
    /// Accepts `capacity` more jobs than it runs, so it is compared with `QueuedFormic`.
    QueuedPeer,
    /// Has no limit, no parallelism or nobody to hand it jobs, so it counts towards no target.
    Reference,
}

pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    run: Box<dyn Fn(Shape) -> LocalBoxFuture<'static, Sample>>,
}

impl Contender {
    fn new<F>(name: &'static str, role: Role, run: impl Fn(Shape) -> F + 'static) -> Self
    where
        F: Future<Output = Sample> + 'static,
    {
        let run = Box::new(move |shape| run(shape).boxed_local());
        Self { name, role, run }
    }

    /// Runs once on a fresh runtime, and checks that every job was done.
    pub fn measure(&self, shape: Shape) -> Sample {
        let sample = shape.threads.runtime().block_on(async {
            shape.backend.start(shape.capacity).await;
            (self.run)(shape).await
        });
        let done = jobs::take_tally();
        assert_eq!(done, sample.jobs, "jobs done by {} at {shape}", self.name);
        sample
    }
}

/// formic and its main peer.
fn duel<F, P>(
    formic: impl Fn(Shape) -> F + 'static,
    peer_name: &'static str,
    peer: impl Fn(Shape) -> P + 'static,
) -> Vec<Contender>
where
    F: Future<Output = Sample> + 'static,
    P: Future<Output = Sample> + 'static,
{
    vec![
        Contender::new("formic", Role::Formic, formic),
        Contender::new(peer_name, Role::MainPeer, peer),
    ]
}

/// One workload for each of `shapes`.
fn across(
    label: &str,
    shapes: impl IntoIterator<Item = Shape>,
    contenders: impl Fn(Shape) -> Vec<Contender>,
) -> Vec<Workload> {
    let workload = |shape| Workload::new(label, shape, contenders(shape));
    shapes.into_iter().map(workload).collect()
}

/// The lists, one after another.
fn chain<const N: usize>(lists: [Vec<Workload>; N]) -> Vec<Workload> {
    lists.into_iter().flatten().collect()
}
