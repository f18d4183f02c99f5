//! Telling an adaptive pool what the backend said.

use crate::limiter::Feedback;
use crate::scheduler::{Scheduler, holder};

/// Tells the pool of the innermost job, [`run`](crate::Pool::run) or request that the backend has
/// pushed back, as with a 429.
///
/// An [`adaptive`](crate::Builder::adaptive) pool shrinks at once, by the weight of the caller and by
/// half of its idle slots. It then probes upward only gently, by one job for every 30 that are served.
/// On any other pool, and outside one, this does nothing.
///
/// ```
/// # async fn call_partner() -> u16 { 429 }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = formic::Pool::builder(8).adaptive(1..=100).build()?;
/// let call = pool.run(async {
///     if call_partner().await == 429 {
///         formic::report_overload();
///     }
/// });
/// call.await?;
/// # Ok(()) }
/// ```
pub fn report_overload() {
    if let Some((scheduler, ticket)) = holder::innermost::<Scheduler>() {
        scheduler.report(ticket, Feedback::Overloaded);
    }
}
