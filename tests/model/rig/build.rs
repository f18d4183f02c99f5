//! Makes the pools of a setup.

use formic::{Keyed, Pool};

use super::{Journal, duration};
use crate::script::*;
use crate::view::Event;

/// A handle for each level that is not a key, and the keys.
pub fn pools(setup: &Setup, journal: &Journal) -> (Vec<Option<Pool>>, Option<Keyed<LevelId>>) {
    let (mut handles, mut keyed) = (vec![Some(root(setup, journal.clone()))], None);
    for (level, limit) in setup.levels.iter().enumerate().skip(1) {
        let parent = limit.parent.and_then(|parent| handles[parent].clone()).unwrap();
        if limit.is_key {
            keyed.get_or_insert_with(|| keys(setup, &parent, limit));
        }
        handles.push((!limit.is_key).then(|| match level % 2 {
            0 => parent.subpool(limit.capacity),
            _ => parent.named_subpool(format!("level {level}"), limit.capacity),
        }));
    }
    (handles, keyed)
}

fn keys(setup: &Setup, parent: &Pool, first: &Limit) -> Keyed<LevelId> {
    let levels = setup.levels.clone();
    let mut keyed = if levels.last() == Some(first) {
        parent.keyed(first.capacity)
    } else {
        parent.keyed_with(move |&key: &LevelId| levels[key].capacity)
    };
    if let Some(limit) = first.max_waiting {
        keyed = keyed.max_waiting(limit);
    }
    if let Some(limit) = first.max_queued {
        keyed = keyed.queue(limit);
    }
    keyed
}

fn root(setup: &Setup, journal: Journal) -> Pool {
    let Limit { capacity, max_waiting, .. } = setup.levels[ROOT];
    let mut builder = Pool::builder(capacity)
        .queue(setup.queue)
        .nonblocking(setup.nonblocking)
        .min_workers(setup.min_workers)
        .prealloc(setup.prealloc)
        .on_panic(move |id| journal.record(*id.downcast().unwrap(), Event::PanicHandled));
    builder = match setup.expiry {
        Some(expiry) => builder.expiry(duration(expiry)),
        None => builder.no_expiry(),
    };
    if let Some(limit) = max_waiting {
        builder = builder.max_waiting(limit);
    }
    if let Some(wait) = setup.max_wait {
        builder = builder.max_wait(duration(wait));
    }
    if setup.codel {
        builder = builder.codel(duration(TICK / 2), duration(2 * TICK));
    }
    if let Some(range) = &setup.adaptive {
        builder = builder.adaptive(range.clone());
    }
    builder.build().unwrap()
}
