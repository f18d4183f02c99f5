//! An open-loop client: it sends on a schedule, however the server is doing.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use http::Uri;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep_until, timeout_at};

/// A client that has waited this long closes its connection.
pub const PATIENCE: Duration = Duration::from_millis(250);
const BURST_PERIOD: Duration = Duration::from_millis(500);
/// Requests that are due this early are sent, but not counted.
const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Poisson arrivals, the same for every server.
    Steady { per_second: u32 },
    /// `size` requests at one instant, every [`BURST_PERIOD`].
    Bursts { size: usize },
}

impl Traffic {
    /// When each request is due, without end.
    fn schedule(self) -> Box<dyn Iterator<Item = Duration> + Send> {
        match self {
            Self::Steady { per_second } => {
                let mut rng = StdRng::seed_from_u64(per_second.into());
                let mut gap = move || -(1.0 - rng.random::<f64>()).ln() / f64::from(per_second);
                let next = move |due: &Duration| Some(*due + Duration::from_secs_f64(gap()));
                Box::new(iter::successors(Some(Duration::ZERO), next))
            }
            Self::Bursts { size } => {
                Box::new((0..).flat_map(move |burst| iter::repeat_n(burst * BURST_PERIOD, size)))
            }
        }
    }
}

/// The rates are in requests a second.
pub struct Measurement {
    pub offered: f64,
    /// Requests that got a 200 before their client gave up.
    pub goodput: f64,
    /// Of those, if there were any.
    pub p99: Option<Duration>,
}

pub async fn offer(traffic: Traffic, server: SocketAddr) -> anyhow::Result<Measurement> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let uri: Uri = format!("http://{server}/").parse()?;
    let start = Instant::now();
    let mut counted = Vec::new();
    for due in traffic.schedule().take_while(|&due| due < WARM_UP + MEASURED) {
        sleep_until(start + due).await;
        let request = tokio::spawn(latency(client.clone(), uri.clone(), start + due));
        counted.extend((due >= WARM_UP).then_some(request));
    }

    let per_second = |count: usize| count as f64 / MEASURED.as_secs_f64();
    let offered = per_second(counted.len());
    let mut served = Vec::new();
    for request in counted {
        served.extend(request.await??);
    }
    served.sort();
    let p99 = served.get(served.len() * 99 / 100).copied();
    Ok(Measurement { offered, goodput: per_second(served.len()), p99 })
}

/// `None` if the request is refused or takes too long. The time runs from when it was `due`, so a
/// client that falls behind hides no delay.
async fn latency(
    client: Client<HttpConnector, Body>,
    uri: Uri,
    due: Instant,
) -> anyhow::Result<Option<Duration>> {
    let exchange = async {
        let (head, body) = client.get(uri).await?.into_parts();
        // Only a connection whose response has been read is used again.
        body.collect().await?;
        Ok(head.status.is_success().then(|| due.elapsed()))
    };
    timeout_at(due + PATIENCE, exchange).await.unwrap_or(Ok(None))
}
