//! How often the search succeeds on backends and loads that are drawn at random.
//!
//! A rule belongs in the search only if taking it out lowers these pass rates. To judge one, run
//! `cargo test --release --lib pass_rates -- --ignored --nocapture` with and without it. `FIRST_SEED`
//! in the environment picks other shapes.

mod pool;
mod shapes;

use std::ops::Range;

use self::shapes::Family;

/// In percent.
fn pass_rate(family: Family, seeds: Range<u64>) -> f64 {
    let passes = |&seed: &u64| {
        let shape = family.draw(seed);
        shape.is_passed_by(&pool::simulate(&shape, seed))
    };
    100.0 * seeds.clone().filter(passes).count() as f64 / seeds.count() as f64
}

#[test]
fn most_shapes_of_every_family_pass() {
    for family in Family::ALL {
        let rate = pass_rate(family, 0..5);
        assert!(rate >= 60.0, "{family:?}: {rate}%");
    }
}

#[test]
#[ignore = "slow in a debug build"]
fn pass_rates() {
    let first = std::env::var("FIRST_SEED").map_or(1_000_000, |seed| seed.parse().unwrap());
    for family in Family::ALL {
        let rate = pass_rate(family, first..first + 300);
        println!("| {family:?} | {rate:.1}% |");
        assert!(rate >= 70.0);
    }
}
