//! What can't work fails at once, and says why.

use std::net::TcpListener;
use std::time::Duration;

use formic::FleetErrorKind::{self, Config, Denied, Incompatible, Unavailable};
use formic::{Fleet, FleetError, Pool};

use crate::support::redis_server::free_port;
use crate::support::{HUNG, KEY, LONG_LEASE, Limit, NAME, RedisServer, SHORT_LEASE, processes};
use crate::support::{soon, until};

const PASSWORD: &str = "hunter2";

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(
    result: Result<T, FleetError>,
    kind: FleetErrorKind,
    why: &str,
) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(why), "{error}");
    assert!(!format!("{error} {error:?}").contains(PASSWORD), "{error}");
}

async fn join(url: &str) -> Result<Pool, FleetError> {
    soon(async { Fleet::connect(url).await?.subpool(&Pool::new(8), NAME, 4).await }).await
}

#[tokio::test]
async fn a_bad_url_is_not_repeated() {
    for (url, why) in [
        ("", "expected redis://"),
        ("hunter2@127.0.0.1:1", "expected redis://"),
        ("http://:hunter2@127.0.0.1:1", "expected redis://"),
        ("redis://:hunter2@127.0.0.1:99999", "expected redis://"),
        ("redis://:hunter2@127.0.0.1:1/first", "database number"),
        ("redis://:a@hunter2/b@127.0.0.1:1", "percent-encoded"),
        ("redis://hunter2:1#b@127.0.0.1:1", "percent-encoded"),
        #[cfg(not(feature = "redis-tls"))]
        ("rediss://:hunter2@127.0.0.1:1", "feature `redis-tls`"),
    ] {
        assert_fails(Fleet::connect(url).await, Config, why);
    }
}

#[tokio::test]
async fn bad_options_are_named() {
    let builder = Fleet::builder("redis://:hunter2@127.0.0.1:1");
    assert!(!format!("{builder:?}").contains(PASSWORD));
    for lease in [Duration::ZERO, Duration::from_millis(99), Duration::MAX] {
        assert_fails(builder.clone().lease(lease).connect().await, Config, "invalid lease");
    }
    assert_fails(builder.clone().sentinels([""; 0]).connect().await, Config, "Sentinels");
    assert_fails(builder.cluster(["unix:///node"]).connect().await, Config, "host and a port");
}

#[tokio::test]
async fn a_store_that_is_down_or_silent_is_named() {
    let down = format!("127.0.0.1:{}", free_port());
    let result = join(&format!("redis://:hunter2@{down}")).await;
    assert_fails(result, Unavailable, &format!("{down} is unavailable: Connection refused"));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let result = join(&format!("redis://{}", silent.local_addr().unwrap())).await;
    assert_fails(result, Unavailable, "timed out");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_checked_and_never_shown() {
    let server = RedisServer::with_config("requirepass hunter2/#");
    let url = |password| format!("redis://{password}127.0.0.1:{}", server.port);
    assert_fails(Fleet::connect(&url("")).await, Denied, "NOAUTH");
    assert_fails(Fleet::connect(&url(":hunter2@")).await, Denied, "WRONGPASS");

    let fleet = Fleet::connect(&url(":hunter2%2F%23@")).await.unwrap();
    let pool = fleet.subpool(&Pool::new(8), NAME, 4).await.unwrap();
    let shown = format!("{fleet:?} {pool:?}");
    assert!(shown.contains(&server.port.to_string()) && shown.contains(NAME), "{shown}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_that_the_store_repeats_is_not_shown() {
    let server = RedisServer::with_config("rename-command HELLO \"\"");
    let result = join(&format!("redis://:hunter2@127.0.0.1:{}", server.port)).await;
    assert_fails(result, Unavailable, "unknown command 'HELLO'");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_user_needs_what_the_manual_lists() {
    let server = RedisServer::start();
    let rule = include_str!("../../docs/fleet.md").lines().find(|it| it.starts_with("ACL SETUSER"));
    let rule: Vec<_> = rule.unwrap().split(' ').collect();
    let url = format!("redis://formic:password@127.0.0.1:{}/3", server.port);
    for missing in ["&formic:*", "~formic:*", "+evalsha", "+hset"] {
        server.run(&["ACL", "DELUSER", "formic"]);
        server.run(&rule.iter().copied().filter(|&it| it != missing).collect::<Vec<_>>());
        assert_fails(join(&url).await, Denied, "denied");
    }

    server.run(&rule);
    server.run(&["ACL", "LOG", "RESET"]);
    let fleet = Fleet::builder(&url).lease(SHORT_LEASE).connect().await.unwrap();
    let pool = fleet.subpool(&Pool::new(8), NAME, 4).await.unwrap();
    fleet.set_limit(NAME, Some(2)).await.unwrap();
    until(|| pool.free() == 2).await;
    pool.shutdown(HUNG).await.unwrap();
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_with_other_data_is_left_alone() {
    let server = RedisServer::start();
    let fleet = Fleet::connect(&server.url()).await.unwrap();
    for (command, why) in [
        (&["SET", KEY, "text"][..], "a value of another type"),
        (&["HSET", KEY, "colour", "red"], "a hash that formic did not write"),
        (&["HSET", KEY, "version", "2", "process:1", "?"], r#"format version "2""#),
    ] {
        server.run(&["DEL", KEY]);
        server.run(command);
        let before: Vec<u8> = server.query(&["DUMP", KEY]);
        assert_fails(join(&server.url()).await, Incompatible, why);
        assert_fails(fleet.set_limit(NAME, Some(1)).await, Incompatible, r#"limit "partner""#);
        assert_eq!(server.query::<Vec<u8>>(&["DUMP", KEY]), before);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_lease_is_refused_until_the_last_process_has_left() {
    let server = RedisServer::start();
    let pool = Limit::new(&server, LONG_LEASE, 4).await.join().await;
    let why = "a lease of 3600000 ms, and this one has 5000 ms";
    assert_fails(join(&server.url()).await, Incompatible, why);

    drop(pool);
    until(|| processes(&server) == 0).await;
    assert_eq!(join(&server.url()).await.unwrap().free(), 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_is_refused() {
    let server = RedisServer::with_config(&format!("replicaof 127.0.0.1 {}", free_port()));
    assert_fails(join(&server.url()).await, Unavailable, "READONLY");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_limit_is_checked_and_is_not_tuned() {
    let server = RedisServer::start();
    let limit = Limit::new(&server, LONG_LEASE, u32::MAX as usize).await;
    for bad in [0, usize::MAX] {
        assert_fails(limit.fleet.subpool(&Pool::new(1), NAME, bad).await, Config, "invalid limit");
        assert_fails(limit.fleet.set_limit(NAME, Some(bad)).await, Config, "invalid limit");
    }
    let pool = limit.join().await;
    assert!(pool.tune(3).unwrap_err().to_string().contains("set_limit"));
    assert_eq!((pool.capacity(), pool.free()), (limit.limit, limit.limit));
    assert_eq!(pool.subpool(1).tune(3), Ok(()));
}
