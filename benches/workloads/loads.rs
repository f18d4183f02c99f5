//! What a caller offers to a limiter: jobs of one type, of several, or inside a span.

use tracing::Instrument;

use super::{
    jobs::{MakeJob, padded, ready, ready_1kib, yielding},
    limiters::Limiter,
    shape::{Sample, Shape},
};

pub trait Load: Copy + Send + 'static {
    fn offer<L: Limiter>(self, index: usize, limiter: &L) -> impl Future<Output = ()> + Send;

    /// Times the life of a limiter, from its making until it has finished this load.
    async fn through<L: Limiter>(self, make: fn(usize) -> L, shape: Shape) -> Sample {
        let work = async {
            let limiter = make(shape.capacity);
            let caller = |limiter, indices| async move {
                for index in indices {
                    self.offer(index, &limiter).await;
                }
            };
            shape.call(&limiter, caller).await;
            limiter.drain().await;
            limiter
        };
        shape.time(work).await
    }
}

impl<M: MakeJob> Load for M {
    fn offer<L: Limiter>(self, index: usize, limiter: &L) -> impl Future<Output = ()> + Send {
        limiter.accept(move || self(index))
    }
}

/// Four job types in turn.
#[derive(Clone, Copy)]
pub struct Mixed;

impl Load for Mixed {
    async fn offer<L: Limiter>(self, index: usize, limiter: &L) {
        match index % 4 {
            0 => limiter.accept(move || ready(index)).await,
            1 => limiter.accept(move || yielding(index)).await,
            2 => limiter.accept(move || padded::<18>(index)).await,
            _ => limiter.accept(move || ready_1kib(index)).await,
        }
    }
}

/// Ready jobs that run in their caller's span.
#[derive(Clone, Copy)]
pub struct InSpan;

impl Load for InSpan {
    async fn offer<L: Limiter>(self, index: usize, limiter: &L) {
        if L::PROPAGATES_SPAN {
            limiter.accept(move || ready(index)).await;
        } else {
            limiter.accept(move || ready(index).in_current_span()).await;
        }
    }
}
