//! An axum server with a limited route, a health check, Prometheus metrics and graceful shutdown.
//!
//! ```text
//! cargo run --example axum_server --features http,metrics -- --capacity 2
//! curl --parallel --parallel-immediate 'http://127.0.0.1:3000/work/[500-509]'
//! curl http://127.0.0.1:3000/metrics
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use axum::serve::Listener;
use clap::Parser;
use formic::Pool;
use formic::middleware::HttpLimitLayer;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tower::Layer;

const UPKEEP_PERIOD: Duration = Duration::from_secs(5);
const HTTP2_STREAMS: u32 = 100;
const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;

/// Serves /work/MILLIS, which is limited, and /health and /metrics, which are not.
///
/// On Ctrl-C or SIGTERM, waiting requests get a 503 and running ones may finish.
/// The exit status is 1 if any connection had to be cut off.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// How many requests to work on at once
    #[arg(long, default_value_t = 16)]
    capacity: usize,
    /// How long a shutdown waits for requests, in milliseconds
    #[arg(long, default_value_t = 5000)]
    grace_ms: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    // A pool reports to the recorder that is installed when it is built.
    let metrics = install_recorder()?;
    let pool = Pool::builder(args.capacity).name("api").build()?;

    let limit = HttpLimitLayer::new(pool.clone())
        .bypass(|parts| matches!(parts.uri.path(), "/health" | "/metrics"));
    let app = Router::new()
        .route("/work/{millis}", get(work))
        .route("/health", get(async || "ok\n"))
        .route("/metrics", get(async move || metrics.render()));
    let service = TowerToHyperService::new(limit.layer(app));

    let stopping = pool.clone();
    ctrlc::set_handler(move || stopping.release())?;
    let mut listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);

    let (server, connections) = (http_server(), GracefulShutdown::new());
    loop {
        // Unlike tokio's own `accept`, axum's waits out errors such as too many open files.
        let (socket, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = pool.closed() => break,
        };
        let connection =
            server.serve_connection_with_upgrades(TokioIo::new(socket), service.clone());
        tokio::spawn(connections.watch(connection.into_owned()));
    }
    drop(listener);

    // The server, unlike the pool, also waits until the last responses have been written.
    let grace = Duration::from_millis(args.grace_ms);
    timeout(grace, connections.shutdown()).await.context("connections were cut off")
}

/// Nobody reads the uploads of waiting requests. Each stream gets its own share of the connection's
/// window, so that they can't starve the running ones. `axum::serve` has no such settings.
fn http_server() -> auto::Builder<TokioExecutor> {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http2()
        .max_concurrent_streams(HTTP2_STREAMS)
        .initial_stream_window_size(HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(HTTP2_STREAMS * HTTP2_STREAM_WINDOW)
        .enable_connect_protocol();
    server
}

/// Stands for a call to a slow backend.
async fn work(Path(millis): Path<u16>) -> String {
    sleep(Duration::from_millis(millis.into())).await;
    format!("worked for {millis} ms\n")
}

fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    // Otherwise histogram samples pile up for as long as nobody scrapes them.
    tokio::spawn(async move {
        loop {
            sleep(UPKEEP_PERIOD).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}
