//! Work inside work, which gives up its slots and takes them back while the limits change.
//!
//! Which wait is refused to break a deadlock is left to the pool, so there is no model here: only
//! what has to hold whatever it chooses.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tokio::sync::oneshot;
use tokio_test::task::{self, Spawn};

use super::grant;
use crate::pool::LeasedLevel;
use crate::{Pool, Priority, SubmitError, without_slot};

/// The parent of each level: the root has two subpools, and the first of those has one.
const PARENTS: [Option<usize>; 4] = [None, Some(0), Some(0), Some(1)];
/// The level that may be a fleet's.
const LEASED: usize = 1;

#[derive(Clone, Debug)]
enum Work {
    /// Waits for a `Step::Reply`.
    Wait,
    Run {
        level: usize,
        priority: Priority,
        weight: usize,
        body: Vec<Work>,
    },
    WithoutSlot(Vec<Work>),
}

#[derive(Clone, Debug)]
enum Step {
    Start(Work),
    /// The numbers wrap around what there is.
    Reply(usize),
    Drop(usize),
    Tune(usize, usize),
    Renew(usize),
    Pause(usize),
    Resume(usize),
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nested_work_holds_what_the_pool_says_and_never_hangs(
        capacities in [capacity(), capacity(), capacity(), capacity()],
        has_lease in any::<bool>(),
        steps in (1..=2usize).prop_flat_map(|max_weight| vec(step(max_weight), 1..24)),
    ) {
        let mut world = World::new(capacities, has_lease);
        for step in steps {
            world.take(step);
        }
        world.finish();
    }
}

fn level() -> impl Strategy<Value = usize> {
    0..PARENTS.len()
}

fn capacity() -> impl Strategy<Value = usize> {
    1..=3usize
}

fn step(max_weight: usize) -> impl Strategy<Value = Step> {
    let run = move |inner: BoxedStrategy<Work>| {
        let priority = select(&[Priority::Normal, Priority::Normal, Priority::High][..]);
        (level(), priority, 1..=max_weight, vec(inner, 1..3))
            .prop_map(|(level, priority, weight, body)| Work::Run { level, priority, weight, body })
    };
    let leaf = prop_oneof![Just(Work::Wait), Just(Work::WithoutSlot(vec![Work::Wait]))];
    let inner = leaf.prop_recursive(4, 24, 2, move |inner| {
        prop_oneof![3 => run(inner.clone()), 2 => vec(inner, 1..3).prop_map(Work::WithoutSlot)]
    });
    prop_oneof![
        6 => run(inner.boxed()).prop_map(Step::Start),
        8 => (0..12usize).prop_map(Step::Reply),
        1 => (0..12usize).prop_map(Step::Drop),
        2 => (level(), capacity()).prop_map(|(level, slots)| Step::Tune(level, slots)),
        2 => (0..=3usize).prop_map(Step::Renew),
        1 => level().prop_map(Step::Pause),
        2 => level().prop_map(Step::Resume),
    ]
}

/// `level` and its ancestors.
fn path(level: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(level), |&level| PARENTS[level])
}

/// What the work shares.
struct Shared {
    pools: Vec<Pool>,
    /// How many pieces of work believe that they have slots, at each level.
    held: [Cell<usize>; PARENTS.len()],
    heaviest: Cell<usize>,
    replies: RefCell<Vec<oneshot::Sender<()>>>,
}

impl Shared {
    /// `innermost` is the level of the slot that a `without_slot` would give up.
    fn perform(&self, body: Vec<Work>, innermost: Option<usize>) -> LocalBoxFuture<'_, ()> {
        async move {
            for work in body {
                match work {
                    Work::Wait => {
                        let (reply, replied) = oneshot::channel();
                        self.replies.borrow_mut().push(reply);
                        replied.await.unwrap();
                    }
                    Work::Run { level, priority, weight, body } => {
                        self.heaviest.set(self.heaviest.get().max(weight));
                        let pool = self.pools[level].with_priority(priority).with_weight(weight);
                        let work = self.counting(Some(level), 1, self.perform(body, Some(level)));
                        let result = pool.run(work).await;
                        let may_be_refused = result == Err(SubmitError::WouldDeadlock);
                        assert!(result.is_ok() || may_be_refused, "{result:?}");
                    }
                    Work::WithoutSlot(body) => {
                        self.counting(innermost, -1, without_slot(self.perform(body, None))).await;
                    }
                }
            }
        }
        .boxed_local()
    }

    /// Adds `change` to the holders at `level`, for as long as `work` is under way.
    async fn counting(&self, level: Option<usize>, change: isize, work: impl Future<Output = ()>) {
        let _counted = Counted::new(self, level, change);
        work.await;
    }

    fn add(&self, level: Option<usize>, change: isize) {
        for held in level.into_iter().flat_map(path).map(|level| &self.held[level]) {
            held.set(held.get().checked_add_signed(change).unwrap());
        }
    }
}

