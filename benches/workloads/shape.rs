//! How a run is laid out over callers and threads, and how it is timed.

use std::{fmt, io, ops::Range, sync::Once, time::Instant};

use cpu_time::ProcessTime;
use futures::{FutureExt, future::BoxFuture};
use tokio::runtime::{Builder, Runtime};
use tracing::Instrument;

use super::{backends::Backend, jobs};

#[derive(Clone, Copy, PartialEq)]
pub enum Callers {
    Tasks(usize),
    BlockOn,
}

#[derive(Clone, Copy)]
pub enum Threads {
    Current,
    Multi(usize),
}

impl Threads {
    pub fn runtime(self) -> Runtime {
        let mut builder = match self {
            Self::Current => Builder::new_current_thread(),
            Self::Multi(_) => Builder::new_multi_thread(),
        };
        if let Self::Multi(threads) = self {
            builder.worker_threads(threads);
        }
        builder.enable_all().on_thread_stop(jobs::flush_tally);
        builder.build().unwrap()
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub jobs: usize,
    pub capacity: usize,
    pub callers: Callers,
    pub threads: Threads,
    /// Whether a subscriber is installed and each caller is inside a span.
    pub traced: bool,
    pub backend: Backend,
}

impl Shape {
    pub const BASE: Self = Self {
        jobs: 40_000,
        capacity: 64,
        callers: Callers::Tasks(1),
        threads: Threads::Multi(2),
        traced: false,
        backend: Backend::None,
    };
    pub const CROWD: Self = Self::BASE.tasks(100);
    pub const BLOCK_ON: Self = Self::BASE.callers(Callers::BlockOn);
    pub const CURRENT: Self = Self::BASE.threads(Threads::Current);

    pub const fn jobs(self, jobs: usize) -> Self {
        Self { jobs, ..self }
    }

    pub const fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    pub const fn callers(self, callers: Callers) -> Self {
        Self { callers, ..self }
    }

    pub const fn tasks(self, tasks: usize) -> Self {
        self.callers(Callers::Tasks(tasks))
    }

    pub const fn threads(self, threads: Threads) -> Self {
        Self { threads, ..self }
    }

    pub const fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    pub fn has_one_caller(self) -> bool {
        matches!(self.callers, Callers::Tasks(1) | Callers::BlockOn)
    }

    /// Gives each caller a clone of `state` and its share of the job indices, and waits for them.
    pub async fn call<S: Clone, F>(self, state: &S, caller: impl Fn(S, Range<usize>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.call_boxed(&|indices| caller(state.clone(), indices).boxed()).await;
    }

    /// Not generic, so that `tokio::spawn` is compiled once for all callers.
    async fn call_boxed(self, caller: &dyn Fn(Range<usize>) -> BoxFuture<'static, ()>) {
        let caller = |indices| match self.traced {
            true => caller(indices).instrument(live_span()).boxed(),
            false => caller(indices),
        };
        let Callers::Tasks(tasks) = self.callers else {
            return caller(0..self.jobs).await;
        };
        let start = |task| self.jobs * task / tasks;
        let spawn = |task| tokio::spawn(caller(start(task)..start(task + 1)));
        for handle in (0..tasks).map(spawn).collect::<Vec<_>>() {
            handle.await.unwrap();
        }
    }

    /// Times `work`. What it returns is dropped after the clocks have stopped.
    pub async fn time<T>(self, work: impl Future<Output = T>) -> Sample {
        let (cpu, wall) = (ProcessTime::now(), Instant::now());
        let _kept = work.await;
        Sample {
            jobs: self.jobs,
            wall: wall.elapsed().as_nanos() as f64 / self.jobs as f64,
            cpu: cpu.elapsed().as_nanos() as f64 / self.jobs as f64,
        }
    }

    /// Times `call`, for callers that return only when their jobs have finished.
    pub async fn time_calls<S: Clone, F>(
        self,
        state: S,
        caller: impl Fn(S, Range<usize>) -> F,
    ) -> Sample
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.time(self.call(&state, caller)).await
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cap{}/", self.capacity)?;
        match self.callers {
            Callers::Tasks(1) => write!(f, "1task/"),
            Callers::Tasks(tasks) => write!(f, "{tasks}tasks/"),
            Callers::BlockOn => write!(f, "main/"),
        }?;
        match self.threads {
            Threads::Current => write!(f, "current"),
            Threads::Multi(2) => write!(f, "multi"),
            Threads::Multi(threads) => write!(f, "{threads}threads"),
        }
    }
}

/// One run, in nanoseconds per job.
#[derive(Clone, Copy)]
pub struct Sample {
    pub jobs: usize,
    pub wall: f64,
    pub cpu: f64,
}

fn live_span() -> tracing::Span {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| tracing_subscriber::fmt().with_writer(io::sink).init());
    tracing::info_span!("caller")
}
