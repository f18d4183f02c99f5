//! Runs ten jobs, three at a time.
//!
//! ```text
//! cargo run --example quickstart
//! ```

use std::time::Duration;

use formic::{Pool, SubmitError};

#[tokio::main]
async fn main() -> Result<(), SubmitError> {
    let pool = Pool::new(3);

    for n in 0..10 {
        // Waits here while all three slots are in use.
        pool.submit(async move {
            tokio::time::sleep(Duration::from_millis(100)).await;
            println!("job {n} is done");
        })
        .await?;
    }

    pool.wait_idle().await;
    println!("{} jobs completed", pool.stats().completed);
    Ok(())
}
