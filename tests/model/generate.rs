//! Random scripts. Limits are small, so that every bound is met often.

use formic::Priority;
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::script::*;

const MOST_STEPS: usize = 90;
const BATCHES: &[Batch] = &[Batch::Group, Batch::Map, Batch::MapUnordered, Batch::MapBlocking];

/// Scripts that the model can follow.
pub fn predictable() -> impl Strategy<Value = Script> {
    script(false)
}

/// Scripts that may also use `codel`, `adaptive`, blocking threads, and `run` inside other work.
pub fn unpredictable() -> impl Strategy<Value = Script> {
    (script(true), weighted(0.4), weighted(0.3)).prop_map(|(mut script, codel, adaptive)| {
        let capacity = script.setup.levels[ROOT].capacity;
        script.setup.codel = codel;
        script.setup.adaptive = adaptive.then(|| capacity.min(2)..=capacity.max(3));
        script
    })
}

fn script(unpredictable: bool) -> impl Strategy<Value = Script> {
    (setup(), variety(unpredictable), vec(step(), 0..=MOST_STEPS)).prop_map(
        |(setup, variety, steps)| {
            let steps = steps.into_iter().filter_map(|step| variety.fit(step, &setup)).collect();
            Script { setup, steps }
        },
    )
}

fn setup() -> impl Strategy<Value = Setup> {
    let queue = select(&[0, 0, 0, 0, 1, 1, 2, 3, 4, usize::MAX][..]);
    let waiting = (queue, weighted(0.07), option::weighted(0.3, Just(MAX_WAIT)));
    let workers = (option::weighted(0.8, Just(EXPIRY)), 0..=2_usize, any::<bool>());
    let batches = (0..MOST_LEVELS, option::weighted(0.4, 1..=5_usize));
    (levels(), batches, waiting, workers).prop_map(
        |(
            levels,
            (batch_level, lookahead),
            (queue, nonblocking, max_wait),
            (expiry, min_workers, prealloc),
        )| {
            Setup {
                batch_level: batch_level % levels.iter().filter(|level| !level.is_key).count(),
                prealloc: prealloc && levels[ROOT].capacity != usize::MAX,
                levels,
                lookahead,
                queue,
                nonblocking,
                max_wait,
                expiry,
                min_workers,
                codel: false,
                adaptive: None,
            }
        },
    )
}

fn levels() -> impl Strategy<Value = Vec<Limit>> {
    let max_waiting = || option::weighted(0.35, 0..=5_usize);
    let root = (select(&[1, 1, 2, 2, 2, 3, 3, 4, usize::MAX][..]), max_waiting());
    let subpools = vec((0..MOST_LEVELS, 1..=3_usize), 0..=3);
    let per_key = [1..=2_usize, 1..=2];
    let keys =
        option::of((0..MOST_LEVELS, per_key, max_waiting(), option::weighted(0.3, 0..=2_usize)));
    (root, subpools, keys).prop_map(|((capacity, max_waiting), subpools, keys)| {
        let root = Limit { parent: None, capacity, max_waiting, max_queued: None, is_key: false };
        let mut levels = vec![root];
        for (parent, capacity) in subpools {
            let parent = Some(parent % levels.len());
            levels.push(Limit { parent, capacity, max_waiting: None, ..root });
        }
        if let Some((parent, per_key, max_waiting, max_queued)) = keys {
            let parent = Some(parent % levels.len());
            let key = |capacity| Limit { parent, capacity, max_waiting, max_queued, is_key: true };
            levels.extend(per_key.map(key));
        }
        levels
    })
}

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..60_usize;
    let redeem_by = select(&[Way::Submit, Way::Spawn][..]);
    let work = prop_oneof![
        8 => pick().prop_map(Step::Finish),
        2 => pick().prop_map(Step::Panic),
        4 => pick().prop_map(Step::Cancel),
        3 => (pick(), redeem_by).prop_map(|(id, way)| Step::Redeem(id, way)),
        2 => (pick(), 0..=2_usize).prop_map(|(id, slots)| Step::Split(id, slots)),
        1 => pick().prop_map(Step::ReportOverload),
        2 => select(BATCHES).prop_map(Step::Collect),
        1 => select(BATCHES).prop_map(Step::Abandon),
        1 => Just(Step::AbortGroup),
    ];
    let without_slot = prop_oneof![
        (pick(), call()).prop_map(|(id, call)| Step::NestWithoutSlot(id, call)),
        pick().prop_map(Step::GiveUpSlot),
        pick().prop_map(Step::TakeSlotBack),
    ];
    prop_oneof![
        20 => call().prop_map(Step::Call),
        6 => (pick(), call()).prop_map(|(id, call)| Step::Nest(id, call)),
        17 => work,
        8 => without_slot,
        10 => (pick(), control()).prop_map(|(level, control)| Step::Control(level, control)),
        2 => pick().prop_map(Step::DropHandle),
        1 => pick().prop_map(Step::Forget),
        1 => (1..=12_u64).prop_map(|ticks| Step::Sleep(ticks * TICK)),
    ]
}

