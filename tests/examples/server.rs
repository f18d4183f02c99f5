//! An example that listens on a loopback port, and its clients.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;

use crate::example::send_signal;

const HUNG: Duration = Duration::from_secs(30);

pub struct Server {
    process: Child,
    pub log: BufReader<ChildStderr>,
    pub address: SocketAddr,
}

impl Server {
    pub fn spawn(command: &mut Command) -> Self {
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

    pub fn connect(&self) -> Client {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(HUNG)).unwrap();
        Client(BufReader::new(socket))
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(&self.process, signal);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.exit_code();
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub fn line(&mut self) -> String {
        next_line(&mut self.0)
    }

    /// All that the server sends before it hangs up.
    pub fn rest(self) -> String {
        std::io::read_to_string(self.0).unwrap()
    }
}

pub fn next_line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    reader.read_line(&mut line).unwrap();
    line
}
