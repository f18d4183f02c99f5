//! What jobs talk to. A backend runs on the same runtime as the jobs, and is started untimed.

use std::sync::{LazyLock, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    None,
    /// One task that answers each request on a channel.
    Replier,
    /// An echo server on loopback, with a connection for each slot.
    Echo,
}

type Request = oneshot::Sender<()>;
type Requests =
    (mpsc::UnboundedSender<Request>, tokio::sync::Mutex<mpsc::UnboundedReceiver<Request>>);

static REQUESTS: LazyLock<Requests> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, receiver.into())
});
static CONNECTIONS: Mutex<Vec<TcpStream>> = Mutex::new(Vec::new());

impl Backend {
    pub async fn start(self, capacity: usize) {
        CONNECTIONS.lock().unwrap().clear();
        match self {
            Self::None => {}
            Self::Replier => drop(tokio::spawn(reply_to_all())),
            Self::Echo => connect(capacity).await,
        }
    }
}

async fn reply_to_all() {
    let mut requests = REQUESTS.1.lock().await;
    while let Some(request) = requests.recv().await {
        request.send(()).unwrap();
    }
}

pub async fn ask_replier() {
    let (request, reply) = oneshot::channel();
    REQUESTS.0.send(request).unwrap();
    reply.await.unwrap();
}

async fn connect(connections: usize) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for _ in 0..connections {
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        CONNECTIONS.lock().unwrap().push(client);
        tokio::spawn(async move {
            let mut buffer = [0; 64];
            while let Ok(length @ 1..) = server.read(&mut buffer).await {
                server.write_all(&buffer[..length]).await.unwrap();
            }
        });
    }
}

pub async fn ask_echo() {
    let mut connection = CONNECTIONS.lock().unwrap().pop().expect("the limit holds");
    connection.write_all(b"ping").await.unwrap();
    assert_eq!(connection.read(&mut [0; 16]).await.unwrap(), 4);
    CONNECTIONS.lock().unwrap().push(connection);
}
