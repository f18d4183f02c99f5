//! `report_overload`, in front of a backend that has a quota.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use formic::{Pool, report_overload, without_slot};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use crate::{ms, secs};

const SERVICE: Duration = ms(500);

/// The ways in which backends count calls a second.
#[derive(Clone, Copy, Debug)]
enum Counting {
    FixedWindow,
    SlidingWindow,
    TokenBucket,
}

struct Quota {
    counting: Counting,
    per_second: Cell<usize>,
    rejection: Duration,
    start: Instant,
    /// When each call that still counts against the quota stops doing so.
    counted: RefCell<VecDeque<Instant>>,
    served: Cell<usize>,
    refused: Cell<usize>,
}

impl Quota {
    fn new(counting: Counting, rejection: Duration) -> Self {
        let (per_second, start) = (Cell::new(10), Instant::now());
        let (counted, served, refused) = Default::default();
        Self { counting, per_second, rejection, start, counted, served, refused }
    }

    fn accepts(&self) -> bool {
        let (now, mut counted) = (Instant::now(), self.counted.borrow_mut());
        counted.retain(|&until| until > now);
        let until = match self.counting {
            Counting::FixedWindow => self.start + secs(self.start.elapsed().as_secs() + 1),
            Counting::SlidingWindow => now + secs(1),
            Counting::TokenBucket => {
                *counted.back().unwrap_or(&now) + secs(1) / self.per_second.get() as u32
            }
        };
        let accepts = counted.len() < self.per_second.get();
        counted.extend(accepts.then_some(until));
        accepts
    }

    async fn call(&self) {
        let accepted = self.accepts();
        sleep(if accepted { SERVICE } else { self.rejection }).await;
        if accepted {
            self.served.set(self.served.get() + 1);
        } else {
            self.refused.set(self.refused.get() + 1);
            report_overload();
        }
    }
}

/// 120 callers that call again as soon as they have their answers.
struct Callers {
    quota: Rc<Quota>,
    tasks: LocalSet,
}

impl Callers {
    fn new(pool: &Pool, quota: Quota) -> Self {
        let (quota, tasks) = (Rc::new(quota), LocalSet::new());
        for _ in 0..120 {
            let (pool, quota) = (pool.clone(), quota.clone());
            tasks.spawn_local(async move {
                loop {
                    pool.run(quota.call()).await.unwrap();
                }
            });
        }
        Self { quota, tasks }
    }

    /// How many calls were served, and how many the backend refused.
    async fn run_for(&self, length: Duration) -> (usize, usize) {
        self.tasks.run_until(sleep(length)).await;
        (self.quota.served.take(), self.quota.refused.take())
    }
}

fn adaptive(start: usize) -> Pool {
    Pool::builder(start).adaptive(1..=100).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn most_of_a_quota_is_served_with_few_refusals_whether_they_are_quick_or_slow() {
    for counting in [Counting::FixedWindow, Counting::SlidingWindow, Counting::TokenBucket] {
        for rejection in [ms(1), ms(20), SERVICE] {
            let (mut least_served, mut most_refused) = (100.0_f64, 0.0_f64);
            for start in [1, 4, 8, 10, 20, 100] {
                let callers = Callers::new(&adaptive(start), Quota::new(counting, rejection));
                callers.run_for(secs(10)).await;
                let (served, refused) = callers.run_for(secs(60)).await;
                least_served = least_served.min(served as f64 / 6.0);
                most_refused = most_refused.max(100.0 * refused as f64 / served as f64);
            }
            let row = format!(
                "| `report_overload` | {counting:?}, a 429 takes {rejection:?} | {least_served:.0}% | {most_refused:.1}% |"
            );
            println!("{row}");
            assert!(least_served >= 85.0 && most_refused < 10.0, "{row}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_larger_quota_is_found_gently() {
    let pool = adaptive(4);
    let callers = Callers::new(&pool, Quota::new(Counting::TokenBucket, ms(20)));
    callers.run_for(secs(30)).await;
    callers.quota.per_second.set(40);
    callers.run_for(secs(5)).await;
    assert!(pool.capacity() <= 9, "{pool:?}");
    callers.run_for(secs(25)).await;
    let (served, refused) = callers.run_for(secs(30)).await;
    assert!(served >= 40 * 30 * 85 / 100 && refused * 10 < served, "{served} {refused}");
}

#[tokio::test]
async fn a_report_counts_at_once_from_wherever_a_slot_is_held() {
    let report = async || report_overload();
    for way in 0..5 {
        let pool = adaptive(100);
        match way {
            0 => pool.run(report()).await.unwrap(),
            1 => pool.spawn(report()).await.unwrap().await.unwrap(),
            2 => pool.spawn_blocking(report_overload).await.unwrap().await.unwrap(),
            3 => pool.keyed(4).get("key").with_weight(2).run(report()).await.unwrap(),
            _ => pool.run(without_slot(report())).await.unwrap(),
        }
        assert!((2..=50).contains(&pool.capacity()), "{way}: {pool:?}");
    }
    let pool = adaptive(100);
    let meanwhile = pool.run(async {
        report_overload();
        pool.capacity()
    });
    assert!(meanwhile.await.unwrap() < 100);
}

#[tokio::test]
async fn it_does_nothing_outside_a_pool_or_to_any_but_the_innermost() {
    let (outer, fixed) = (adaptive(100), Pool::new(8));
    report_overload();
    outer.run(fixed.run(async { report_overload() })).await.unwrap().unwrap();
    assert_eq!((outer.capacity(), fixed.capacity()), (100, 8));
}

#[tokio::test]
async fn reports_stop_at_the_bottom_of_the_range_and_tune_forgets_them() {
    let pool = Pool::builder(8).adaptive(3..=100).build().unwrap();
    pool.run(async { (0..100).for_each(|_| report_overload()) }).await.unwrap();
    assert_eq!(pool.capacity(), 3);
    pool.tune(50).unwrap();
    pool.run(async {}).await.unwrap();
    assert_eq!(pool.capacity(), 50);
}
