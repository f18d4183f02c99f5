//! Who holds the slots: `holders`, `warn_if_held`, and the events for each slot.

use std::future::pending;
use std::time::Duration;

use formic::{Holder, Pool, without_slot};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::sleep;
use tracing::{Instrument, Level, info_span};

use crate::support::trace::{take_closed_spans, take_events, traced};
use crate::support::*;

fn tracked(capacity: usize) -> Pool {
    Pool::builder(capacity).queue(9).track_holders(true).build().unwrap()
}

fn describe<T>(pool: &Pool, part: impl Fn(&Holder) -> T) -> Vec<T> {
    pool.holders().unwrap().iter().map(part).collect()
}

type Call = fn(Pool) -> Job;

/// Each way in, with the line of its call. None of them ends.
fn endless_calls() -> Vec<(u32, Call)> {
    macro_rules! calls {
        ($($line:expr, |$pool:ident| $call:expr;)*) => {
            vec![$(($line, |$pool| Box::pin(async move {
                let _kept = $call;
                pending().await
            }))),*]
        };
    }
    calls! {
        line!(), |pool| pool.submit(pending()).await;
        line!(), |pool| pool.try_submit(pending());
        line!(), |pool| pool.spawn(pending::<()>()).await;
        line!(), |pool| pool.try_spawn(pending::<()>());
        line!(), |pool| pool.with_fn(|()| pending()).invoke(()).await;
        line!(), |pool| pool.with_fn(|()| pending()).try_invoke(());
        line!(), |pool| pool.run(pending::<()>()).await;
        line!(), |pool| pool.reserve().await;
        line!(), |pool| (pool.group().spawn(pending::<()>()).await, pending::<()>().await);
        line!(), |pool| (pool.group().try_spawn(pending::<()>()), pending::<()>().await);
        line!(), |pool| (Pool::new(1).group().spawn_on(pending::<()>(), &pool).await, pending::<()>().await);
        line!(), |pool| pool.map(stream::iter([()]), |()| pending::<()>()).next().await;
        line!(), |pool| pool.map_unordered(stream::iter([()]), |()| pending::<()>()).next().await;
        line!(), |pool| pool.try_for_each([()], |()| pending::<Result<(), ()>>()).await;
    }
}

#[test]
fn every_way_in_shows_its_call_and_its_span_whether_or_not_it_had_to_wait() {
    for waits in [false, true] {
        paused_each(endless_calls(), async |(line, call)| {
            let pool = tracked(1);
            let slot = waits.then(|| pool.try_reserve());
            tokio::spawn(call(pool.clone()).instrument(info_span!("request")));
            sleep(SECOND).await;
            drop(slot);
            sleep(SECOND).await;

            let [holder] = &pool.holders().unwrap()[..] else { panic!("{:?}", pool.holders()) };
            assert_eq!((holder.location().file(), holder.location().line()), (file!(), line));
            assert_eq!(holder.span().metadata().map(|span| span.name()), Some("request"));
            assert_eq!(holder.held_for(), if waits { SECOND } else { 2 * SECOND });
        });
    }
}

#[test]
fn a_blocking_closure_and_a_job_from_a_plain_thread_show_their_calls() {
    threaded(async {
        let pool = tracked(3);
        let meeting = std::sync::Arc::new(std::sync::Barrier::new(3));
        let [first, second] = [(); 2].map(|()| meeting.clone());
        let (_closure, start) = (pool.spawn_blocking(move || first.wait()).await, line!());
        let results =
            suspended(pool.map_blocking(stream::iter([()]), move |()| second.wait()).count());
        std::thread::scope(|threads| _ = threads.spawn(|| pool.blocking_submit(pending())));
        let lines = describe(&pool, |holder| holder.location().line());
        meeting.wait();
        assert!(lines.is_sorted() && lines[0] == start && lines[2] <= start + 3, "{lines:?}");
        assert_eq!(results.await, 1);
    });
}

#[test]
fn holders_are_those_of_the_pool_asked_oldest_first_with_their_slots_there() {
    paused(async {
        assert!(Pool::new(1).holders().is_none());
        let root = tracked(9);
        let subpool = root.subpool(2);
        let mut oldest = root.with_weight(4).try_reserve().unwrap();
        sleep(SECOND).await;
        let _clamped = subpool.keyed(9).get("key").with_weight(3).try_reserve().unwrap();
        subpool.try_submit(async {}).unwrap();
        sleep(SECOND).await;
        let _piece = oldest.split(1).unwrap();

        let slots_and_age = |holder: &Holder| (holder.slots(), holder.held_for().as_secs());
        assert_eq!(describe(&root, slots_and_age), [(3, 2), (1, 2), (3, 1)]);
        assert_eq!(describe(&subpool, slots_and_age), [(2, 1)]);
        let text = &describe(&subpool, Holder::to_string)[0];
        assert!(text.starts_with(&format!("2 slots held for 1.0s by {}:", file!())), "{text}");
    });
}

#[test]
fn a_waiter_that_is_not_polled_is_a_holder_and_a_job_without_its_slot_is_not() {
    paused(async {
        let pool = tracked(1);
        let job = async {
            sleep(SECOND).await;
            without_slot(sleep(5 * SECOND)).await;
            pending().await
        };
        pool.try_submit(job).unwrap();
        let (forgotten, line) = (suspended(pool.reserve()), line!());
        sleep(3 * SECOND).await;
        assert_eq!(
            describe(&pool, |it| (it.location().line(), it.held_for())),
            [(line, 2 * SECOND)]
        );
        drop(forgotten);
        sleep(4 * SECOND).await;
        assert_eq!(describe(&pool, Holder::held_for), [2 * SECOND]);
    });
}

