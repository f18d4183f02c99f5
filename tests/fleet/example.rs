//! The example `fleet`, as in two terminals.

#[path = "../examples/example.rs"]
#[allow(dead_code, reason = "this example needs only a part")]
mod build;

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::support::{RedisServer, soon};

async fn expect(output: &mut Lines<BufReader<ChildStdout>>, start: &str) {
    soon(async { while !output.next_line().await.unwrap().unwrap().starts_with(start) {} }).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_shares_move_as_a_process_comes_and_goes() {
    let (example, mut server) = (build::Example::build("fleet"), RedisServer::start());
    let options = [format!("--store={}", server.url()), "--lease-ms=1500".to_owned()];
    let start = |callers: &str| {
        let mut command = Command::from(example.command());
        command.args(&options).args(["--callers", callers]).kill_on_drop(true);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        (BufReader::new(process.stdout.take().unwrap()).lines(), process)
    };
    let (mut first, _running) = start("20");
    expect(&mut first, "running 20 of 20, 0 waiting ####").await;

    let (mut second, mut process) = start("3");
    expect(&mut second, "running 3 of 20").await;
    expect(&mut first, "running 17 of 20, 3 waiting").await;

    kill_process(Pid::from_raw(process.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(soon(process.wait()).await.unwrap().success());
    expect(&mut first, "running 20 of 20").await;

    server.kill();
    let failed = start("1").1.wait_with_output().await.unwrap();
    assert!(build::stderr(&failed).contains("is unavailable: Connection refused"), "{failed:?}");
}
