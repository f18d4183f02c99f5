//! Crawls a site that it serves itself on loopback, 32 fetches at once and 2 per host.
//!
//! ```text
//! cargo run --example crawler
//! ```

mod fetch;
mod site;

use std::collections::HashSet;

use formic::Pool;
use indicatif::ProgressBar;

use crate::fetch::Fetcher;
use crate::site::Site;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let site = Site::serve().await?;
    let fetcher = Fetcher::new();
    let bar = ProgressBar::new(0);

    // With a queue, a link to a busy host waits in the pool and doesn't hold up the loop.
    let pool = Pool::builder(32).queue(usize::MAX).build()?;
    let hosts = pool.keyed(2);
    let mut fetches = pool.group();

    let mut links = vec![site.home()];
    let mut seen = HashSet::new();
    let mut failures = Vec::new();
    loop {
        for url in links.drain(..) {
            if site.contains(&url) && seen.insert(url.clone()) {
                let host = hosts.get(url.authority().cloned());
                fetches.spawn_on(fetcher.links_on(url), &host).await?;
                bar.inc_length(1);
            }
        }
        let Some(fetched) = fetches.join_next().await else {
            break;
        };
        match fetched? {
            Ok(found) => links = found,
            Err(error) => failures.push(error),
        }
        bar.inc(1);
    }
    bar.finish_and_clear();

    println!("tried {} pages, of which {} failed:", seen.len(), failures.len());
    for failure in failures {
        println!("  {failure:#}");
    }
    println!("most requests at once: {}", site.peak());
    println!("most requests at once to one host: {}", site.peak_per_host());
    Ok(())
}
