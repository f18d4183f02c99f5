use crate::example::{Example, stdout_of};

#[test]
fn finishes_every_job_before_it_exits() {
    let stdout = String::from_utf8(stdout_of(&mut Example::build("quickstart").command())).unwrap();

    let mut lines: Vec<_> = stdout.lines().collect();
    assert_eq!(lines.pop(), Some("10 jobs completed"));
    lines.sort_unstable();
    let jobs: Vec<_> = (0..10).map(|n| format!("job {n} is done")).collect();
    assert_eq!(lines, jobs);
}
