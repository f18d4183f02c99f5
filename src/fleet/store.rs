//! The addresses through which a store is found.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::server::Server;

#[derive(Debug)]
pub(super) struct Store {
    /// The one server, the nodes of a Cluster, or the Sentinels. Never empty.
    pub(super) addresses: Vec<Server>,
    /// With Sentinels: the primary's credentials, and its name in place of a host.
    pub(super) primary: Option<Server>,
    /// The address to try next. It is shared, so that only one call has to wait for a dead server.
    preferred: AtomicUsize,
}

impl Store {
    pub(super) fn new(addresses: Vec<Server>, primary: Option<Server>) -> Self {
        Self { addresses, primary, preferred: AtomicUsize::new(0) }
    }

    /// Every address, from the preferred one on. Each is no longer preferred once it is tried.
    pub(super) fn attempts(&self) -> impl Iterator<Item = (usize, &Server)> {
        let (first, count) = (self.preferred.load(Relaxed), self.addresses.len());
        (first..first + count).map(move |at| {
            self.prefer(at + 1);
            (at % count, &self.addresses[at % count])
        })
    }

    pub(super) fn prefer(&self, address: usize) {
        self.preferred.store(address % self.addresses.len(), Relaxed);
    }
}
