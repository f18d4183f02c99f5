//! The service that a limit protects. It counts the calls that it is really serving at once.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use formic::Pool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::relay::Listener;

const MOST_PROCESSES: usize = 8;

/// What a partner has seen.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub peak: usize,
    /// The calls under way, by process.
    pub serving: [usize; MOST_PROCESSES],
    /// The calls that have ended, by process.
    pub served: [usize; MOST_PROCESSES],
    /// The time that those took.
    pub busy: [Duration; MOST_PROCESSES],
}

pub struct Partner {
    listener: Listener,
    seen: Arc<Mutex<Seen>>,
}

impl Partner {
    pub fn start() -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let shared = seen.clone();
        let listener = Listener::start(move |mut socket| {
            let mut request = [0; 2];
            while socket.read_exact(&mut request).is_ok() {
                serve(&shared, request[0].into(), Duration::from_millis(request[1].into()));
                _ = socket.write_all(&[0]);
            }
        });
        Self { listener, seen }
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    pub fn seen(&self) -> Seen {
        *self.seen.lock().unwrap()
    }
}

fn serve(seen: &Mutex<Seen>, process: usize, time: Duration) {
    let began = {
        let mut seen = seen.lock().unwrap();
        seen.serving[process] += 1;
        seen.peak = seen.peak.max(seen.serving.iter().sum());
        Instant::now()
    };
    thread::sleep(time);
    let mut seen = seen.lock().unwrap();
    seen.serving[process] -= 1;
    seen.served[process] += 1;
    seen.busy[process] += began.elapsed();
}

/// A connection to a partner.
pub struct Caller(TcpStream);

impl Caller {
    pub async fn connect(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    pub async fn call(&mut self, process: u8, millis: u8) {
        self.0.write_all(&[process, millis]).await.unwrap();
        self.0.read_u8().await.unwrap();
    }
}

/// Has `callers` call the partner at `port` through `pool`, 20 ms at a time, until the pool refuses
/// them or the set is dropped.
pub fn load(pool: &Pool, port: u16, process: u8, callers: usize) -> JoinSet<()> {
    let caller = |pool: Pool| async move {
        let mut caller = Caller::connect(port).await;
        while pool.run(caller.call(process, 20)).await.is_ok() {}
    };
    (0..callers).map(|_| caller(pool.clone())).collect()
}
