//! Who holds the slots, and since when. Only entries that were given a [`Caller`] are seen.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::{Entry, Position, State};
use super::request::{Caller, LevelId, ROOT};
use super::tree::Tree;

/// A scan costs well under a hundredth of the time until the next.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(10);

fn hold_of<J>(entry: &Entry<J>, level: LevelId, now: Instant) -> Option<Hold> {
    let caller = entry.caller.as_ref().filter(|_| entry.position == Position::Holds)?;
    // A waiter that is not polled holds its slots too.
    let since = if matches!(entry.state, State::Granted) { entry.moved } else { entry.since }?;
    let slots = Some(entry.slots_at(level)).filter(|&slots| slots > 0)?;
    Some(Hold { caller: caller.clone(), held_for: now - since, slots })
}

#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) caller: Caller,
    pub(crate) held_for: Duration,
    pub(crate) slots: usize,
}

/// The holders at `top` and below, oldest first.
pub(super) fn within<J>(tree: &Tree<J>, top: LevelId) -> Vec<Hold> {
    let entries = tree.entries_within(top).into_iter();
    let mut holds: Vec<_> =
        entries.filter_map(|key| hold_of(&tree.entries[key], top, tree.now?)).collect();
    holds.sort_by_key(|hold| std::cmp::Reverse(hold.held_for));
    holds
}

/// Marks the holders that have reached `age`. Returns those that never had before, and when the
/// next one can, unless no slot is in use.
pub(super) fn find_overdue<J>(tree: &mut Tree<J>, age: Duration) -> (Vec<Hold>, Option<Instant>) {
    let Some(now) = tree.now.filter(|_| tree.levels[ROOT].stats.running > 0) else {
        return (Vec::new(), None);
    };
    let (mut newly_overdue, mut next, keys) = (Vec::new(), age, tree.entries_within(ROOT));
    for &key in &keys {
        let entry = &mut tree.entries[key];
        let Some(hold) = hold_of(entry, ROOT, now).filter(|_| !entry.overdue) else { continue };
        if hold.held_for < age {
            next = next.min(age - hold.held_for);
            continue;
        }
        (entry.overdue, tree.overdue) = (true, tree.overdue + 1);
        newly_overdue.extend((!mem::replace(&mut entry.was_overdue, true)).then_some(hold));
    }
    (newly_overdue, now.checked_add(next.max(PAUSE_PER_ENTRY * keys.len() as u32)))
}
