//! Stands between a client and a loopback server, and delays or breaks their traffic.
//!
//! It uses threads, because tokio's timers are too coarse for a delay of a millisecond.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// A listener on a loopback port that serves each connection on a thread, until it is dropped.
pub struct Listener {
    pub port: u16,
    alive: Option<Arc<()>>,
}

impl Listener {
    pub fn start(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> Self {
        let (listener, alive) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(()));
        let (port, owner) = (listener.local_addr().unwrap().port(), Arc::downgrade(&alive));
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| owner.strong_count() > 0) {
                let serve = serve.clone();
                _ = socket.set_nodelay(true);
                thread::spawn(move || serve(socket));
            }
        });
        Self { port, alive: Some(alive) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.alive = None;
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

pub struct Relay {
    listener: Listener,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    messages: usize,
    /// The messages in place of which the connection is closed.
    fatal: Vec<usize>,
}

impl Relay {
    /// `delay` is added in each direction.
    pub fn start(server_port: u16, delay: Duration) -> Self {
        let shared = Arc::<(Mutex<State>, Condvar)>::default();
        let state = shared.clone();
        let listener = Listener::start(move |client| {
            let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { return };
            _ = server.set_nodelay(true);
            thread::scope(|scope| {
                scope.spawn(|| forward(&server, &client, delay, &state));
                forward(&client, &server, delay, &state);
            });
        });
        Self { listener, shared }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.listener.port)
    }

    /// While it is cut, as in a partition, connections stay open and their traffic is held back.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.0.lock().unwrap().is_cut = is_cut;
        self.shared.1.notify_all();
    }

    /// Closes the connection in place of passing on each of these messages, counted from now.
    pub fn close_at(&self, messages: &[usize]) {
        let mut state = self.shared.0.lock().unwrap();
        (state.messages, state.fatal) = (0, messages.to_vec());
    }

    /// How many have come since `close_at`.
    pub fn messages(&self) -> usize {
        self.shared.0.lock().unwrap().messages
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set_cut(false);
    }
}

fn forward(
    mut from: &TcpStream,
    mut to: &TcpStream,
    delay: Duration,
    (state, changed): &(Mutex<State>, Condvar),
) {
    let (sender, in_transit) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        });
        for (due, message) in in_transit {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let mut state = changed.wait_while(state.lock().unwrap(), |it| it.is_cut).unwrap();
            let is_fatal = state.fatal.contains(&state.messages);
            state.messages += 1;
            drop(state);
            if is_fatal || to.write_all(&message).is_err() {
                break;
            }
        }
        for socket in [from, to] {
            _ = socket.shutdown(Shutdown::Both);
        }
    });
}
