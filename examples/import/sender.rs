//! Sends one line, within a rate limit, with a timeout for each attempt and retries.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use formic::{Pool, without_slot};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter();

#[derive(clap::Args)]
pub struct Limits {
    /// How many requests to start in a second, retries included
    #[arg(long, default_value = "1000")]
    rate: NonZeroU32,
    /// How long one attempt may take, in milliseconds
    #[arg(long, default_value = "500")]
    timeout_ms: NonZeroU64,
    /// How many times to try a line again
    #[arg(long, default_value_t = 8)]
    retries: usize,
}

pub struct Sender {
    client: Client<HttpConnector, String>,
    backend: SocketAddr,
    limits: Limits,
    /// governor wakes its waiters in no order. tokio's mutex makes them take turns.
    rate_limiter: Mutex<DefaultDirectRateLimiter>,
    pool: Pool,
}

impl Sender {
    /// It starts no request once `pool` is closed.
    pub fn new(backend: SocketAddr, limits: Limits, pool: Pool) -> Self {
        // 10 ms' worth makes up for late timers. The default is a whole second's.
        let burst = NonZeroU32::MIN.saturating_add(limits.rate.get() / 100);
        let quota = Quota::per_second(limits.rate).allow_burst(burst);
        let client = Client::builder(TokioExecutor::new()).build_http();
        Self { client, backend, limits, rate_limiter: Mutex::new(RateLimiter::direct(quota)), pool }
    }

    /// `text` is an error only if the file has changed since it was checked, or the disk fails.
    pub async fn send(&self, number: usize, text: Result<String>) -> Result<()> {
        let text = text.context("not sent")?;
        // A request that got no answer may have arrived all the same.
        let unanswered = AtomicBool::new(false);
        let attempt = || async {
            self.wait_for_turn().await?;
            let answer = self.put(number, &text).await;
            let status = answer.inspect_err(|_| unanswered.store(true, Relaxed))?;
            ensure!(status.is_success(), status);
            Ok(())
        };
        let outcome = attempt
            .retry(BACKOFF.with_max_times(self.limits.retries))
            .sleep(|delay| without_slot(sleep(delay)))
            .when(|_| !self.pool.is_closed())
            .await;
        outcome.context(if unanswered.into_inner() { "not confirmed" } else { "not sent" })
    }

    async fn wait_for_turn(&self) -> Result<()> {
        tokio::select! {
            biased;
            () = self.pool.closed() => bail!("interrupted"),
            () = async { self.rate_limiter.lock().await.until_ready().await } => Ok(()),
        }
    }

    /// The line's number names the record, so it does no harm if a retry stores it again.
    async fn put(&self, number: usize, text: &str) -> Result<StatusCode> {
        let url = format!("http://{}/lines/{number}", self.backend);
        let response = self.client.request(Request::put(url).body(text.to_owned())?);
        let limit = Duration::from_millis(self.limits.timeout_ms.get());
        Ok(timeout(limit, response).await.context("timed out")??.status())
    }
}
