//! A small scheduler with the habits of tokio's that the pool depends on.
//!
//! A task woken by another task waits in that thread's LIFO slot, out of the other threads' reach.
//! A task woken while it runs goes to the back of the shared queue. Shutdown drops tasks where they
//! stand, and drops later ones inside `spawn`.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use loom::sync::Condvar;

use super::{Mutex, MutexGuard, spawn_thread};

pub(crate) type RuntimeId = usize;
type TaskId = usize;

type Body = Pin<Box<dyn Future<Output = ()> + Send>>;

loom::thread_local! {
    static ENTERED: RefCell<Option<Runtime>> = RefCell::default();
    /// The index of this thread in its runtime, while it polls a task.
    static POLLING: Cell<Option<usize>> = Cell::default();
}

#[derive(Clone, Copy)]
pub(crate) enum Flavor {
    /// One thread, which has no LIFO slot.
    CurrentThread,
    MultiThread(usize),
}

#[derive(Clone)]
pub(crate) struct Runtime(Arc<Shared>);

struct Shared {
    flavor: Flavor,
    state: Mutex<State>,
    has_work: Condvar,
    is_quiet: Condvar,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<TaskId, Task>,
    spawned: usize,
    queue: VecDeque<TaskId>,
    /// By thread.
    lifo_slots: BTreeMap<usize, TaskId>,
    /// Blocking closures that have not returned.
    closures: usize,
    shut_down: bool,
}

struct Task {
    /// Absent while it is being polled.
    body: Option<Body>,
    woken: bool,
}

impl State {
    fn is_quiet(&self) -> bool {
        self.closures == 0 && self.tasks.values().all(|task| task.body.is_some() && !task.woken)
    }
}

/// What the pool uses.
impl Runtime {
    pub(crate) fn current() -> Option<Self> {
        ENTERED.with(|entered| entered.borrow().clone())
    }

    pub(crate) fn id(&self) -> RuntimeId {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn threads(&self) -> usize {
        match self.0.flavor {
            Flavor::CurrentThread => 1,
            Flavor::MultiThread(threads) => threads,
        }
    }

    pub(crate) fn is_current_thread(&self) -> bool {
        matches!(self.0.flavor, Flavor::CurrentThread)
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.0.state.lock();
        if state.shut_down {
            drop(state);
            return drop(task);
        }
        state.spawned += 1;
        let id = state.spawned;
        state.tasks.insert(id, Task { body: Some(Box::pin(task)), woken: false });
        self.schedule(state, id);
    }

    /// Each closure gets a thread of its own.
    pub(crate) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        if state.shut_down {
            drop(state);
            return drop(work);
        }
        state.closures += 1;
        drop(state);
        self.spawn_thread(|runtime| {
            work();
            let mut state = runtime.0.state.lock();
            state.closures -= 1;
            runtime.announce_if_quiet(&state);
        });
    }
}

impl From<tokio::runtime::Handle> for Runtime {
    fn from(_: tokio::runtime::Handle) -> Self {
        panic!("a model's pool runs on the model's runtime")
    }
}

/// What the models use.
impl Runtime {
    /// Starts a runtime, and makes it the calling thread's.
    pub(crate) fn start(flavor: Flavor) -> Self {
        let (has_work, is_quiet) = (Condvar::new(), Condvar::new());
        let runtime =
            Self(Arc::new(Shared { flavor, state: Mutex::default(), has_work, is_quiet }));
        for index in 0..runtime.threads() {
            runtime.spawn_thread(move |runtime| runtime.work(index));
        }
        runtime.enter();
        runtime
    }

    /// Waits until no task or closure is left to run, and returns how many tasks there are.
    pub(crate) fn quiesce(&self) -> usize {
        let mut state = self.0.state.lock();
        while !state.is_quiet() {
            state = self.0.is_quiet.wait(state).unwrap();
        }
        state.tasks.len()
    }

    /// Drops the tasks. One that is being polled is dropped by its thread afterwards.
    pub(crate) fn shut_down(&self) {
        let mut state = self.0.state.lock();
        state.shut_down = true;
        let (unpolled, polled): (BTreeMap<_, _>, _) =
            mem::take(&mut state.tasks).into_iter().partition(|(_, task)| task.body.is_some());
        state.tasks = polled;
        drop(state);
        self.0.has_work.notify_all();
        drop(unpolled);
    }

    fn spawn_thread(&self, work: impl FnOnce(&Self) + Send + 'static) {
        let runtime = self.clone();
        spawn_thread(move || {
            runtime.enter();
            work(&runtime);
        });
    }

    fn announce_if_quiet(&self, state: &State) {
        if state.is_quiet() {
            self.0.is_quiet.notify_all();
        }
    }

    fn enter(&self) {
        ENTERED.with(|entered| entered.replace(Some(self.clone())));
    }

    fn schedule(&self, mut state: MutexGuard<'_, State>, id: TaskId) {
        let Some(task) = state.tasks.get_mut(&id) else { return };
        if mem::replace(&mut task.woken, true) || task.body.is_none() {
            return;
        }
        let stealable = match POLLING.with(Cell::get) {
            Some(thread) if !self.is_current_thread() => state.lifo_slots.insert(thread, id),
            _ => Some(id),
        };
        if let Some(id) = stealable {
            state.queue.push_back(id);
            self.0.has_work.notify_one();
        }
    }

    fn work(&self, thread: usize) {
        let mut state = self.0.state.lock();
        while !state.shut_down {
            state = match state.lifo_slots.remove(&thread).or_else(|| state.queue.pop_front()) {
                Some(id) => self.poll(state, thread, id),
                None => self.0.has_work.wait(state).unwrap(),
            };
        }
    }

    fn poll<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        thread: usize,
        id: TaskId,
    ) -> MutexGuard<'a, State> {
        let task = state.tasks.insert(id, Task { body: None, woken: false });
        let mut body = task.and_then(|task| task.body);
        drop(state);

        let waker = Waker::from(Arc::new(TaskWaker(self.clone(), id)));
        POLLING.with(|polling| polling.set(Some(thread)));
        body.take_if(|body| body.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        POLLING.with(Cell::take);

        let mut state = self.0.state.lock();
        if state.shut_down {
            drop(state);
            body = None;
            state = self.0.state.lock();
        }
        let woken = state.tasks.remove(&id).is_some_and(|task| task.woken);
        if body.is_some() {
            state.tasks.insert(id, Task { body, woken });
            if woken {
                state.queue.push_back(id);
                self.0.has_work.notify_one();
            }
        }
        self.announce_if_quiet(&state);
        state
    }
}

struct TaskWaker(Runtime, TaskId);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Self(runtime, id) = &*self;
        runtime.schedule(runtime.0.state.lock(), *id);
    }
}
