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
    /// The index of the address to try next. Links share it, so only one waits for a dead server.
    preferred: AtomicUsize,
}

impl Store {
    pub(super) fn new(addresses: Vec<Server>, primary: Option<Server>) -> Self {
        Self { addresses, primary, preferred: AtomicUsize::new(0) }
    }

    /// Every address and its index, from the preferred one on. Each step prefers the next address,
    /// so that an attempt that is cancelled does not start with the same one again.
    pub(super) fn attempts(&self) -> impl Iterator<Item = (usize, &Server)> {
        let (first, count) = (self.preferred.load(Relaxed), self.addresses.len());
        (first..first + count).map(move |index| {
            self.prefer(index + 1);
            (index % count, &self.addresses[index % count])
        })
    }

    pub(super) fn prefer(&self, index: usize) {
        self.preferred.store(index % self.addresses.len(), Relaxed);
    }
}
