use super::*;

#[test]
fn it_gives_out_what_it_was_lent_and_then_refuses() {
    let path = FastPath::default();
    let loan = path.open(2);
    assert!(!path.refuse_if_full());
    assert_eq!([(); 3].map(|()| path.acquire().is_some()), [true, true, false]);
    assert!(path.refuse_if_full());
    assert!(path.release(Ticket(None)));
    assert_eq!((path.close(loan), path.refused()), ((2, 1), 1));
    assert!(path.acquire().is_none() && !path.release(Ticket(None)) && !path.refuse_if_full());
}

#[test]
fn it_refuses_nobody_while_the_limiter_has_more_to_lend() {
    let path = FastPath::default();
    path.open(usize::MAX);
    path.word.fetch_sub(MAX_LENT, Relaxed);
    assert!(path.acquire().is_none() && !path.refuse_if_full());
}

#[test]
fn free_slots_never_overflow_into_the_flags() {
    let path = FastPath::default();
    path.open(0);
    path.word.fetch_add(FREE - 1, Relaxed);
    assert_eq!([(); 2].map(|()| path.release(Ticket(None))), [true, false]);
}
