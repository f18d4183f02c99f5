use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::example::{Example, stderr};

static TCP_SERVER: LazyLock<Example> = LazyLock::new(|| Example::build("tcp_server"));

const HUNG: Duration = Duration::from_secs(30);

struct Server {
    process: Child,
    log: BufReader<ChildStderr>,
    address: SocketAddr,
}

impl Server {
    fn start(options: &[&str]) -> Self {
        Self::spawn(TCP_SERVER.command().args(options))
    }

    fn spawn(command: &mut Command) -> Self {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.arg("--listen=127.0.0.1:0").spawn().unwrap();
        let banner = next_line(&mut BufReader::new(process.stdout.as_mut().unwrap()));
        let address = banner.strip_prefix("listening on ").unwrap().trim_end();
        Self {
            log: BufReader::new(process.stderr.take().unwrap()),
            address: address.parse().unwrap(),
            process,
        }
    }

    fn connect(&self) -> Client {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(HUNG)).unwrap();
        Client(BufReader::new(socket))
    }

    #[track_caller]
    fn admit(&self) -> Client {
        let mut client = self.connect();
        assert_eq!(client.line(), "ready\n");
        client
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.exit_code();
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn assert_echoes(&mut self, text: &str) {
        self.send(text);
        let mut echo = vec![0; text.len()];
        self.0.read_exact(&mut echo).unwrap();
        assert_eq!(echo, text.as_bytes());
    }

    fn line(&mut self) -> String {
        next_line(&mut self.0)
    }

    /// All that the server sends before it hangs up.
    fn rest(self) -> String {
        std::io::read_to_string(self.0).unwrap()
    }
}

fn next_line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    reader.read_line(&mut line).unwrap();
    line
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
