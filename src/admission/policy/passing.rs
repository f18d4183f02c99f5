//! Lets newcomers go ahead of waiters, but only briefly.
//!
//! Waking a waiter costs more than a small job. So when a worker frees many places at once, they
//! go to one waiter, who may well have jobs enough for all of them. If too few come for the rest,
//! each further round serves twice as many waiters.

#[cfg(test)]
mod tests;

const MOST_PASSES: u32 = 1024;

#[derive(Default)]
pub(crate) struct Passing {
    /// Since a waiter was last served.
    passes: u32,
    /// Waiters served in the last round, if that round left places free.
    round: u32,
}

impl Passing {
    pub(crate) fn passes_left(&self) -> u32 {
        MOST_PASSES.saturating_sub(self.passes)
    }

    pub(crate) fn passed(&mut self, times: u32) {
        self.passes += times;
    }

    pub(crate) fn served(&mut self) {
        self.passes = 0;
    }

    /// The first waiter found no place. If a newcomer took it, the next one is the waiter's.
    pub(crate) fn missed(&mut self) {
        if self.passes > 0 {
            self.passes = MOST_PASSES;
        }
    }

    /// Whether one more waiter is served in this round, with `free` places to fill. `left` starts
    /// each round as `None`.
    pub(crate) fn admits_one(&mut self, left: &mut Option<u32>, free: usize) -> bool {
        let places = left.unwrap_or_else(|| {
            let newcomers_keep_up = self.passes as usize > free;
            self.round = if newcomers_keep_up { 1 } else { self.round.saturating_mul(2).max(1) };
            self.round
        });
        *left = Some(places.saturating_sub(1));
        places > 0
    }

    /// No waiter is left that could be served.
    pub(crate) fn caught_up(&mut self) {
        self.round = 0;
    }
}
