//! How far over the limit the partner is taken when the store fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use formic::Fleet;
use tokio::time::sleep;

use crate::contenders::{Contender, LEASE};
use crate::support::partner::Partner;
use crate::support::relay::Relay;
use crate::support::topology::Sentinels;
use crate::support::{Limit, RedisServer, until};
use crate::traffic::{Callers, Tally};

const LIMIT: usize = 10;
const CALLERS: Callers = Callers { count: LIMIT * 2, pause_ms: 0 };
const JOB_MS: u8 = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Flush,
    Restart,
    Failover,
    Partition,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::Flush, Self::Restart, Self::Failover, Self::Partition];

    /// One process uses every slot, the fault comes, and then a second process joins.
    pub async fn excess(self, contender: Contender) -> String {
        if self == Self::Failover && contender != Contender::Formic {
            return "no Sentinel".to_owned();
        }
        let (mut server, sentinels) = (RedisServer::start(), Sentinels::start(1).await);
        let relay = Relay::start(server.port, Duration::ZERO);
        let urls = [relay.url(), server.url()];
        let fleet = |url| match self {
            Self::Failover => sentinels.builder(),
            _ => Fleet::builder(url),
        };
        let primary = if self == Self::Failover { &sentinels.primary } else { &server };
        Limit::on(fleet(&urls[1]), primary, LIMIT).await;

        let (partner, tally) = (Partner::start(), Arc::<Tally>::default());
        let join = async |at: usize| {
            let semaphore = contender.connect(fleet(&urls[at]), &urls[at], LIMIT).await;
            CALLERS.start(semaphore, (&partner, at, JOB_MS), &tally)
        };
        let mut first = join(0).await;
        until(|| partner.seen().serving[0] == LIMIT).await;
        match self {
            Self::Flush => server.run(&["FLUSHALL"]),
            Self::Restart => server.restart(),
            Self::Failover => sentinels.fail_over().await,
            Self::Partition => relay.set_cut(true),
        }
        let mut second = join(1).await;
        sleep(LEASE * 3 / 2).await;
        relay.set_cut(false);
        sleep(LEASE / 2).await;

        let seen = partner.seen();
        first.shutdown().await;
        second.shutdown().await;
        assert!(contender != Contender::Formic || seen.served[1] > 0);
        let errors = if tally.has_failed.load(Relaxed) { ", and errors" } else { "" };
        format!("{}{errors}", seen.peak - LIMIT)
    }
}
