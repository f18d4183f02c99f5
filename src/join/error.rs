//! Why a job gave no result.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::SubmitError;
use crate::job::{Failure, Panic};

/// A job panicked, was cancelled or, in a stream, was refused.
pub struct JobError {
    cause: Cause,
    index: Option<usize>,
}

enum Cause {
    Cancelled,
    Panicked(Box<Mutex<Box<dyn Any + Send>>>),
    Refused(SubmitError),
}

impl JobError {
    /// From here on a panic is the receiver's, and no longer goes to the pool's handler.
    pub(super) fn received(failure: Failure, index: Option<usize>) -> Self {
        let cause = match failure {
            Failure::Cancelled => Cause::Cancelled,
            Failure::Panicked(panic) => Cause::Panicked(Box::new(panic.claim())),
        };
        Self { cause, index }
    }

    pub(super) fn refused(reason: SubmitError, index: usize) -> Self {
        Self { cause: Cause::Refused(reason), index: Some(index) }
    }

    /// Whether the job panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.cause, Cause::Panicked(_))
    }

    /// Whether the job was aborted, or dropped by a runtime that shut down.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.cause, Cause::Cancelled)
    }

    /// Why the job was refused, if it was. Only streams report a refusal this way.
    pub fn refusal(&self) -> Option<SubmitError> {
        match self.cause {
            Cause::Refused(reason) => Some(reason),
            _ => None,
        }
    }

    /// The job's position in its group or stream, from 0. `None` for a [`JobHandle`](crate::JobHandle).
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// The payload of the panic, for `std::panic::resume_unwind`.
    ///
    /// # Panics
    ///
    /// If the job did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.try_into_panic().expect("the job did not panic")
    }

    /// The payload of the panic.
    ///
    /// # Errors
    ///
    /// Gives the error back if the job did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        match self.cause {
            Cause::Panicked(payload) => {
                Ok(payload.into_inner().unwrap_or_else(PoisonError::into_inner))
            }
            _ => Err(self),
        }
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "job {index} ")?,
            None => f.write_str("the job ")?,
        }
        match &self.cause {
            Cause::Cancelled => f.write_str("was cancelled"),
            Cause::Refused(reason) => write!(f, "was refused: {reason}"),
            Cause::Panicked(payload) => {
                let payload = payload.lock().unwrap_or_else(PoisonError::into_inner);
                write!(f, "panicked with {:?}", Panic::message(&**payload))
            }
        }
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JobError({self})")
    }
}

impl Error for JobError {}

/// The first failure in [`Pool::try_for_each`](crate::Pool::try_for_each).
#[derive(Debug)]
pub enum TryError<E> {
    /// A job returned this error.
    Failed(E),
    /// A job panicked, was cancelled or was refused.
    Job(JobError),
}

impl<E: fmt::Display> fmt::Display for TryError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Job(error) => error.fmt(f),
        }
    }
}

/// `E` need not be an `Error` itself, so that `?` also works on `anyhow::Error` and boxed errors.
impl<E: fmt::Debug + fmt::Display> Error for TryError<E> {}
