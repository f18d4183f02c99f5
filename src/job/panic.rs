//! Where panics go: to whoever awaits the job, or else to the pool's handler.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

type Payload = Box<dyn Any + Send>;

pub(crate) type PanicHandler = Arc<dyn Fn(Payload) + Send + Sync>;

/// Why a job gave no output.
pub(crate) enum Failure {
    Cancelled,
    Panicked(Box<Panic>),
}

/// Unwind safety holds because whatever panicked is only ever dropped afterwards.
#[inline]
pub(crate) fn catch<R>(foreign: impl FnOnce() -> R) -> Result<R, Payload> {
    catch_unwind(AssertUnwindSafe(foreign))
}

/// The pool's panic handler, wrapped so that nothing unwinds out of it.
#[derive(Clone)]
pub(crate) struct PanicSink(PanicHandler);

impl PanicSink {
    pub(crate) fn new(pool: Option<String>, handler: Option<PanicHandler>) -> Self {
        Self(handler.unwrap_or_else(|| {
            Arc::new(move |payload| {
                tracing::error!(pool, panic = ?Panic::message(&*payload), "a job panicked");
            })
        }))
    }

    /// Runs foreign code, and passes its panic, if any, to the handler.
    #[inline]
    pub(crate) fn contain<R>(&self, foreign: impl FnOnce() -> R) -> Option<R> {
        catch(foreign).map_err(|payload| self.handle(payload)).ok()
    }

    #[cold]
    pub(super) fn failure(&self, payload: Payload) -> Failure {
        Failure::Panicked(Box::new(Panic {
            payload: Some(Mutex::new(payload)),
            sink: self.clone(),
        }))
    }

    #[cold]
    fn handle(&self, payload: Payload) {
        let Err(second) = catch(|| (self.0)(payload)) else { return };
        // A payload can panic when dropped, with a payload that does the same, without end.
        if let Err(third) = catch(|| drop(second)) {
            std::mem::forget(third);
        }
    }
}

/// A job's panic. Unless it is claimed, dropping it sends it to the pool's handler.
pub(crate) struct Panic {
    /// The mutex only makes it `Sync`.
    payload: Option<Mutex<Payload>>,
    sink: PanicSink,
}

impl Panic {
    pub(crate) fn claim(mut self) -> Mutex<Payload> {
        self.payload.take().expect("only `claim` and `drop` take the payload")
    }

    /// The text of a payload from `panic!`.
    pub(crate) fn message(payload: &(dyn Any + Send)) -> &str {
        let formatted = || payload.downcast_ref::<String>().map(String::as_str);
        payload.downcast_ref().copied().or_else(formatted).unwrap_or("Box<dyn Any>")
    }
}

impl Drop for Panic {
    fn drop(&mut self) {
        if let Some(payload) = self.payload.take() {
            self.sink.handle(payload.into_inner().unwrap_or_else(PoisonError::into_inner));
        }
    }
}
