//! Certificates for servers that are reached over TLS.

use redis::{ConnectionAddr, TlsCertificates};

use super::error::{FleetError, FleetErrorKind};
use super::server::Server;

/// `server`, with `certificates` if its URL asks for TLS.
pub(super) fn configure(
    server: Server,
    certificates: &TlsCertificates,
) -> Result<Server, FleetError> {
    if !matches!(server.0.addr(), ConnectionAddr::TcpTls { .. }) {
        return Ok(server);
    }
    // rustls panics if two providers are compiled in and none is chosen. An earlier choice stands.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match redis::Client::build_with_tls(server.0, certificates.clone()) {
        Ok(client) => Ok(Server(client.get_connection_info().clone())),
        Err(error) => {
            Err(FleetError::new(FleetErrorKind::Config, format!("invalid certificate: {error}")))
        }
    }
}
