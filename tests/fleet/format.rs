//! What is stored. `format-1.txt` is a hash in version 1, and every later release has to open it.

use std::collections::BTreeMap;

use formic::{Fleet, Pool};
use redis::InfoDict;

use crate::support::{HUNG, KEY, LONG_LEASE, Limit, NAME, RedisServer, processes, until};

/// A field and its value on each line. That of a process is in hexadecimal.
fn fixture() -> BTreeMap<&'static str, Vec<u8>> {
    let read = |line: &'static str| match line.split_once(' ').unwrap() {
        (field, value) if field.starts_with("process:") => (field, hex::decode(value).unwrap()),
        (field, value) => (field, value.into()),
    };
    include_str!("format-1.txt").lines().map(read).collect()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_opened() {
    let server = RedisServer::start();
    redis::cmd("HSET").arg(KEY).arg(fixture()).exec(&mut server.connection().unwrap()).unwrap();
    // As if this server had written it just now.
    let info: InfoDict = server.query(&["INFO"]);
    let id = ["run_id", "master_replid"].map(|name| info.get::<String>(name).unwrap()).join("/");
    let time = info.get::<u64>("server_time_usec").unwrap() / 1000;
    server.run(&["HSET", KEY, "server", &id, "time", &time.to_string()]);

    let fleet = Fleet::builder(&server.url()).lease(LONG_LEASE).connect().await.unwrap();
    let pool = fleet.subpool(&Pool::unbounded(), NAME, 50).await.unwrap();
    let _permits = pool.with_weight(5).reserve().await.unwrap();
    // The stored limit holds, one process has booked 7, and the other has expired.
    assert_eq!((pool.capacity(), pool.free(), processes(&server)), (12, 0, 2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_written() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 50).await;
    limit.fleet.set_limit(NAME, Some(12)).await.unwrap();
    let _pool = limit.join().await;

    let mut stored: BTreeMap<String, Vec<u8>> = server.query(&["HGETALL", KEY]);
    let number = |field| server.query::<u64>(&["HGET", KEY, field]);
    let process = stored.keys().find(|field| field.starts_with("process:")).unwrap().clone();
    let numbers = [1, number("clock") + 3_600_000, 50, 12, 12, 0, 0, 0, number("clock")];
    let record = numbers.iter().flat_map(|&number| (number as f64).to_be_bytes()).chain([0; 3]);
    assert_eq!(stored.remove(&process), Some(record.collect()));
    assert!(stored.keys().eq(fixture().keys().filter(|field| !field.starts_with("process:"))));
    for field in ["version", "lease", "limit"] {
        assert_eq!(stored[field], fixture()[field]);
    }
    for field in ["time", "limit_time"] {
        assert_eq!(number(field).ilog10(), 12);
    }
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*"]), [KEY]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_unused_name_expires_unless_it_has_a_stored_limit() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, 4).await;
    let expires = || server.query::<i64>(&["TTL", KEY]) > 6 * 24 * 3600;
    assert!(expires());

    limit.fleet.set_limit(NAME, Some(2)).await.unwrap();
    limit.join().await.shutdown(HUNG).await.unwrap();
    until(|| processes(&server) == 0).await;
    assert_eq!(server.query::<i64>(&["TTL", KEY]), -1);

    limit.fleet.set_limit(NAME, None).await.unwrap();
    assert!(expires());
}
