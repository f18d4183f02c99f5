//! Stores of several servers.

use formic::{Fleet, FleetBuilder};
use redis::InfoDict;

use super::redis_server::{RedisServer, free_port};
use super::until;

/// A primary, a replica, and the Sentinels that watch them.
pub struct Sentinels {
    pub primary: RedisServer,
    pub replica: RedisServer,
    pub sentinels: Vec<RedisServer>,
}

impl Sentinels {
    /// The servers and the Sentinels have different passwords.
    pub async fn start(count: usize) -> Self {
        let common = "requirepass data\nmasterauth data\nrepl-diskless-sync-delay 0";
        let primary = RedisServer::with_config(common);
        let port = primary.port;
        let replica = RedisServer::with_config(&format!("{common}\nreplicaof 127.0.0.1 {port}"));
        let link = || replica.query::<InfoDict>(&["INFO"]).get::<String>("master_link_status");
        until(|| link().as_deref() == Some("up")).await;
        let config = format!(
            "requirepass watch\nsentinel monitor Main 127.0.0.1 {port} 1\nsentinel auth-pass Main data"
        );
        let sentinels = (0..count).map(|_| RedisServer::with_config(&config)).collect();
        Self { primary, replica, sentinels }
    }

    pub fn builder(&self) -> FleetBuilder {
        let urls = self.sentinels.iter().map(|it| format!("redis://:watch@127.0.0.1:{}", it.port));
        Fleet::builder("redis://:data@Main").sentinels(urls)
    }

    /// Has the last Sentinel promote the replica, and waits until it says so.
    pub async fn fail_over(&self) {
        let sentinel = self.sentinels.last().unwrap();
        // It refuses until it has heard from the replica.
        until(|| sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", "Main"]).is_ok()).await;
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "Main"];
        until(|| sentinel.query::<(String, u16)>(&ask).1 == self.replica.port).await;
    }
}

/// Three primaries with a third of the hash slots each.
pub async fn cluster() -> [RedisServer; 3] {
    let buses = [(); 3].map(|()| free_port());
    let nodes = buses
        .map(|bus| RedisServer::with_config(&format!("cluster-enabled yes\ncluster-port {bus}")));
    let ranges = [("1", "0", "5460"), ("2", "5461", "10922"), ("3", "10923", "16383")];
    for (node, (epoch, first, last)) in nodes.iter().zip(ranges) {
        node.run(&["CLUSTER", "SET-CONFIG-EPOCH", epoch]);
        node.run(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
    }
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        let (port, bus) = (nodes[other].port.to_string(), buses[other].to_string());
        nodes[one].run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
    }
    let is_ready =
        |node: &RedisServer| node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok");
    until(|| nodes.iter().all(is_ready)).await;
    nodes
}
