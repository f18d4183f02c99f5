//! The result of a job, with its type restored.

use super::error::JobError;
use crate::job::{Failure, FreeList, Job};

/// A panic in it goes to the pool's handler if it is dropped, and to the user if it is claimed.
pub(super) struct Finished<T> {
    /// The job's position in its group or stream.
    pub(super) index: usize,
    pub(super) result: Result<T, Failure>,
}

/// `Finished::unpack`, stored as a pointer so that its callers need no `T: 'static` bound.
pub(super) type Unpack<T> = fn(Job, &FreeList) -> Finished<T>;

impl<T> Finished<T> {
    /// `job` must have ended, and its output must be a `T`.
    pub(super) fn unpack(job: Job, free: &FreeList) -> Self
    where
        T: 'static,
    {
        Self { index: job.header().index, result: job.into_result(free) }
    }

    #[inline]
    pub(super) fn claim(self) -> Result<T, JobError> {
        self.result.map_err(|failure| JobError::received(failure, Some(self.index)))
    }
}
