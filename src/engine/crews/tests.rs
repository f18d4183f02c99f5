//! Which crews a pool remembers.

use super::*;

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

fn crew_on(runtime: &tokio::runtime::Runtime, crews: &Crews) -> CrewRef {
    runtime.block_on(async { crews.for_caller().unwrap() })
}

#[test]
fn the_first_crew_is_found_without_the_lock() {
    let (crews, runtime) = (Crews::new(None, None), runtime());
    crew_on(&runtime, &crews);
    let _locked = crews.others.lock();
    assert!(crew_on(&runtime, &crews).0.is_none());
    assert!(!crews.are_many());
}

#[test]
fn later_crews_are_remembered_for_as_long_as_they_are_in_use() {
    let crews = Crews::new(None, None);
    let [_first, _in_use, unused] = [(); 3].map(|()| crew_on(&runtime(), &crews));
    drop(unused);
    let _newest = crew_on(&runtime(), &crews);
    assert!(crews.are_many());
    assert_eq!((crews.all().len(), crews.others.lock().by_runtime.len()), (3, 2));
}
