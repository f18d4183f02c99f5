//! A backend that takes `PUT /lines/{number}`, refuses some requests and never answers others.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::put;
use http::StatusCode;
use tokio::net::TcpListener;

const LATENCY: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Backend {
    /// Refuse every Nth request; 0 for none
    #[arg(long, value_name = "N", default_value_t = 20)]
    refuse_every: u64,
    /// Never answer every Nth request; 0 for none
    #[arg(long, value_name = "N", default_value_t = 499)]
    stall_every: u64,
    /// Log each line that is received on stderr
    #[arg(long)]
    log: bool,
    #[arg(skip)]
    requests: AtomicU64,
}

impl Backend {
    /// Serves until the runtime shuts down.
    pub async fn serve(self) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let routes = Router::new().route("/lines/{number}", put(receive));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::new(self))).into_future());
        Ok(address)
    }
}

async fn receive(
    State(backend): State<Arc<Backend>>,
    Path(number): Path<usize>,
    text: String,
) -> StatusCode {
    let request = backend.requests.fetch_add(1, Relaxed) + 1;
    let is_every = |n| request.checked_rem(n) == Some(0);
    if is_every(backend.stall_every) {
        return pending().await;
    }
    if is_every(backend.refuse_every) {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    if backend.log {
        // Quoted and escaped, so that the text can't forge an entry or drive the terminal.
        eprintln!("received {number} {text:?}");
    }
    tokio::time::sleep(LATENCY).await;
    StatusCode::NO_CONTENT
}
