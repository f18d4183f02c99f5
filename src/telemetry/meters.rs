//! The part that one pool, or one named subpool, has in its series.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::report::{Figures, Report};
use super::series::{Name, Series, address_of, lock};

pub(crate) struct Meters {
    name: Name,
    /// The recorder is called under this lock and that of the series, never under the pool's.
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    version: u64,
    figures: Figures,
    /// One for each recorder that has been current when the pool was used.
    series: Vec<Arc<Series>>,
}

impl Meters {
    pub(crate) fn new(pool: Option<&str>, subpool: Option<&str>) -> Self {
        let name = Name { pool: pool.unwrap_or_default().into(), subpool: subpool.map(Into::into) };
        Self { name, recorded: Mutex::default() }
    }

    pub(crate) fn record(&self, report: &Report, now: Instant) {
        metrics::with_recorder(|recorder| {
            let (address, mut recorded) = (address_of(recorder), lock(&self.recorded));
            let Recorded { version, figures: before, series } = &mut *recorded;
            let after = if report.version > *version { report.figures } else { *before };
            let mut is_known = false;
            for series in series.iter() {
                let current = (series.recorder() == address).then_some((recorder, now));
                is_known |= current.is_some();
                series.record([before, &after], report, current);
            }
            if !is_known {
                let new = Series::of(address, &self.name);
                new.record([&Figures::default(), &after], report, Some((recorder, now)));
                series.push(new);
            }
            (*version, *before) = (report.version.max(*version), after);
        });
    }
}

impl Drop for Meters {
    /// Takes this pool out of the gauges.
    fn drop(&mut self) {
        let (recorded, nothing) = (lock(&self.recorded), Report::default());
        for series in &recorded.series {
            series.record([&recorded.figures, &nothing.figures], &nothing, None);
        }
    }
}
