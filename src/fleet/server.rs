//! One server's address and credentials.

use std::fmt;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisError};

use super::error::{FleetError, FleetErrorKind};

/// For making a connection, and for each reply. With the default lease, it leaves time to connect
/// again before slots are lost.
const TIMEOUT: Duration = Duration::from_secs(2);

/// `Display` and `Debug` show only the address, so that no password is logged.
#[derive(Clone)]
pub(super) struct Server(pub(super) ConnectionInfo);

impl Server {
    /// The error does not repeat `url`, in which a password could be anywhere.
    pub(super) fn parse(url: &str) -> Result<Self, FleetError> {
        let invalid = |why: &dyn fmt::Display| {
            FleetError::new(FleetErrorKind::Config, format!("invalid URL: {why}"))
        };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let after_host = rest.find(['/', '?', '#']).map_or("", |at| &rest[at..]);
        // Part of the password would be parsed as the address, which errors show.
        if after_host.contains('@') && !scheme.ends_with("unix") {
            return Err(invalid(&"`/`, `?` and `#` in a password must be percent-encoded"));
        }
        if !cfg!(feature = "redis-tls") && ["rediss", "valkeys"].contains(&scheme) {
            return Err(invalid(&"TLS needs formic's feature `redis-tls`"));
        }
        let info: ConnectionInfo = url.parse().map_err(|error: RedisError| {
            invalid(&format_args!(
                "expected redis://[user:password@]host[:port][/database] ({error})"
            ))
        })?;
        // With RESP3, hints arrive on the same connection as replies.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        // `CLIENT SETINFO` would be one more thing that an ACL user has to be allowed.
        let settings = settings.set_skip_set_lib_name();
        let tcp = TcpSettings::default().set_nodelay(true);
        Ok(Self(info.set_redis_settings(settings).set_tcp_settings(tcp)))
    }

    /// Another server, with the same credentials and TLS settings. An empty `host` is this one's.
    pub(super) fn with_address(&self, host: &str, port: u16) -> Self {
        let mut address = self.0.addr().clone();
        if let ConnectionAddr::Tcp(old_host, old_port)
        | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } = &mut address
        {
            *old_port = port;
            if !host.is_empty() {
                host.clone_into(old_host);
            }
        }
        Self(self.0.clone().set_addr(address))
    }

    pub(super) fn host_and_port(&self) -> Option<(&str, u16)> {
        match self.0.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some((host, *port))
            }
            _ => None,
        }
    }

    pub(super) async fn connect(
        &self,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, FleetError> {
        let config =
            config.set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let client = redis::Client::open(self.0.clone()).map_err(|error| self.error(&error))?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        connection.map_err(|error| self.error(&error))
    }

    pub(super) fn error(&self, error: &RedisError) -> FleetError {
        FleetError::from_store(self, error)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.addr().fmt(f)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
