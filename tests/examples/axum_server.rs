use std::io::Read;
use std::sync::LazyLock;

use rustix::process::Signal;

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
