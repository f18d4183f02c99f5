//! Ends the process on a stall, or on a panic that a pool or a runtime would swallow.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{panic, process};

use formic::Pool;

use crate::subject::Subject;

/// A phase takes milliseconds.
const STALL: Duration = Duration::from_secs(15);

pub struct Alarm {
    activity: Arc<Mutex<String>>,
    watcher: Option<(Sender<Pool>, JoinHandle<()>)>,
}

impl Alarm {
    /// Jobs panic through `resume_unwind`, which the hook never sees.
    pub fn arm() -> Self {
        let activity = Arc::new(Mutex::new(String::new()));
        let current = activity.clone();
        panic::set_hook(Box::new(move |panic| {
            // `eprintln!` would be captured, and lost with the process.
            _ = writeln!(io::stderr(), "{panic}\n{}", current.lock().unwrap());
            process::exit(1);
        }));

        let (progress, pools) = mpsc::channel();
        let watcher = thread::spawn(move || {
            let mut watched = None;
            loop {
                match pools.recv_timeout(STALL) {
                    Ok(pool) => watched = Some(pool),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => stalled(watched),
                }
            }
        });
        Self { activity, watcher: Some((progress, watcher)) }
    }

    /// Says what happens next, and gives it until [`STALL`] to end.
    pub fn watch(&self, activity: String, subject: &Subject) {
        *self.activity.lock().unwrap() = format!("{:?}\n{activity}", subject.options);
        self.watcher
            .iter()
            .for_each(|(progress, _)| progress.send(subject.root().clone()).unwrap());
    }
}

impl Drop for Alarm {
    /// The watcher has a pool, which has to be gone before memory is counted.
    fn drop(&mut self) {
        let (progress, watcher) = self.watcher.take().unwrap();
        drop(progress);
        watcher.join().unwrap();
    }
}

fn stalled(pool: Option<Pool>) -> ! {
    // The pool's lock may be what everyone is waiting for.
    let (sender, stats) = mpsc::channel();
    thread::spawn(move || sender.send(pool.as_ref().map(Pool::stats)));
    panic!("no progress: {:?}", stats.recv_timeout(Duration::from_secs(1)));
}
