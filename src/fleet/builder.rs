//! The options of a fleet.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use super::error::{FleetError, FleetErrorKind};
use super::handle::Fleet;
use super::link::Link;
use super::server::Server;
use super::store::Store;
use crate::ConfigError;

const DEFAULT_LEASE: Duration = Duration::from_secs(5);
const VALID_LEASES: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(3600);

impl Fleet {
    /// Connects to the store at `url`, with the default options.
    ///
    /// # Errors
    ///
    /// As [`FleetBuilder::connect`].
    ///
    /// # Panics
    ///
    /// Outside a runtime with I/O and timers.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn connect(url: &str) -> Result<Self, FleetError> {
        Self::builder(url).connect().await
    }

    /// Starts to build a fleet on the store at `url`, which is
    /// `redis://[user:password@]host[:port][/database]` or `unix:///path`. With the feature
    /// `redis-tls`, `rediss://` is TLS.
    pub fn builder(url: &str) -> FleetBuilder {
        FleetBuilder {
            url: url.to_owned(),
            others: OtherUrls::Nodes(Vec::new()),
            lease: DEFAULT_LEASE,
            #[cfg(feature = "redis-tls")]
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }
}

/// The options of a [`Fleet`], from [`Fleet::builder`].
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), formic::FleetError> {
/// let fleet = formic::Fleet::builder("redis://:password@mymaster")
///     .sentinels(["redis://sentinel-a:26379", "redis://sentinel-b:26379"])
///     .lease(std::time::Duration::from_secs(10))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `connect` is called"]
pub struct FleetBuilder {
    url: String,
    others: OtherUrls,
    lease: Duration,
    #[cfg(feature = "redis-tls")]
    certificates: redis::TlsCertificates,
}

/// The URLs besides the first.
#[derive(Clone)]
enum OtherUrls {
    Nodes(Vec<String>),
    Sentinels(Vec<String>),
}

impl FleetBuilder {
    /// How long the store keeps slots for a process that it does not hear from: from 100 ms to an
    /// hour, rounded down to milliseconds. The default is 5 s. Processes that share a name must
    /// agree on it.
    ///
    /// A longer lease rides out longer outages, and leaves longer jobs time to end in one. A shorter
    /// one brings a dead process's slots back sooner.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Finds the primary through the Sentinels at these URLs, and follows its failovers. The host in
    /// the builder's own URL is then the primary's name, and the rest of that URL is for the primary.
    /// This replaces [`cluster`](Self::cluster).
    pub fn sentinels(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { others: OtherUrls::Sentinels(urls.into_iter().map(Into::into).collect()), ..self }
    }

    /// The URLs of more nodes of a Cluster, to ask when the first is down. Any node leads to the one
    /// that has a limit's key. The credentials in the builder's own URL are used for all. This
    /// replaces [`sentinels`](Self::sentinels).
    pub fn cluster(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { others: OtherUrls::Nodes(urls.into_iter().map(Into::into).collect()), ..self }
    }

    /// Trusts these certificates, in PEM, in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// A certificate chain and its private key, in PEM, for a store that asks clients for one.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let (client_cert, client_key) = (chain.into(), key.into());
        self.certificates.client_tls = Some(redis::ClientTlsConfig { client_cert, client_key });
        self
    }

    /// Checks that the store can be reached and accepts the credentials. It tries each address in
    /// turn, and waits up to 2 s for each connection and each reply.
    ///
    /// # Errors
    ///
    /// If a URL, a certificate or the lease is not valid, the list of Sentinels is empty or they
    /// know no such primary, or the store is unavailable or denies access.
    ///
    /// # Panics
    ///
    /// Outside a runtime with I/O and timers.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn connect(self) -> Result<Fleet, FleetError> {
        if !VALID_LEASES.contains(&self.lease) {
            let rule = "must be from 100 ms to an hour";
            return Err(FleetError::config(ConfigError::new("lease", self.lease, rule)));
        }
        let lease = Duration::from_millis(self.lease.as_millis() as u64);
        let store = Arc::new(self.store()?);
        Link::new(store.clone(), lease, None).connect().await?;
        Ok(Fleet { store, lease })
    }

    fn store(&self) -> Result<Store, FleetError> {
        let invalid = |why| Err(FleetError::new(FleetErrorKind::Config, why));
        let first = self.server(&self.url)?;
        let (OtherUrls::Nodes(urls) | OtherUrls::Sentinels(urls)) = &self.others;
        let others: Vec<_> = urls.iter().map(|url| self.server(url)).collect::<Result<_, _>>()?;
        if let OtherUrls::Sentinels(_) = self.others {
            if others.is_empty() {
                return invalid("the list of Sentinels is empty");
            }
            return Ok(Store::new(others, Some(first)));
        }
        let nodes = others
            .iter()
            .map(|node| node.host_and_port().map(|(host, port)| first.with_address(host, port)));
        match iter::once(Some(first.clone())).chain(nodes).collect() {
            Some(nodes) => Ok(Store::new(nodes, None)),
            None => invalid("a node of a Cluster needs a host and a port"),
        }
    }

    fn server(&self, url: &str) -> Result<Server, FleetError> {
        let server = Server::parse(url);
        #[cfg(feature = "redis-tls")]
        let server = super::tls::configure(server?, &self.certificates);
        server
    }
}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder").field("lease", &self.lease).finish_non_exhaustive()
    }
}
