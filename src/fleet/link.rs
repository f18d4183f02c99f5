//! Gets calls to the server that has a key, wherever that is by now.
//!
//! A connection is kept only after a call that succeeded. After any other, the server is looked for
//! afresh, which is right for a lost connection, a timeout, a restart and a failover alike.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use redis::{FromRedisValue, RedisError, ServerErrorKind};

use super::connection::Connection;
use super::error::{FleetError, FleetErrorKind};
use super::hints::Hints;
use super::script::Args;
use super::sentinel::Sentinel;
use super::server::Server;
use super::store::Store;

const MOST_REDIRECTS: usize = 3;

pub(super) struct Link {
    store: Arc<Store>,
    hints: Option<Arc<Hints>>,
    /// How long a reply is held back for a Sentinel that does not answer.
    sentinel_timeout: Duration,
    /// The store's address that was used last.
    address: usize,
    connection: Option<Connection>,
    sentinel: Option<Sentinel>,
}

impl Link {
    pub(super) fn new(store: Arc<Store>, lease: Duration, hints: Option<Arc<Hints>>) -> Self {
        let sentinel_timeout = lease / 5;
        Self { store, hints, sentinel_timeout, address: 0, connection: None, sentinel: None }
    }

    /// Tries each of the store's addresses. The error is the most telling of theirs.
    pub(super) async fn connect(&mut self) -> Result<Connection, FleetError> {
        let (store, mut errors) = (self.store.clone(), Vec::new());
        for (address, server) in store.attempts() {
            match self.connect_through(server).await {
                Ok(connection) => {
                    self.address = address;
                    store.prefer(address);
                    return Ok(connection);
                }
                Err(error) => errors.push(error),
            }
        }
        let is_vague = |error: &FleetError| error.kind() == FleetErrorKind::Unavailable;
        Err(errors.into_iter().min_by_key(is_vague).expect("a store has an address"))
    }

    async fn connect_through(&mut self, server: &Server) -> Result<Connection, FleetError> {
        let server = match &self.store.primary {
            Some(name) => {
                self.sentinel.insert(Sentinel::connect(server).await?).resolve(name).await?
            }
            None => server.clone(),
        };
        Connection::open(server, self.hints.as_ref()).await
    }

    /// Runs the script on `key`. See `Connection::run`.
    pub(super) async fn call<T: FromRedisValue>(
        &mut self,
        key: &str,
        args: impl Fn(Duration) -> Args,
    ) -> Result<T, FleetError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut redirects = 0..MOST_REDIRECTS;
        loop {
            let server = connection.server.clone();
            let (reply, primary) = join(connection.run(key, &args), self.ask_sentinel()).await;
            // After a failover the old primary may go on taking writes for some seconds.
            if let Some(primary) = primary.filter(|it| it.host_and_port() != server.host_and_port())
            {
                let message = format!("the primary has moved from {server} to {primary}");
                return Err(FleetError::new(FleetErrorKind::Unavailable, message));
            }
            let error = match reply {
                Ok(reply) => {
                    self.connection = Some(connection);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            let Some(((host, port), _)) = redirect(&error).zip(redirects.next()) else {
                self.store.prefer(self.address + 1);
                return Err(server.error(&error));
            };
            connection = Connection::open(server.at(host, port), self.hints.as_ref()).await?;
            connection.asking = error.kind() == ServerErrorKind::Ask.into();
        }
    }

    /// The primary, if there are Sentinels and one says. Without them, work goes on.
    ///
    /// It keeps to one Sentinel while that answers, because they learn of a failover one by one.
    async fn ask_sentinel(&mut self) -> Option<Server> {
        let name = self.store.primary.as_ref()?;
        let ask = async {
            let mut sentinel = match self.sentinel.take() {
                Some(sentinel) => sentinel,
                None => {
                    self.address = (self.address + 1) % self.store.addresses.len();
                    Sentinel::connect(&self.store.addresses[self.address]).await.ok()?
                }
            };
            let primary = sentinel.resolve(name).await.ok()?;
            self.sentinel = Some(sentinel);
            self.store.prefer(self.address);
            Some(primary)
        };
        tokio::time::timeout(self.sentinel_timeout, ask).await.ok()?
    }
}

/// Where a node of a Cluster says that the key is.
fn redirect(error: &RedisError) -> Option<(&str, u16)> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
