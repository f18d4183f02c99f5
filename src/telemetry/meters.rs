//! Records the reports of one pool, or one named subpool, in the series of its name.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::report::Report;
use super::series::{Name, Series, Values, address_of, lock};

pub(crate) struct Meters {
    name: Name,
    /// The recorder is called under this lock and that of the series, never under the pool's.
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    /// Of the newest report so far, which `values` came from.
    version: u64,
    values: Values,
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
            let Recorded { version, values, series } = &mut *recorded;
            let (is_newer, reported) = (report.version > *version, Values::of(&report.figures));
            // A report that arrives out of order adds only to the histograms.
            let (before, after) = (&*values, if is_newer { &reported } else { &*values });
            let mut has_current = false;
            for series in series.iter() {
                let current = (series.recorder_address() == address).then_some((recorder, now));
                has_current |= current.is_some();
                series.record(before, after, report, current);
            }
            if !has_current {
                let new = Series::get_or_create(address, &self.name);
                new.record(&Values::default(), after, report, Some((recorder, now)));
                series.push(new);
            }
            if is_newer {
                (*version, *values) = (report.version, reported);
            }
        });
    }
}

impl Drop for Meters {
    /// Takes this pool out of the gauges.
    fn drop(&mut self) {
        let recorded = lock(&self.recorded);
        for series in &recorded.series {
            series.record(&recorded.values, &Values::default(), &Report::default(), None);
        }
    }
}
