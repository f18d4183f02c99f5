use std::io::Read;
use std::sync::LazyLock;

use rustix::process::Signal;

use crate::example::{Example, stderr};
use crate::server::{Client, Server, next_line};

static TCP_SERVER: LazyLock<Example> = LazyLock::new(|| Example::build("tcp_server"));

impl Server {
    fn start(options: &[&str]) -> Self {
        Self::spawn(TCP_SERVER.command().args(options))
    }

    #[track_caller]
    fn admit(&self) -> Client {
        let mut client = self.connect();
        assert_eq!(client.line(), "ready\n");
        client
    }
}

impl Client {
    #[track_caller]
    fn assert_echoes(&mut self, text: &str) {
        self.send(text);
        let mut echo = vec![0; text.len()];
        self.0.read_exact(&mut echo).unwrap();
        assert_eq!(echo, text.as_bytes());
    }
}

#[test]
fn says_busy_while_full_and_admits_again_when_a_client_leaves() {
    let server = Server::start(&["--max-connections=2"]);
    let (mut stays, leaves) = (server.admit(), server.admit());

    assert_eq!(server.connect().rest(), "busy\n");
    let mut speaks_first = server.connect();
    speaks_first.send("hello\n");
    assert_eq!(speaks_first.line(), "busy\n");
    stays.assert_echoes("still here\n");

    drop(leaves);
    // Nothing tells a client when the server has noticed, so it tries until it is let in.
    let mut attempts = std::iter::repeat_with(|| server.connect().line()).take(10_000);
    assert_eq!(attempts.find(|line| line != "busy\n").unwrap(), "ready\n");
}

#[test]
fn either_signal_lets_a_client_finish_its_line() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Server::start(&["--grace-ms=30000"]);
        let (idle, mut typing) = (server.admit(), server.admit());
        typing.assert_echoes("half a ");

        server.signal(signal);

        assert_eq!(idle.rest(), "bye\n");
        typing.send("line\n");
        assert_eq!(typing.rest(), "line\nbye\n");
        assert_eq!(server.exit_code(), Some(0));
    }
}

#[test]
fn cuts_off_a_client_that_outstays_the_deadline() {
    let mut server = Server::start(&["--grace-ms=20"]);
    let mut stalled = server.admit();
    stalled.assert_echoes("half a ");

    server.signal(Signal::TERM);

    assert_eq!(stalled.rest(), "");
    assert_eq!(server.exit_code(), Some(1));
    assert!(next_line(&mut server.log).contains("clients were cut off"));
}

#[test]
fn survives_running_out_of_descriptors() {
    let mut server = Server::spawn(&mut TCP_SERVER.command_with_open_files(24));
    let crowd: Vec<_> = (0..24).map(|_| server.connect()).collect();
    assert!(next_line(&mut server.log).starts_with("cannot accept: Too many open files"));

    drop(crowd);

    server.admit().assert_echoes("still serving\n");
}

#[test]
fn names_an_address_that_is_taken() {
    let first = Server::start(&[]);
    let address = first.address.to_string();
    let second = TCP_SERVER.command().args(["--listen", &address]).output().unwrap();

    assert_eq!(second.status.code(), Some(1));
    assert!(stderr(&second).contains(&format!("cannot listen on {address}")));
}
