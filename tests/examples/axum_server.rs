use std::io::Read;
use std::net::TcpStream;
use std::sync::LazyLock;

use rustix::process::Signal;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, HandshakeError, Message, WebSocket};

use crate::example::Example;
use crate::server::{Client, Server};

static AXUM_SERVER: LazyLock<Example> = LazyLock::new(|| Example::build("axum_server"));

fn request(server: &Server, path: &str) -> Client {
    let mut client = server.connect();
    client.send(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"));
    client
}

#[test]
fn serves_and_counts_a_request_and_stops_cleanly() {
    let mut server = Server::spawn(AXUM_SERVER.command().arg("--grace-ms=30000"));
    assert!(request(&server, "/work/0").rest().ends_with("worked for 0 ms\n"));
    assert!(
        request(&server, "/metrics").rest().contains("formic_accepted_total{pool=\"api\"} 1\n")
    );
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_full_server_refuses_work_answers_health_checks_and_is_cut_off_after_the_grace() {
    let mut server = Server::spawn(AXUM_SERVER.command().args(["--capacity=1", "--grace-ms=0"]));
    let slow = request(&server, "/work/60000");
    // Only the metrics tell when the slow request has its slot.
    let is_full =
        |_| request(&server, "/metrics").rest().contains("formic_running{pool=\"api\"} 1\n");
    assert!((0..10_000).any(is_full));

    assert_eq!(request(&server, "/health").line(), "HTTP/1.1 200 OK\r\n");
    assert_eq!(request(&server, "/work/0").line(), "HTTP/1.1 503 Service Unavailable\r\n");
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(1));
    assert_eq!(slow.rest(), "");
}

/// `None` if it is refused.
fn websocket(server: &Server, api_key: &str) -> Option<WebSocket<TcpStream>> {
    let mut request = "ws://localhost/echo".into_client_request().unwrap();
    request.headers_mut().insert("x-api-key", api_key.parse().unwrap());
    match tungstenite::client(request, server.connect().0.into_inner()) {
        Err(HandshakeError::Failure(tungstenite::Error::Http(no))) if no.status() == 503 => None,
        handshake => Some(handshake.unwrap().0),
    }
}

#[test]
fn websockets_count_against_the_plan_of_their_tenant_and_are_closed_at_shutdown() {
    let mut server = Server::spawn(AXUM_SERVER.command().arg("--grace-ms=30000"));
    let keys = ["made-up", "another", "hobby-key", "hobby-key"].into_iter().chain(["acme-key"; 8]);
    let mut sockets: Vec<_> = keys.map(|key| websocket(&server, key).unwrap()).collect();
    for key in ["a third", "hobby-key", "acme-key"] {
        assert!(websocket(&server, key).is_none(), "{key}");
    }
    sockets[0].send(Message::text("hello")).unwrap();
    assert_eq!(sockets[0].read().unwrap(), Message::text("hello"));

    server.signal(Signal::TERM);
    assert!(sockets.iter_mut().all(|socket| socket.read().unwrap().is_close()));
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn the_debug_page_of_a_full_server_shows_holders_and_tenants_as_plain_text() {
    let server = Server::spawn(AXUM_SERVER.command().arg("--capacity=2"));
    let _sockets = ["acme-key", "<script>"].map(|key| websocket(&server, key).unwrap());
    let page = request(&server, "/debug/pool").rest();
    assert!(page.contains("content-type: text/plain"), "{page}");
    assert_eq!(page.matches(" by examples/axum_server.rs:").count(), 2, "{page}");
    assert!(page.contains("tenant \"acme\": 1 of 8 running, 0 waiting\n"), "{page}");
    assert!(page.contains("tenant \"strangers\": 1 of 2 running, 0 waiting\n"), "{page}");
    assert!(!page.contains("<script>"), "{page}");
}

#[test]
fn the_http2_connection_window_has_room_for_every_stream() {
    const SETTINGS: u8 = 4;
    const WINDOW_UPDATE: u8 = 8;
    const MAX_CONCURRENT_STREAMS: u8 = 3;
    const INITIAL_WINDOW_SIZE: u8 = 4;
    let server = Server::spawn(&mut AXUM_SERVER.command());
    let mut client = server.connect();
    // The preface, and an empty SETTINGS frame.
    client.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    let mut next_frame_of = |kind| loop {
        let mut head = [0; 9];
        client.0.read_exact(&mut head).unwrap();
        let mut payload = vec![0; number(&head[..3])];
        client.0.read_exact(&mut payload).unwrap();
        if head[3] == kind {
            return payload;
        }
    };
    let settings = next_frame_of(SETTINGS);
    let setting = |id| number(&settings.chunks(6).find(|setting| setting[1] == id).unwrap()[2..]);
    let connection_window = 65_535 + number(&next_frame_of(WINDOW_UPDATE));
    assert!(connection_window >= setting(MAX_CONCURRENT_STREAMS) * setting(INITIAL_WINDOW_SIZE));
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
