//! An echo server that bounds its connections and shuts down gracefully.
//!
//! ```text
//! cargo run --example tcp_server -- --max-connections 2
//! nc 127.0.0.1 7878
//! ```

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use formic::Pool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Says "ready" and echoes what it is sent, or says "busy" and hangs up.
///
/// On Ctrl-C or SIGTERM each client may finish its line, and is then told "bye".
/// The exit status is 1 if any had to be cut off.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7878")]
    listen: SocketAddr,
    /// How many clients to serve at once
    #[arg(long, default_value = "100")]
    max_connections: NonZeroUsize,
    /// How long a shutdown waits for clients, in milliseconds
    #[arg(long, default_value_t = 5000)]
    grace_ms: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let pool = Pool::new(args.max_connections.get());
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    ctrlc::set_handler(move || signalled.cancel())?;
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    println!("listening on {}", listener.local_addr()?);

    // The signal drops the accept loop, and the listener with it.
    tokio::select! {
        result = accept_clients(listener, &pool) => result?,
        () = stop.cancelled() => {}
    }

    pool.shutdown(Duration::from_millis(args.grace_ms)).await.context("clients were cut off")
}

async fn accept_clients(listener: TcpListener, pool: &Pool) -> anyhow::Result<()> {
    loop {
        let (mut socket, peer) = match listener.accept().await {
            Ok(client) => client,
            Err(error) => {
                // Running out of descriptors passes, but retrying at once would spin.
                eprintln!("cannot accept: {error}");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };

        // A refused `try_submit` would drop the socket along with the job.
        let Ok(permit) = pool.try_reserve() else {
            // A new socket has room for this, and a client that has left needs no answer.
            let _ = socket.write_all(b"busy\n").await;
            continue;
        };

        let pool = pool.clone();
        permit.submit(async move {
            if let Err(error) = echo(socket, &pool).await {
                eprintln!("{peer}: {error}");
            }
        })?;
    }
}

/// Echoes until the client leaves, or the pool is closed and no line is under way.
async fn echo(mut socket: TcpStream, pool: &Pool) -> io::Result<()> {
    socket.write_all(b"ready\n").await?;
    let mut buffer = vec![0; 4096];
    let mut between_lines = true;
    loop {
        let received = tokio::select! {
            biased;
            () = pool.closed(), if between_lines => return socket.write_all(b"bye\n").await,
            length = socket.read(&mut buffer) => &buffer[..length?],
        };
        if received.is_empty() {
            return Ok(());
        }
        socket.write_all(received).await?;
        between_lines = received.ends_with(b"\n");
    }
}
