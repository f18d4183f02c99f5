use crate::example::{Example, stdout_of};

#[test]
fn fetches_each_page_of_its_own_site_once_within_both_limits() {
    let stdout = String::from_utf8(stdout_of(&mut Example::build("crawler").command())).unwrap();
    let lines: Vec<_> = stdout.lines().collect();
    let [summary, failures @ .., peak, peak_per_host] = &lines[..] else {
        panic!("{stdout}");
    };

    // The home page, its two bad links, and an index with ten articles on each of 24 hosts.
    // Following the link out of the site would add eleven more.
    let pages = 1 + 2 + 24 * 11;
    assert_eq!(*summary, format!("tried {pages} pages, of which 2 failed:"));
    for failure in ["/missing: 404 Not Found", "/broken: 500 Internal Server Error"] {
        assert!(failures.iter().any(|line| line.ends_with(failure)), "{stdout}");
    }

    // The site counts these itself, so they don't rest on the pool's own figures.
    assert!((3..=32).contains(&figure(peak)), "{stdout}");
    assert!((1..=2).contains(&figure(peak_per_host)), "{stdout}");
}

fn figure(line: &str) -> usize {
    line.split_once(": ").unwrap().1.parse().unwrap()
}
