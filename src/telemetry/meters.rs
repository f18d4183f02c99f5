//! Records the reports of one pool, named subpool or lease in the series of its name.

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
        let (pool, subpool) = (pool.unwrap_or_default().into(), subpool.map(Into::into));
        Self { name: Name { pool, subpool, is_lease: false }, recorded: Mutex::default() }
    }

    pub(crate) fn record(&self, report: &Report, now: Instant) {
        self.record_values(Values::of(&report.figures), report, now);
    }

    #[inline]
    fn record_values(&self, reported: Values, report: &Report, now: Instant) {
        metrics::with_recorder(|recorder| {
            let (address, mut recorded) = (address_of(recorder), lock(&self.recorded));
            let Recorded { version, values, series } = &mut *recorded;
            // They are stored first, in case the recorder panics. A report that arrives out of order
            // adds only to the histograms.
            let before = *values;
            if report.version > *version {
                (*version, *values) = (report.version, reported);
            }
            let mut has_current = false;
            for series in series.iter() {
                let current = (series.recorder_address() == address).then_some((recorder, now));
                has_current |= current.is_some();
                series.record(&before, values, report, current);
            }
            if !has_current {
                let new = Series::get_or_create(address, &self.name);
                series.push(new.clone());
                new.record(&Values::default(), values, report, Some((recorder, now)));
            }
        });
    }
}

#[cfg(feature = "redis")]
impl Meters {
    pub(crate) fn for_lease(pool: Option<&str>, subpool: &str) -> Self {
        let mut meters = Self::new(pool, Some(subpool));
        meters.name.is_lease = true;
        meters
    }

    /// `slots` is `None` without a lease.
    pub(crate) fn record_lease(&mut self, slots: Option<usize>) {
        let report = Report { version: lock(&self.recorded).version + 1, ..Report::default() };
        self.record_values(Values::of_lease(slots), &report, Instant::now());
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
