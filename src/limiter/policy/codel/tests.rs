//! The end of an overload, to the millisecond.

use super::*;

#[test]
fn waiters_that_outlast_an_overload_get_a_whole_interval_to_clear() {
    let start = Instant::now();
    let at = |millis| start + Duration::from_millis(millis);
    let mut codel = Codel::new(Duration::from_millis(5), Duration::from_millis(100));
    codel.waiter_joined(start);
    let overloaded = [99, 100, 199, 200, 299, 300].map(|now| codel.is_overloaded(at(now)));
    assert_eq!(overloaded, [false, true, true, false, false, true]);
}
