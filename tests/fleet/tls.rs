//! A store behind TLS, with certificates that `openssl` makes for the test.

use std::fs;
use std::path::Path;
use std::process::Command;

use formic::{Fleet, FleetErrorKind};

use crate::support::redis_server::free_port;
use crate::support::{LONG_LEASE, Limit, RedisServer};

/// A self-signed certificate for the loopback address, and its key.
fn certificate(folder: &Path, name: &str) -> (Vec<u8>, Vec<u8>) {
    let args = format!(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
         -out {name}.crt -keyout {name}.key"
    );
    let made = Command::new("openssl").args(args.split(' ')).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let read = |extension| fs::read(folder.join(name).with_extension(extension)).unwrap();
    (read("crt"), read("key"))
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn both_sides_check_certificates() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let [(root, _), (chain, key)] = ["server", "client"].map(|it| certificate(folder.path(), it));
    let server = RedisServer::with_config(&format!(
        "tls-port {port}\ntls-cert-file {0}/server.crt\ntls-key-file {0}/server.key\n\
         tls-ca-cert-file {0}/client.crt",
        folder.path().display()
    ));
    let plain = Fleet::builder(&format!("rediss://127.0.0.1:{port}")).lease(LONG_LEASE);
    let known = plain.clone().client_certificate(chain.clone(), key);

    let untrusted = known.clone().connect().await.unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
    let anonymous = plain.clone().root_certificates(root.clone()).connect().await.unwrap_err();
    assert_eq!(anonymous.kind(), FleetErrorKind::Unavailable, "{anonymous}");
    let no_key = plain.client_certificate(chain, "").connect().await.unwrap_err();
    assert_eq!(no_key.kind(), FleetErrorKind::Config, "{no_key}");

    let limit = Limit::on(known.root_certificates(root), &server, 4).await;
    assert_eq!(limit.join().await.free(), 4);
}
