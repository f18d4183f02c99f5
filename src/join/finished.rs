//! The result of a job, with its type restored.

use super::error::JobError;
use crate::job::{Failure, FreeList, Job};

/// Dropping it passes a panic to the pool's handler.
pub(super) struct Finished<T> {
    /// The job's position in its group or stream.
    pub(super) index: usize,
    pub(super) result: Result<T, Failure>,
}

/// `Finished::unpack`. Its owner keeps it, so that the bound is not on each of the owner's methods.
pub(super) type Unpack<T> = fn(Job, &FreeList) -> Finished<T>;

impl<T> Finished<T> {
    /// `job` has ended, and its output is a `T`.
    pub(super) fn unpack(job: Job, free: &FreeList) -> Self
    where
        T: 'static,
    {
        Self { index: job.header().index, result: job.into_result(free) }
    }

    #[inline]
    pub(super) fn open(self) -> Result<T, JobError> {
        self.result.map_err(|failure| JobError::received(failure, Some(self.index)))
    }
}
