//! The task-limiting worker pool for tokio.
