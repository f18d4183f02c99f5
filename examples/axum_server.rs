//! An axum service with limits for each tenant, WebSockets that count against them, a health check,
//! Prometheus metrics, a page of who holds the slots, and graceful shutdown.
//!
//! ```text
//! cargo run --example axum_server --features http,metrics
//! curl --parallel --parallel-immediate 'http://127.0.0.1:3000/work/[500-509]'
//! curl --parallel --parallel-immediate -H 'x-api-key: acme-key' 'http://127.0.0.1:3000/work/[500-509]'
//! curl http://127.0.0.1:3000/metrics http://127.0.0.1:3000/debug/pool
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::extract::ws::Message;
use axum::extract::{Path, State, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{any, get};
use axum::serve::Listener;
use axum::{Extension, Router};
use clap::Parser;
use formic::middleware::{HttpLimitLayer, Slot};
use formic::{Keyed, Pool};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tower::Layer;

const UPKEEP_PERIOD: Duration = Duration::from_secs(5);
const HELD_TOO_LONG: Duration = Duration::from_secs(600);
const HTTP2_STREAMS: u32 = 100;
const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;

/// Serves /work/MILLIS and the WebSocket /echo, which are limited, and /health, /metrics and
/// /debug/pool, which are not. Keep the last two from the public.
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tenant {
    name: &'static str,
    plan: Plan,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Plan {
    Free,
    Paid,
}

impl Tenant {
    /// Stands for your authentication. Strangers share one tenant, so a made-up key gains nothing.
    fn of(request: &Parts) -> Self {
        match request.headers.get("x-api-key").map(|key| key.as_bytes()) {
            Some(b"acme-key") => Self { name: "acme", plan: Plan::Paid },
            Some(b"hobby-key") => Self { name: "hobby", plan: Plan::Free },
            _ => Self { name: "strangers", plan: Plan::Free },
        }
    }

    /// How many requests and WebSockets it may have at once.
    fn limit(&self) -> usize {
        match self.plan {
            Plan::Free => 2,
            Plan::Paid => 8,
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let metrics = install_recorder()?;
    let pool = Pool::builder(args.capacity).name("api").warn_if_held(HELD_TOO_LONG).build()?;

    let tenants = pool.keyed_with(Tenant::limit);
    let debug_state = (pool.clone(), tenants.clone());
    let limit = HttpLimitLayer::new(pool.clone())
        .select(move |parts| Some(tenants.get(Tenant::of(parts))))
        .expose_slot()
        .bypass(|parts| matches!(parts.uri.path(), "/health" | "/metrics" | "/debug/pool"));
    let app = Router::new()
        .route("/work/{millis}", get(work))
        .route("/echo", any(echo).with_state(pool.clone()))
        .route("/debug/pool", get(debug).with_state(debug_state))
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

    // Only the server knows of responses that are being written, and only the pool of WebSockets.
    let drained = async { tokio::join!(connections.shutdown(), pool.wait_idle()) };
    let grace = Duration::from_millis(args.grace_ms);
    timeout(grace, drained).await.context("connections were cut off")?;
    Ok(())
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

async fn echo(
    State(pool): State<Pool>,
    Extension(slot): Extension<Slot>,
    upgrade: WebSocketUpgrade,
) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        loop {
            let received = tokio::select! {
                received = socket.recv() => received,
                () = pool.closed() => break,
            };
            let Some(Ok(message)) = received else { break };
            if matches!(message, Message::Text(_)) && socket.send(message).await.is_err() {
                break;
            }
        }
        _ = socket.send(Message::Close(None)).await;
        // The request ended with the upgrade. Until here, this kept the tenant's slot.
        drop(slot);
    })
}

async fn debug(State((pool, tenants)): State<(Pool, Keyed<Tenant>)>) -> String {
    let mut page = format!("{pool:?}\n");
    for holder in pool.holders().unwrap_or_default() {
        page += &format!("{holder}\n");
    }
    for tenant in tenants.keys() {
        // `{:?}` escapes the name, so that one chosen by a user can't pass for a line of its own.
        let (name, key) = (tenant.name, tenants.get(tenant));
        let (running, limit, waiting) = (key.running(), key.capacity(), key.waiting());
        page += &format!("tenant {name:?}: {running} of {limit} running, {waiting} waiting\n");
    }
    page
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
