//! Criterion benchmarks of formic's main calls, for following one of them from commit to commit.

#[expect(dead_code, reason = "the comparison uses the rest")]
mod workloads;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use workloads::Role;

const WORKLOADS: &[&str] = &[
    "submit/ready/cap64/1task/multi",
    "submit/ready/cap64/100tasks/multi",
    "submit/yield/cap64/1task/multi",
    "invoke/ready/cap64/1task/multi",
    "spawn/ready/cap64/1task/multi",
    "group/ready/cap64/1task/multi",
    "map/ready/cap64/1task/multi",
    "run/ready/cap64/1task/multi",
    "reserve/ready/cap64/1task/multi",
    "refuse/cap64/1task/multi",
    "subpool/ready/cap64/1task/multi",
    "keyed/ready/1000keys/cap64/1task/multi",
    #[cfg(feature = "http")]
    "layer/http/cap64/1task/multi",
];

/// One iteration is one job.
fn calls(criterion: &mut Criterion) {
    let sections = workloads::sections();
    let mut group = criterion.benchmark_group("formic");
    group
        .throughput(Throughput::Elements(1))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(30)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    for &name in WORKLOADS {
        let mut workloads = sections.iter().flat_map(|section| &section.workloads);
        let workload = workloads.find(|one| one.name == name).expect(name);
        let mut contenders = workload.contenders.iter();
        let formic = contenders.find(|one| one.role == Role::Formic).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|jobs| {
                let sample = formic.measure(workload.shape.jobs(jobs as usize));
                Duration::from_nanos((sample.wall * jobs as f64) as u64)
            });
        });
    }
    group.finish();
}

criterion_group!(benches, calls);
criterion_main!(benches);
