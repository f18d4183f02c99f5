//! A real tonic server and client on loopback, speaking gRPC's health protocol.

use std::net::SocketAddr;
use std::time::Duration;

use formic::Pool;
use formic::middleware::HttpLimitLayer;
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::health_reporter;
use tower::Layer;

use crate::support::{listen, nonblocking, outcomes, patient, until};

type Client = HealthClient<Channel>;

/// Starts two servers, one limited as a whole and one by service, and connects to each.
async fn clients(layer: HttpLimitLayer) -> [Client; 2] {
    let (_, health) = health_reporter();
    let whole = Server::builder().layer(layer.clone()).add_service(health.clone());
    let by_service = Server::builder().add_service(layer.layer(health));
    let (first, second) = (listen().await, listen().await);
    tokio::spawn(whole.serve_with_incoming(TcpIncoming::from(first.0).with_nodelay(Some(true))));
    tokio::spawn(
        by_service.serve_with_incoming(TcpIncoming::from(second.0).with_nodelay(Some(true))),
    );
    [connect(first.1), connect(second.1)]
}

fn connect(address: SocketAddr) -> Client {
    Client::new(Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy())
}

async fn check(mut client: Client) -> Code {
    client
        .check(HealthCheckRequest::default())
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn refusals_are_grpc_statuses() {
    let pool = nonblocking(1);
    for mut client in clients(HttpLimitLayer::new(pool.clone())).await {
        assert_eq!(check(client.clone()).await, Code::Ok);

        let permit = pool.try_reserve().unwrap();
        let status = client.watch(HealthCheckRequest::default()).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message()),
            (Code::ResourceExhausted, "the pool is overloaded")
        );
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "1000");
        drop(permit);

        pool.release();
        assert_eq!(check(client).await, Code::Unavailable);
        pool.reboot();
    }
}

#[tokio::test]
async fn a_call_that_waits_too_long_is_resource_exhausted() {
    let pool = Pool::new(1).with_max_wait(Duration::from_millis(1));
    let _only_slot = pool.try_reserve().unwrap();
    for client in clients(HttpLimitLayer::new(pool)).await {
        assert_eq!(check(client).await, Code::ResourceExhausted);
    }
}

#[tokio::test]
async fn a_stream_holds_the_one_limit_until_its_client_leaves() {
    let pool = patient(1);
    let layer = HttpLimitLayer::new(pool.clone()).hold_through_body(Duration::MAX);
    let [mut watcher, other] = clients(layer).await;
    let mut updates = watcher.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert!(updates.message().await.unwrap().is_some());

    let [leaves, stays] = [watcher, other].map(|client| tokio::spawn(check(client)));
    until(|| pool.waiting() == 2).await;
    leaves.abort();
    until(|| pool.waiting() == 1).await;
    drop(updates);
    assert_eq!(stays.await.unwrap(), Code::Ok, "the trailers arrive");
    assert_eq!((pool.running(), outcomes(&pool)), (0, [1, 1, 0]));
}
