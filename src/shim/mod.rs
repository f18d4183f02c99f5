//! The one door to locks, atomics, clocks and the scheduler, so that a model checker can stand in.

#[cfg(all(test, formic_loom))]
mod model;
#[cfg(not(all(test, formic_loom)))]
mod real;

#[cfg(all(test, formic_loom))]
pub(crate) use self::model::*;
#[cfg(not(all(test, formic_loom)))]
pub(crate) use self::real::*;
