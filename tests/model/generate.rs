//! Random scripts. Limits are small, so that every bound is met often.

use formic::Priority;
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::script::*;

const MOST_STEPS: usize = 70;
const BATCHES: &[Batch] = &[Batch::Group, Batch::Map, Batch::MapUnordered];

/// Scripts that the model can follow.
pub fn predictable() -> impl Strategy<Value = Script> {
    script(Way::Submit)
}

/// Scripts that may also use `codel`, `adaptive` and blocking threads.
pub fn unpredictable() -> impl Strategy<Value = Script> {
    (script(Way::SpawnBlocking), weighted(0.4), weighted(0.3)).prop_map(
        |(mut script, codel, adaptive)| {
            let capacity = script.setup.levels[ROOT].capacity;
            script.setup.codel = codel;
            script.setup.adaptive = adaptive.then(|| capacity.min(2)..=capacity.max(3));
            script
        },
    )
}

fn script(extra_way: Way) -> impl Strategy<Value = Script> {
    (setup(), variety(), vec(step(extra_way), 0..=MOST_STEPS)).prop_map(
        |(setup, variety, steps)| {
            let steps = steps.into_iter().filter_map(|step| variety.fit(step, &setup)).collect();
            Script { setup, steps }
        },
    )
}

fn setup() -> impl Strategy<Value = Setup> {
    let queue = select(&[0, 0, 0, 0, 1, 1, 2, 3, usize::MAX][..]);
    let waiting = (queue, weighted(0.07), option::weighted(0.3, Just(MAX_WAIT)));
    let workers = (option::weighted(0.8, Just(EXPIRY)), 0..=2_usize, any::<bool>());
    (levels(), 0..MOST_LEVELS, waiting, workers).prop_map(
        |(levels, batch_level, (queue, nonblocking, max_wait), (expiry, min_workers, prealloc))| {
            Setup {
                batch_level: batch_level % levels.iter().filter(|level| !level.is_key).count(),
                prealloc: prealloc && levels[ROOT].capacity != usize::MAX,
                levels,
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
    let max_waiting = || option::weighted(0.35, 0..=3_usize);
    let root = (select(&[1, 1, 2, 2, 2, 3, 3, 4, usize::MAX][..]), max_waiting());
    let subpools = vec((0..MOST_LEVELS, 1..=3_usize), 0..=3);
    let keys = option::of((0..MOST_LEVELS, 1..=2_usize, max_waiting()));
    (root, subpools, keys).prop_map(|((capacity, max_waiting), subpools, keys)| {
        let mut levels = vec![Limit { parent: None, capacity, max_waiting, is_key: false }];
        for (parent, capacity) in subpools {
            let parent = Some(parent % levels.len());
            levels.push(Limit { parent, capacity, max_waiting: None, is_key: false });
        }
        if let Some((parent, capacity, max_waiting)) = keys {
            let parent = Some(parent % levels.len());
            levels.extend([Limit { parent, capacity, max_waiting, is_key: true }; 2]);
        }
        levels
    })
}

fn step(extra_way: Way) -> impl Strategy<Value = Step> {
    let pick = || 0..60_usize;
    let redeem_by = select(&[Way::Submit, Way::Spawn][..]);
    let work = prop_oneof![
        8 => pick().prop_map(Step::Finish),
        2 => pick().prop_map(Step::Panic),
        4 => pick().prop_map(Step::Cancel),
        3 => (pick(), redeem_by).prop_map(|(id, way)| Step::Redeem(id, way)),
        2 => select(BATCHES).prop_map(Step::Collect),
        1 => select(BATCHES).prop_map(Step::Abandon),
        1 => Just(Step::AbortGroup),
    ];
    prop_oneof![
        20 => call(extra_way).prop_map(Step::Call),
        5 => (pick(), call(extra_way)).prop_map(|(id, call)| Step::Nest(id, call)),
        16 => work,
        10 => (pick(), control()).prop_map(|(level, control)| Step::Control(level, control)),
        2 => pick().prop_map(Step::Forget),
        1 => (1..=12_u64).prop_map(|ticks| Step::Sleep(ticks * TICK)),
    ]
}

fn call(extra_way: Way) -> impl Strategy<Value = Call> {
    use Way::*;
    let way = prop_oneof![
        10 => select(&[Submit, Invoke, Spawn, Spawn, Detach, Run, Reserve][..]),
        3 => select(&[TrySubmit, TryInvoke, TrySpawn, TryReserve, ForEach][..]),
        4 => select(BATCHES).prop_map(Into),
        1 => Just(extra_way),
    ];
    let priority = select(&[Priority::Normal, Priority::Normal, Priority::Low, Priority::High][..]);
    let weight = select(&[1, 1, 1, 1, 2, 2, 3, usize::MAX][..]);
    let max_wait = option::weighted(0.2, select(&[OWN_MAX_WAIT, OWN_MAX_WAIT, 0, Millis::MAX][..]));
    (way, 0..60_usize, priority, weight, max_wait).prop_map(
        |(way, level, priority, weight, max_wait)| Call { way, level, priority, weight, max_wait },
    )
}

fn control() -> impl Strategy<Value = Control> {
    let watches = &[Watch::Idle, Watch::Closed, Watch::ReleaseTimeout, Watch::Shutdown][..];
    prop_oneof![
        4 => (1..=4_usize).prop_map(Control::Tune),
        3 => Just(Control::Pause),
        4 => Just(Control::Resume),
        1 => Just(Control::Release),
        6 => Just(Control::Reboot),
        2 => Just(Control::AbortAll),
        3 => select(watches).prop_map(Control::Watch),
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
}

fn variety() -> impl Strategy<Value = Variety> {
    any::<[bool; 5]>().prop_map(|[priorities, weights, tuning, pausing, closing]| Variety {
        priorities,
        weights,
        tuning,
        pausing,
        closing,
    })
}

impl Variety {
    /// Makes a step suit the setup, or leaves it out.
    fn fit(self, step: Step, setup: &Setup) -> Option<Step> {
        let levels = setup.levels.len();
        match step {
            Step::Nest(holder, call) if call.way != Way::Run && !call.way.is_streamed() => {
                Some(Step::Nest(holder, self.fit_call(call, setup)))
            }
            Step::Call(call) | Step::Nest(_, call) => Some(Step::Call(self.fit_call(call, setup))),
            Step::Control(level, control) => {
                self.allows(control).then_some(Step::Control(level % levels, control))
            }
            Step::Forget(pick) => {
                let level = levels.checked_sub(1 + pick % 2)?;
                setup.levels[level].is_key.then_some(Step::Forget(level))
            }
            step => Some(step),
        }
    }

    fn fit_call(self, call: Call, setup: &Setup) -> Call {
        if matches!(call.way, Way::Into(Batch::Map | Batch::MapUnordered)) {
            return Call::plain(call.way, setup.batch_level);
        }
        Call {
            level: call.level % setup.levels.len(),
            priority: if self.priorities { call.priority } else { Priority::Normal },
            weight: if self.weights { call.weight } else { 1 },
            ..call
        }
    }

    fn allows(self, control: Control) -> bool {
        match control {
            Control::Tune(_) => self.tuning,
            Control::Pause | Control::Resume => self.pausing,
            Control::AbortAll | Control::Watch(Watch::Idle) => true,
            Control::Release | Control::Reboot | Control::Watch(_) => self.closing,
        }
    }
}
