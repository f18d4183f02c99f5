//! One connection to one server: it runs the script there, and receives hints.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::{MultiplexedConnection, SendError};
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult, ServerErrorKind};
use tokio::time::Instant;

use super::error::FleetError;
use super::hints::Hints;
use super::script::{Args, SCRIPT, SOURCE};
use super::server::Server;

pub(super) struct Connection {
    pub(super) server: Server,
    /// A Cluster is moving the key to this server, which so far serves it only after `ASKING`.
    pub(super) asking: bool,
    inner: MultiplexedConnection,
    first_reply: Option<Instant>,
}

impl Connection {
    pub(super) async fn open(
        server: Server,
        hints: Option<&Arc<Hints>>,
    ) -> Result<Self, FleetError> {
        let mut config = AsyncConnectionConfig::new();
        if let Some(hints) = hints.cloned() {
            config = config.set_push_sender(move |push| {
                hints.receive(push);
                Ok::<_, SendError>(())
            });
        }
        let mut inner = server.connect(config).await?;
        if let Some(hints) = hints {
            inner.subscribe(&hints.channel).await.map_err(|error| server.error(&error))?;
        }
        Ok(Self { server, asking: false, inner, first_reply: None })
    }

    /// Runs the script. `args` is given the time since the first reply on this connection.
    pub(super) async fn run<T: FromRedisValue>(
        &mut self,
        key: &str,
        args: impl Fn(Duration) -> Args,
    ) -> RedisResult<T> {
        let args = args(self.first_reply.map_or(Duration::ZERO, |at| at.elapsed()));
        let reply = match self.send("EVALSHA", SCRIPT.get_hash(), key, &args).await {
            Err(error) if error.kind() == ServerErrorKind::NoScript.into() => {
                self.send("EVAL", SOURCE, key, &args).await
            }
            reply => reply,
        }?;
        self.first_reply.get_or_insert_with(Instant::now);
        Ok(reply)
    }

    async fn send<T: FromRedisValue>(
        &mut self,
        command: &str,
        script: &str,
        key: &str,
        args: &Args,
    ) -> RedisResult<T> {
        if self.asking {
            redis::cmd("ASKING").exec_async(&mut self.inner).await?;
        }
        redis::cmd(command).arg(script).arg(1).arg(key).arg(args).query_async(&mut self.inner).await
    }
}
