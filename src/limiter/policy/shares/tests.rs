use super::*;

const WINDOW: Duration = Duration::from_secs(1);

#[test]
fn a_flow_is_within_its_share_up_to_an_equal_part_of_what_was_granted() {
    let (mut shares, now) = (Shares::default(), Instant::now());
    assert!(!shares.ask(1, 1, now, WINDOW));
    shares.grant(6);
    assert!(!shares.ask(1, 1, now, WINDOW), "a flow that is alone has no neighbour to suffer from");
    assert_eq!([(); 4].map(|()| shares.ask(2, 1, now, WINDOW)), [true, true, true, false]);
}

#[test]
fn a_flow_counts_for_the_window_in_which_it_asked_and_the_next() {
    let (mut shares, start) = (Shares::default(), Instant::now());
    shares.ask(1, 1, start, WINDOW);
    let has_neighbour = [1, 2].map(|windows| {
        shares.grant(100);
        shares.ask(2, 1, start + WINDOW * windows, WINDOW)
    });
    assert_eq!(has_neighbour, [true, false]);
}