#[test]
fn a_permits_job_takes_its_place_and_no_span_is_kept_beyond_its_holder() {
    paused(async {
        let (pool, jobs) = (tracked(1), Jobs::default());
        let permit = info_span!("reserver").in_scope(|| pool.try_reserve().unwrap());
        info_span!("refused").in_scope(|| pool.try_reserve().unwrap_err());
        sleep(SECOND).await;
        let (started, line) = (permit.submit(jobs.held(0)), line!());
        started.unwrap();
        assert_eq!(describe(&pool, |it| (it.location().line(), it.held_for())), [(line, SECOND)]);
        assert_eq!(take_closed_spans(), ["refused", "reserver"]);
    });
}

fn warnings() -> Vec<(Option<&'static str>, String)> {
    let warnings = take_events().into_iter().filter(|event| event.level == Level::WARN);
    warnings.map(|event| (event.span, event.fields["location"].clone())).collect()
}

#[test]
fn each_holder_that_passes_the_age_is_warned_of_once_while_it_holds() {
    paused(async {
        let pool = Pool::builder(9).warn_if_held(10 * SECOND).build().unwrap();
        let _stuck = info_span!("stuck").in_scope(|| pool.try_reserve().unwrap());
        sleep(3 * SECOND).await;
        pool.try_submit(sleep(9 * SECOND)).unwrap();
        info_span!("slow").in_scope(|| pool.try_submit(sleep(11 * SECOND)).unwrap());
        let locations = describe(&pool, |holder| holder.location().to_string());

        sleep(7 * SECOND - MILLISECOND).await;
        assert_eq!(warnings(), []);
        sleep(2 * MILLISECOND).await;
        assert_eq!(warnings(), [(Some("stuck"), locations[0].clone())]);
        sleep(3 * SECOND).await;
        assert_eq!(warnings(), [(Some("slow"), locations[2].clone())]);
        sleep(MINUTE).await;
        assert_eq!(warnings(), []);
    });
}

#[test]
fn the_task_that_warns_ends_with_the_work_and_holds_up_no_drain() {
    paused(async {
        let pool = Pool::builder(1).warn_if_held(MINUTE).build().unwrap();
        assert_eq!(alive_tasks(), 0);
        pool.run(settle()).await.unwrap();
        sleep(MINUTE + SECOND).await;
        assert_eq!(alive_tasks(), 0);

        pool.run(settle()).await.unwrap();
        assert_eq!(timed(pool.release_timeout(SECOND)).await, (Ok(()), Duration::ZERO));
        assert_eq!(alive_tasks(), 0);

        pool.reboot();
        pool.run(settle()).await.unwrap();
        drop(pool);
        settle().await;
        assert_eq!(alive_tasks(), 0);
    });
}

#[test]
fn warnings_go_on_from_one_runtime_to_the_next_and_past_one_without_timers() {
    let pool = Pool::builder(9).warn_if_held(SECOND).build().unwrap();
    let _first = paused_runtime().block_on(pool.reserve()).unwrap();
    guarded(|| {
        let without_timers = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for _ in 0..3 {
            without_timers.block_on(pool.run(tokio::task::yield_now())).unwrap();
        }
    });
    paused(async {
        pool.run(sleep(2 * SECOND)).await.unwrap();
        assert_eq!(warnings().len(), 2);
    });
}

#[test]
fn taking_and_freeing_a_slot_are_trace_events() {
    const PAIR: [&str; 2] = ["slot taken", "slot freed"];
    paused_each(Way::ALL, async |way| {
        let pool = Pool::builder(1).queue(1).build().unwrap();
        let behind = |job| way.enter(&pool, job).then(|_| pool.wait_idle());
        pool.try_submit(sleep(SECOND)).unwrap();
        assert_eq!(traced(behind(async {}.boxed())).await, PAIR.repeat(2));
        assert_eq!(traced(behind(without_slot(settle()).boxed())).await, PAIR.repeat(2));

        pool.pause();
        pool.try_submit(async {}).unwrap();
        pool.abort_all();
        assert!(
            traced(settle()).await.is_empty(),
            "a job that is cancelled in the queue has no slot"
        );
    });
}

#[test]
fn warnings_go_on_beside_a_runtime_that_is_no_longer_driven() {
    let (pool, parked) = (Pool::builder(2).warn_if_held(SECOND).build().unwrap(), paused_runtime());
    parked.block_on(pool.run(async {})).unwrap();
    paused(async {
        pool.run(sleep(2 * SECOND)).await.unwrap();
        assert_eq!(warnings().len(), 1);
    });
}

#[test]
fn a_holder_that_keeps_a_closed_pool_from_draining_is_warned_of() {
    paused(async {
        let pool = Pool::builder(1).warn_if_held(SECOND).build().unwrap();
        let _permit = pool.try_reserve().unwrap();
        pool.release();
        sleep(2 * SECOND).await;
        assert_eq!(warnings().len(), 1);
    });
}

#[test]
fn a_pool_warns_from_its_own_runtime_of_a_holder_on_one_without_timers() {
    guarded(|| {
        let home = paused_runtime();
        let pool = home.block_on(async { Pool::builder(1).warn_if_held(SECOND).build().unwrap() });
        let without_timers = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _permit = without_timers.block_on(pool.reserve()).unwrap();
        without_timers.block_on(tokio::task::yield_now());
        home.block_on(async { sleep(MINUTE).await });
        assert_eq!(warnings().len(), 1);
    });
}
