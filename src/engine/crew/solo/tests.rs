use super::*;

const TICK: Duration = Duration::from_micros(200);

/// Samples as if the jobs since the last sample had taken no time: `elapsed` saturates at zero.
fn sample_fast(roster: &mut Roster) -> bool {
    roster.solo.sampled = Some(Stopwatch::now() + Duration::from_secs(3600));
    roster.solo.sample(roster.ended)
}

/// A crew that has been working for a while, and has just gone solo.
fn solo_roster() -> (Roster, u64) {
    let mut roster = Roster { ended: 100 * SAMPLE, ..Roster::default() };
    assert!(sample_fast(&mut roster));
    let ended = roster.begin_solo();
    (roster, ended)
}

/// Works solo for `jobs` as soon as that is allowed, and returns the length of the next rest.
fn rest_after_spell(roster: &mut Roster, jobs: u64) -> u64 {
    roster.ended = roster.ended.max(roster.solo.rests_until);
    assert!(sample_fast(roster));
    roster.ended += jobs;
    roster.end_solo();
    roster.solo.rests_until - roster.ended
}

#[test]
fn the_first_sample_only_starts_the_stopwatch() {
    let mut solo = Solo::default();
    assert!(!solo.sample(SAMPLE));
    assert!(solo.sampled.is_some());
}

#[test]
fn slow_jobs_post_no_lookout_and_are_timed_afresh() {
    let before = Stopwatch::now();
    let last = before - (WORTH_TRYING + Duration::from_nanos(1)) * SAMPLE as u32;
    let mut solo = Solo { sampled: Some(last), ..Solo::default() };
    assert!(!solo.sample(SAMPLE));
    assert!(solo.sampled >= Some(before));
}

#[test]
fn fast_jobs_post_one_lookout_and_solo_waits_for_it() {
    let mut roster = Roster::default();
    assert!(sample_fast(&mut roster));
    assert!(!sample_fast(&mut roster));
    assert!(!roster.is_solo);
    roster.begin_solo();
    assert!(roster.is_solo);
    assert!(!sample_fast(&mut roster));
}

#[test]
fn solo_is_kept_only_while_each_tick_beats_the_bar() {
    let at_the_bar = (TICK.as_nanos() / WORTH_KEEPING.as_nanos()) as u64;
    let (mut roster, mut ended) = solo_roster();
    for (jobs, kept) in [(100 * at_the_bar, true), (at_the_bar + 1, true), (at_the_bar, false)] {
        roster.ended += jobs;
        assert_eq!(roster.keep_solo(&mut ended, TICK), kept, "{jobs} jobs");
        assert_eq!((roster.is_solo, ended), (kept, roster.ended));
    }
}

#[test]
fn a_tick_in_which_no_job_ends_stops_solo_however_short_it_was() {
    let (mut roster, mut ended) = solo_roster();
    assert!(!roster.keep_solo(&mut ended, Duration::ZERO));
}

#[test]
fn the_time_of_a_spell_is_not_part_of_the_next_sample() {
    let (mut roster, _) = solo_roster();
    roster.ended += SHORT_SPELL;
    roster.end_solo();
    assert!(!roster.solo.sample(roster.ended));
}

#[test]
fn no_lookout_is_posted_during_a_rest() {
    let (mut roster, _) = solo_roster();
    roster.end_solo();
    roster.ended += SAMPLE - 1;
    assert!(!sample_fast(&mut roster));
    roster.ended += 1;
    assert!(sample_fast(&mut roster));
}

#[test]
fn each_short_spell_doubles_the_rest_up_to_a_limit() {
    let mut roster = Roster::default();
    let rests: Vec<_> = (0..16).map(|_| rest_after_spell(&mut roster, SHORT_SPELL - 1)).collect();
    assert_eq!(rests[..3], [SAMPLE, 2 * SAMPLE, 4 * SAMPLE]);
    assert_eq!(rests[14..], [LONGEST_REST; 2]);
}

#[test]
fn a_long_spell_makes_up_for_the_short_ones() {
    let mut roster = Roster::default();
    let rests = [0, 0, SHORT_SPELL, 0].map(|jobs| rest_after_spell(&mut roster, jobs));
    assert_eq!(rests, [SAMPLE, 2 * SAMPLE, 0, SAMPLE]);
}

#[test]
fn a_called_worker_covers_waiting_work_only_while_solo() {
    let (mut roster, _) = solo_roster();
    assert!(!roster.is_covered());
    roster.called = 1;
    assert!(roster.is_covered());
    roster.end_solo();
    assert!(!roster.is_covered());
}
