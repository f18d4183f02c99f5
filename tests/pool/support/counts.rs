use formic::Pool;

/// Asserts every counter of admission at once. Those that are not named must be zero.
macro_rules! assert_counts {
    ($pool:expr $(, $counter:ident: $value:expr)*) => {{
        let expected = $crate::support::Counts { $($counter: $value,)* ..Default::default() };
        assert_eq!($crate::support::Counts::of(&$pool), expected);
    }};
}

/// The part of `Stats` that does not depend on how workers happen to be scheduled.
#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub running: usize,
    pub queued: usize,
    pub waiting: usize,
    pub accepted: u64,
    pub completed: u64,
    pub panicked: u64,
    pub cancelled: u64,
    pub rejected: u64,
}

impl Counts {
    /// Reads a pool at rest, and checks that its getters agree with its `stats`.
    #[track_caller]
    pub fn of(pool: &Pool) -> Self {
        let stats = pool.stats();
        assert_eq!(pool.capacity(), stats.capacity);
        assert_eq!(pool.running(), stats.running);
        assert_eq!(pool.waiting(), stats.waiting);
        assert_eq!(pool.free(), stats.capacity.saturating_sub(stats.running));
        Self {
            running: stats.running,
            queued: stats.queued,
            waiting: stats.waiting,
            accepted: stats.accepted,
            completed: stats.completed,
            panicked: stats.panicked,
            cancelled: stats.cancelled,
            rejected: stats.rejected,
        }
    }
}
