//! Asks a Sentinel where the primary is.

use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

use super::error::{FleetError, FleetErrorKind};
use super::server::Server;

pub(super) struct Sentinel {
    server: Server,
    connection: MultiplexedConnection,
}

impl Sentinel {
    pub(super) async fn connect(server: &Server) -> Result<Self, FleetError> {
        let connection = server.connect(AsyncConnectionConfig::new()).await?;
        Ok(Self { server: server.clone(), connection })
    }

    /// `primary` has the primary's name in place of a host. Returns it with the real address.
    pub(super) async fn resolve(&mut self, primary: &Server) -> Result<Server, FleetError> {
        let name = primary.host_and_port().map_or("", |(host, _)| host);
        let mut ask = redis::cmd("SENTINEL");
        let answer = ask.arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut self.connection);
        match answer.await.map_err(|error| self.server.error(&error))? {
            Some::<(String, u16)>((host, port)) => Ok(primary.with_address(&host, port)),
            None => Err(FleetError::new(
                FleetErrorKind::Config,
                format!("the Sentinel at {} knows no primary called {name:?}", self.server),
            )),
        }
    }
}
