//! Watches over a crew that works solo, for as long as that pays.
//!
//! It is a thread, not a task: the point of solo is to leave the runtime's other threads asleep, and
//! tokio's timers may not fire while its only waking thread is blocked.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Engine;
use super::crew::{Crew, Post};
use crate::base::shim::{self, Stopwatch};

/// A job that stalls a solo crew is noticed within two of these.
const TICK: Duration = Duration::from_micros(200);

#[cold]
pub(super) fn post(Post { engine, crew }: &Post) {
    let watched = (Arc::downgrade(engine), Arc::downgrade(crew));
    if shim::spawn_thread("formic-lookout", move || _ = watch(&watched.0, &watched.1)).is_err() {
        crew.lock().end_solo();
    }
}

/// Keeps nothing alive while it sleeps.
fn watch(engine: &Weak<Engine>, crew: &Weak<Crew>) -> Option<()> {
    let mut ended = crew.upgrade()?.lock().begin_solo();
    loop {
        let began = Stopwatch::now();
        shim::sleep_thread(TICK);
        let crew = crew.upgrade()?;
        if !crew.lock().keep_solo(&mut ended, began.elapsed()) {
            let engine = engine.upgrade()?;
            // A worker hired for errands alone could come after a drain has returned.
            crew.do_uncovered_errands(&engine);
            crew.reinforce(&engine);
            return Some(());
        }
    }
}
