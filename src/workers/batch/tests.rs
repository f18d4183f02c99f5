use super::*;

/// Ends a job. Returns whether the worker must yield, and whether the job is known to be quick.
fn end_job(batch: &mut Batch) -> (bool, Option<bool>) {
    let mut turn = Turn::default();
    batch.after_job(&mut turn);
    (turn.must_yield, turn.was_quick)
}

#[test]
fn only_the_first_job_may_go_untimed() {
    let mut batch = Batch::default();
    assert_eq!([(); 3].map(|()| batch.next_job_is_timed()), [false, true, true]);
    batch.before_job(false);
    assert_eq!([end_job(&mut batch), end_job(&mut batch)], [(false, None), (true, None)]);
}

#[test]
fn quick_jobs_go_on_up_to_the_most_that_a_batch_has() {
    let far_off = Stopwatch::now() + Duration::from_secs(3600);
    let mut batch = Batch { deadline: Some((far_off, 0)), ..Batch::default() };
    assert_eq!(end_job(&mut batch), (false, Some(true)));
    for ended in 2..=MAX_JOBS {
        batch.before_job(true);
        assert_eq!(end_job(&mut batch), (ended == MAX_JOBS, None));
    }
}

#[test]
fn a_slow_job_ends_the_batch() {
    let (mut batch, earliest) = (Batch::default(), Stopwatch::now() + MAX_TIME);
    batch.before_job(true);
    let (deadline, _) = batch.deadline.unwrap();
    assert!(deadline >= earliest);
    while Stopwatch::now() <= deadline {}
    assert_eq!(end_job(&mut batch), (true, Some(false)));
}
