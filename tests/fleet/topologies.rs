//! Sentinel and Cluster.

use formic::{Fleet, FleetErrorKind, Pool};
use redis::InfoDict;

use crate::outages::{Busy, LIMIT};
use crate::support::topology::{Sentinels, cluster};
use crate::support::{KEY, Limit, RedisServer, SHORT_LEASE, processes, soon, until};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_failover_that_leaves_the_old_primary_up() {
    let mut store = Sentinels::start(2).await;
    let limit = Limit::on(store.builder().lease(SHORT_LEASE), &store.primary, LIMIT).await;
    let mut busy = Busy::start(&limit).await;
    store.sentinels[0].kill();

    // For some seconds both servers take writes.
    store.fail_over().await;
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 2; 2]).await;
    assert_eq!(processes(&store.replica), 2);

    // The Sentinel would do this too, after a while.
    store.primary.run(&["REPLICAOF", "127.0.0.1", &store.replica.port.to_string()]);
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 3; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_failover_after_a_crash_and_then_the_loss_of_every_sentinel() {
    let mut store = Sentinels::start(1).await;
    let limit = Limit::on(store.builder().lease(SHORT_LEASE), &store.primary, LIMIT).await;
    let mut busy = Busy::start(&limit).await;
    let ask = ["SENTINEL", "REPLICAS", "Main"];
    until(|| !store.sentinels[0].query::<Vec<redis::Value>>(&ask).is_empty()).await;

    store.primary.kill();
    store.fail_over().await;
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 2; 2]).await;

    store.sentinels[0].kill();
    busy.pools[0].pause();
    busy.shares(&[0, LIMIT]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_that_no_sentinel_knows_is_named() {
    let store = Sentinels::start(1).await;
    let sentinel = format!("redis://:watch@127.0.0.1:{}", store.sentinels[0].port);
    let error = Fleet::builder("redis://other").sentinels([sentinel]).connect().await.unwrap_err();
    assert_eq!(error.kind(), FleetErrorKind::Config);
    assert!(error.to_string().ends_with(r#"knows no primary called "other""#), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn any_name_works_on_a_cluster_whose_first_node_is_down() {
    let (nodes, mut down) = (cluster().await, RedisServer::start());
    down.kill();
    let fleet = Fleet::builder(&down.url()).cluster([nodes[0].url()]).lease(SHORT_LEASE);
    let (fleet, root) = (fleet.connect().await.unwrap(), Pool::unbounded());
    let names = ["", "{a}", "{b}", "{c}", "{}}{", "'\"]]--", "two\r\nlines", "%s *", "名\0"];
    let mut pools = Vec::new();
    for name in names {
        fleet.set_limit(name, Some(2)).await.unwrap();
        let join = async || fleet.subpool(&root, name, 9).await.unwrap().with_weight(9);
        pools.push([join().await, join().await]);
    }
    for [one, other] in &pools {
        for (holder, idle) in [(one, other), (other, one)] {
            let _all = soon(holder.reserve()).await.unwrap();
            assert_eq!((holder.running(), idle.free()), (2, 0));
        }
    }

    let keys = nodes.each_ref().map(|node| node.query::<Vec<String>>(&["KEYS", "*"]));
    assert!(keys.iter().all(|keys| !keys.is_empty()));
    let (mut keys, mut expected) = (keys.concat(), names.map(|name| format!("formic:{name}")));
    keys.sort();
    expected.sort();
    assert_eq!(keys, expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_limit_is_followed_to_another_node() {
    let nodes = cluster().await;
    let has_key = |node: &&RedisServer| node.try_query::<()>(&["EXISTS", KEY]).is_ok();
    let from = nodes.iter().find(has_key).unwrap();
    let to = nodes.iter().find(|node| !has_key(node)).unwrap();
    let limit = Limit::on(Fleet::builder(&to.url()).lease(SHORT_LEASE), from, LIMIT).await;
    let mut busy = Busy::start(&limit).await;

    let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", KEY]).to_string();
    let [from_id, to_id] = [from, to].map(|node| node.query::<String>(&["CLUSTER", "MYID"]));
    to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
    from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
    from.run(&["MIGRATE", "127.0.0.1", &to.port.to_string(), KEY, "0", "30000"]);
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 2; 2]).await;
    assert!(from.query::<InfoDict>(&["INFO", "errorstats"]).contains_key(&"errorstat_ASK"));

    [to, from].iter().for_each(|node| node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]));
    busy.add(&limit).await;
    busy.shares(&[LIMIT / 3; 3]).await;
}