struct Counted<'a>(&'a Shared, Option<usize>, isize);

impl<'a> Counted<'a> {
    fn new(shared: &'a Shared, level: Option<usize>, change: isize) -> Self {
        shared.add(level, change);
        Self(shared, level, change)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.add(self.1, -self.2);
    }
}

struct World {
    shared: Rc<Shared>,
    tasks: Vec<Spawn<LocalBoxFuture<'static, ()>>>,
    /// A limit has fallen, so work may be over it.
    lowered: bool,
    /// With its slots.
    lease: Option<(LeasedLevel, usize)>,
}

impl World {
    fn new(capacities: [usize; PARENTS.len()], has_lease: bool) -> Self {
        let (mut pools, mut lease) = (Vec::<Pool>::new(), None);
        for (parent, capacity) in PARENTS.into_iter().zip(capacities) {
            pools.push(match parent {
                Some(parent) if has_lease && pools.len() == LEASED => {
                    let (pool, level) = LeasedLevel::new(&pools[parent], "limit", capacity);
                    level.renew(grant(capacity, capacity));
                    lease = Some((level, capacity));
                    pool
                }
                Some(parent) => pools[parent].subpool(capacity),
                // Or else every request would have an entry from the start.
                None => Pool::builder(capacity).metrics(false).build().unwrap(),
            });
        }
        let shared = Shared {
            pools,
            held: Default::default(),
            heaviest: Cell::new(1),
            replies: RefCell::default(),
        };
        Self { shared: Rc::new(shared), tasks: Vec::new(), lowered: false, lease }
    }

    fn take(&mut self, step: Step) {
        let shared = self.shared.clone();
        let replies = shared.replies.borrow().len();
        let held_before = shared.held[LEASED].get();
        match step {
            Step::Start(work) => {
                let shared = shared.clone();
                let work = async move { shared.perform(vec![work], None).await };
                let mut task = task::spawn(work.boxed_local());
                if task.poll().is_pending() {
                    self.tasks.push(task);
                }
            }
            Step::Reply(which) if replies > 0 => {
                shared.replies.borrow_mut().remove(which % replies).send(()).unwrap();
            }
            Step::Drop(which) if !self.tasks.is_empty() => {
                drop(self.tasks.remove(which % self.tasks.len()));
                shared.replies.borrow_mut().retain(|reply| !reply.is_closed());
            }
            Step::Reply(_) | Step::Drop(_) => {}
            Step::Renew(slots) => {
                if let Some((level, leased)) = &mut self.lease {
                    let capacity = shared.pools[LEASED].capacity();
                    *leased = slots.min(capacity);
                    level.renew(grant(capacity, *leased));
                }
            }
            Step::Tune(LEASED, _) if self.lease.is_some() => {}
            Step::Tune(level, slots) => {
                self.lowered |= slots < shared.pools[level].capacity();
                shared.pools[level].tune(slots).unwrap();
            }
            Step::Pause(level) => shared.pools[level].pause(),
            Step::Resume(level) => shared.pools[level].resume(),
        }
        while self.tasks.iter().any(Spawn::is_woken) {
            self.tasks.retain_mut(|task| !task.is_woken() || task.poll().is_pending());
        }
        if let Some((_, slots)) = self.lease {
            assert!(shared.held[LEASED].get() <= held_before.max(slots), "the lease is passed");
        }
        self.check();
    }

    fn check(&self) {
        let Shared { pools, held, heaviest, replies } = &*self.shared;
        assert!(pools[0].running() <= held[0].get() * heaviest.get(), "slots have leaked");
        for (pool, held) in pools.iter().zip(held) {
            assert!(pool.running() >= held.get(), "{pool:?} has lost slots");
            assert!(self.lowered || pool.running() <= pool.capacity(), "{pool:?} is over");
        }
        let is_short = |(_, slots): &(_, usize)| *slots < pools[LEASED].capacity();
        let can_move = self.lease.as_ref().is_some_and(is_short)
            || !replies.borrow().is_empty()
            || pools.iter().any(Pool::is_paused);
        assert!(self.tasks.is_empty() || can_move, "work hangs in {pools:?}");
    }

    fn finish(mut self) {
        self.take(Step::Renew(usize::MAX));
        (0..PARENTS.len()).for_each(|level| self.take(Step::Resume(level)));
        while !self.tasks.is_empty() {
            self.take(Step::Reply(0));
        }
        for stats in self.shared.pools.iter().map(Pool::stats) {
            assert_eq!((stats.running, stats.waiting), (0, 0));
            assert_eq!(stats.accepted, stats.completed + stats.cancelled);
        }
    }
}
