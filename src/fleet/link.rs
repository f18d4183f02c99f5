//! Sends calls to the server that has a key, following failovers and Cluster redirects.
//!
//! A connection is kept only after a call that succeeded. After a failure the server is looked for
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

const MAX_REDIRECTS: usize = 3;

pub(super) struct Link {
    store: Arc<Store>,
    hints: Option<Arc<Hints>>,
    /// How long a reply is held back for a Sentinel that does not answer.
    sentinel_timeout: Duration,
    /// Which of the store's addresses was used last.
    index: usize,
    connection: Option<Connection>,
    sentinel: Option<Sentinel>,
}

impl Link {
    pub(super) fn new(store: Arc<Store>, lease: Duration, hints: Option<Arc<Hints>>) -> Self {
        let sentinel_timeout = lease / 5;
        Self { store, hints, sentinel_timeout, index: 0, connection: None, sentinel: None }
    }

    /// Tries each of the store's addresses. If all fail, any other error wins over `Unavailable`.
    pub(super) async fn connect(&mut self) -> Result<Connection, FleetError> {
        let (store, mut errors) = (self.store.clone(), Vec::new());
        for (index, server) in store.attempts() {
            match self.connect_through(server).await {
                Ok(connection) => {
                    self.index = index;
                    store.prefer(index);
                    return Ok(connection);
                }
                Err(error) => errors.push(error),
            }
        }
        let is_unavailable = |error: &FleetError| error.kind() == FleetErrorKind::Unavailable;
        Err(errors.into_iter().min_by_key(is_unavailable).expect("a store has an address"))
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
        let mut redirects = 0..MAX_REDIRECTS;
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
                self.store.prefer(self.index + 1);
                return Err(server.error(&error));
            };
            connection =
                Connection::open(server.with_address(host, port), self.hints.as_ref()).await?;
            connection.asking = error.kind() == ServerErrorKind::Ask.into();
        }
    }

    /// The primary according to a Sentinel. `None` if none answers, which does not fail the call.
    ///
    /// It keeps to one Sentinel while that answers, because they learn of a failover one by one.
    async fn ask_sentinel(&mut self) -> Option<Server> {
        let name = self.store.primary.as_ref()?;
        let ask = async {
            let mut sentinel = match self.sentinel.take() {
                Some(sentinel) => sentinel,
                None => {
                    self.index = (self.index + 1) % self.store.addresses.len();
                    Sentinel::connect(&self.store.addresses[self.index]).await.ok()?
                }
            };
            let primary = sentinel.resolve(name).await.ok()?;
            self.sentinel = Some(sentinel);
            self.store.prefer(self.index);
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