fn call() -> impl Strategy<Value = Call> {
    use Way::*;
    let way = prop_oneof![
        10 => select(&[Submit, Invoke, Spawn, Spawn, Detach, Run, Reserve][..]),
        3 => select(&[TrySubmit, TryInvoke, TrySpawn, TryReserve, TryIntoGroup][..]),
        2 => (1..=3_usize).prop_map(ForEach),
        5 => select(BATCHES).prop_map(Into),
        1 => Just(SpawnBlocking),
    ];
    let priority = select(&[Priority::Normal, Priority::Normal, Priority::Low, Priority::High][..]);
    let weight = select(&[1, 1, 1, 1, 2, 2, 3, usize::MAX][..]);
    let max_wait = option::weighted(0.2, select(&[OWN_MAX_WAIT, OWN_MAX_WAIT, 0, Millis::MAX][..]));
    (way, 0..60_usize, priority, weight, max_wait).prop_map(
        |(way, level, priority, weight, max_wait)| Call { way, level, priority, weight, max_wait },
    )
}

fn control() -> impl Strategy<Value = Control> {
    let watches =
        &[Watch::Idle, Watch::Vacant, Watch::Closed, Watch::ReleaseTimeout, Watch::Shutdown][..];
    prop_oneof![
        4 => (1..=4_usize).prop_map(Control::Tune),
        3 => Just(Control::Pause),
        4 => Just(Control::Resume),
        1 => Just(Control::Release),
        6 => Just(Control::Reboot),
        2 => Just(Control::AbortAll),
        2 => Just(Control::CancelQueued),
        4 => select(watches).prop_map(Control::Watch),
    ]
}

/// What a script uses. With everything at once, few would stay on the paths of a plain pool.
#[derive(Clone, Copy, Debug)]
struct Variety {
    priorities: bool,
    weights: bool,
    tuning: bool,
    pausing: bool,
    closing: bool,
    without_slot: bool,
    /// Most calls go to the last level, as from a tenant that floods.
    flood: bool,
    /// Most calls are for one slot of the root, and from outside the pool.
    plain: bool,
    /// Blocking threads, and `run` inside other work.
    unpredictable: bool,
}

fn variety(unpredictable: bool) -> impl Strategy<Value = Variety> {
    any::<[bool; 8]>().prop_map(
        move |[priorities, weights, tuning, pausing, closing, without_slot, flood, plain]| {
            Variety {
                priorities,
                weights,
                tuning,
                pausing,
                closing,
                without_slot,
                flood,
                plain,
                unpredictable,
            }
        },
    )
}

impl Variety {
    /// Makes a step suit the setup, or leaves it out.
    fn fit(self, step: Step, setup: &Setup) -> Option<Step> {
        let levels = setup.levels.len();
        let key =
            |pick: usize| levels.checked_sub(1 + pick % 2).filter(|&l| setup.levels[l].is_key);
        let fit = |call| self.fit_call(call, setup);
        if let Some(call) = step.call().filter(|call| self.plain && call.level >= 8) {
            let way = if call.way.stream().is_some() { Way::Submit } else { call.way };
            if way != Way::TryIntoGroup && way != Way::SpawnBlocking {
                return Some(Step::Call(Call {
                    max_wait: call.max_wait,
                    ..Call::plain(way, ROOT)
                }));
            }
        }
        match step {
            Step::NestWithoutSlot(..) | Step::GiveUpSlot(_) if !self.without_slot => None,
            Step::Nest(holder, call) if self.may_nest(call) => Some(Step::Nest(holder, fit(call))),
            Step::NestWithoutSlot(holder, call) if self.may_nest(call) => {
                Some(Step::NestWithoutSlot(holder, fit(call)))
            }
            Step::Control(level, control) => {
                self.allows(control).then_some(Step::Control(level % levels, control))
            }
            Step::DropHandle(pick) => key(pick).map(Step::DropHandle),
            Step::Forget(pick) => key(pick).map(Step::Forget),
            step => Some(step.call().map_or(step, |call| Step::Call(fit(call)))),
        }
    }

    fn may_nest(self, call: Call) -> bool {
        call.way.stream().is_none() && (self.unpredictable || call.way != Way::Run)
    }

    fn fit_call(self, call: Call, setup: &Setup) -> Call {
        let way = match call.way {
            Way::SpawnBlocking if !self.unpredictable => Way::Submit,
            Way::Into(Batch::MapBlocking) if !self.unpredictable => Way::Into(Batch::Map),
            way => way,
        };
        if way.stream().is_some() || way == Way::TryIntoGroup {
            return Call::plain(way, setup.batch_level);
        }
        let levels = setup.levels.len();
        Call {
            way,
            level: if self.flood && call.level >= 24 { levels - 1 } else { call.level % levels },
            priority: if self.priorities { call.priority } else { Priority::Normal },
            weight: if self.weights { call.weight } else { 1 },
            ..call
        }
    }

    fn allows(self, control: Control) -> bool {
        match control {
            Control::Tune(_) => self.tuning,
            Control::Pause | Control::Resume => self.pausing,
            Control::AbortAll | Control::CancelQueued => true,
            Control::Watch(Watch::Idle | Watch::Vacant) => true,
            Control::Release | Control::Reboot | Control::Watch(_) => self.closing,
        }
    }
}
