//! Decides when a crew does better on one thread than on many.
//!
//! Passing a tiny job to another core costs several times as much as running it. So while a crew
//! ends millions of jobs a second it works *solo*, as it does on a current-thread runtime: nobody
//! keeps a stealable standby. Should a job then compute or block, the rate collapses, and the
//! lookout, which checks it from a thread of its own, ends solo and calls the standby.

use std::time::Duration;

use super::Roster;
use crate::base::shim::Stopwatch;

#[cfg(all(test, not(formic_loom)))]
mod tests;

/// The rate is sampled once in this many jobs.
pub(super) const SAMPLE: u64 = 128;
/// Solo is tried if jobs end this often, contention and all.
const WORTH_TRYING: Duration = Duration::from_nanos(1500);
/// It is kept while they end this often, or clearly more often than before.
const WORTH_KEEPING: Duration = Duration::from_nanos(400);
/// A spell of fewer jobs did not pay for its lookout.
const SHORT_SPELL: u64 = 16 * SAMPLE;
const LONGEST_REST: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Solo {
    /// When the last sample was taken.
    sampled: Option<Stopwatch>,
    spell: Option<Spell>,
    /// The count of jobs ended at which solo may be tried again.
    rests_until: u64,
    /// In jobs. Doubles with each short spell.
    rest: u64,
}

/// Lasts from when a lookout is asked for until it leaves.
struct Spell {
    /// The count of jobs ended when it began.
    since: u64,
    /// The time per job at which it ends.
    bar: Duration,
}

impl Solo {
    /// Returns whether to post a lookout.
    #[cold]
    pub(super) fn sample(&mut self, ended: u64) -> bool {
        if self.spell.is_some() || ended < self.rests_until {
            return false;
        }
        let Some(last) = self.sampled.replace(Stopwatch::now()) else { return false };
        let per_job = last.elapsed() / SAMPLE as u32;
        if per_job <= WORTH_TRYING {
            self.spell = Some(Spell { since: ended, bar: WORTH_KEEPING.max(per_job * 3 / 4) });
            self.sampled = None;
        }
        self.spell.is_some()
    }

    fn pays(&self, jobs: u64, time: Duration) -> bool {
        self.spell
            .as_ref()
            .is_some_and(|spell| time.as_nanos() < u128::from(jobs) * spell.bar.as_nanos())
    }

    fn stop(&mut self, ended: u64) {
        let was_short = self.spell.take().is_some_and(|spell| ended - spell.since < SHORT_SPELL);
        self.rest = if was_short { (self.rest * 2).clamp(SAMPLE, LONGEST_REST) } else { 0 };
        self.rests_until = ended + self.rest;
    }
}

/// The lookout's calls.
impl Roster {
    /// Returns the count of jobs ended.
    pub(in crate::engine) fn begin_solo(&mut self) -> u64 {
        self.is_solo = true;
        self.ended
    }

    /// Ends solo unless enough jobs have ended in the `time` since there were `ended`.
    pub(in crate::engine) fn keep_solo(&mut self, ended: &mut u64, time: Duration) -> bool {
        if !self.solo.pays(self.ended - std::mem::replace(ended, self.ended), time) {
            self.end_solo();
        }
        self.is_solo
    }

    pub(in crate::engine) fn end_solo(&mut self) {
        self.is_solo = false;
        self.solo.stop(self.ended);
    }
}
