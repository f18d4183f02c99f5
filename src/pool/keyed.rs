//! A subpool per key.

use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use super::Pool;
use super::node::Node;
use crate::base::shim::Mutex;

/// A table is never shrunk below this many keys.
const FEWEST_KEPT: usize = 256;

impl Pool {
    /// A [subpool](Self::subpool) of `per_key` slots for each key: a tenant, a host, an account.
    ///
    /// A key has at most `per_key` entries in this pool's line, so a busy key can't crowd out the
    /// rest. With a limit of 1, a key's jobs run in order of arrival whatever their priority. One
    /// loop that submits for many keys waits at the first busy one, unless the pool has a
    /// [`queue`](crate::Builder::queue).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let hosts = formic::Pool::new(32).keyed(1);
    /// let _permit = hosts.get("a.example").reserve().await?;
    /// assert!(hosts.get("a.example").try_reserve().is_err());
    /// assert!(hosts.get("b.example").try_reserve().is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `per_key` is 0.
    #[track_caller]
    pub fn keyed<K>(&self, per_key: usize) -> Keyed<K> {
        assert!(per_key > 0, "the limit per key must be at least 1, not 0");
        Keyed { parent: self.clone(), per_key, max_waiting: None, keys: Arc::default() }
    }
}

/// A subpool per key, from [`Pool::keyed`]. Clones share the keys.
///
/// A key's subpool is made on demand, and forgotten once no handle, job or waiter of it remains.
/// Its totals, its tuning and whether it was released are forgotten with it.
pub struct Keyed<K> {
    parent: Pool,
    per_key: usize,
    max_waiting: Option<usize>,
    keys: Arc<Mutex<HashMap<K, Known>>>,
}

#[derive(Default)]
struct Known {
    node: Weak<Node>,
    max_waiting: Option<usize>,
}

impl<K> Keyed<K> {
    /// The same keys, with at most `limit` waiters each. One more gets
    /// [`Overload`](crate::SubmitError::Overload). A key takes the bound when it is next got through
    /// the returned value.
    #[must_use]
    pub fn max_waiting(&self, limit: usize) -> Self {
        Self { max_waiting: Some(limit), ..self.clone() }
    }

    /// The number of keys that have a handle, a job or a waiter.
    pub fn len(&self) -> usize {
        self.keys.lock().len()
    }

    /// Whether every key has been forgotten.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Keyed<K> {
    /// The subpool of `key`.
    pub fn get(&self, key: K) -> Pool {
        let (parent, admission) = (&self.parent, &self.parent.engine().admission);
        let mut keys = self.keys.lock();
        let known = keys.entry(key.clone()).or_default();
        // A node that can't be upgraded has no work left, so a fresh one passes no limit.
        let node = known.node.upgrade().unwrap_or_else(|| {
            let level = admission.edit(|ledger| {
                let level = ledger.add_level(parent.claim.level, self.per_key, self.per_key == 1);
                ledger.bound_waiters(level, self.max_waiting);
                level
            });
            let keys = self.keys.clone();
            let node = parent.node.child(level, Some(Box::new(move || forget(&keys, key))));
            *known = Known { node: Arc::downgrade(&node), max_waiting: self.max_waiting };
            node
        });
        if self.max_waiting.is_some() && known.max_waiting != self.max_waiting {
            known.max_waiting = self.max_waiting;
            admission.edit(|ledger| ledger.bound_waiters(node.level, self.max_waiting));
        }
        drop(keys);
        parent.with_node(node)
    }
}

fn forget<K: Hash + Eq>(keys: &Mutex<HashMap<K, Known>>, key: K) {
    let mut keys = keys.lock();
    let removed = match keys.entry(key) {
        // The key may have been given a new node in the meantime.
        Entry::Occupied(known) if known.get().node.strong_count() == 0 => {
            Some(known.remove_entry())
        }
        _ => None,
    };
    let worth_keeping = FEWEST_KEPT.max(keys.len() * 2);
    if keys.capacity() > worth_keeping * 4 {
        keys.shrink_to(worth_keeping);
    }
    drop(keys);
    drop(removed);
}

impl<K> Clone for Keyed<K> {
    fn clone(&self) -> Self {
        Self { parent: self.parent.clone(), keys: self.keys.clone(), ..*self }
    }
}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("parent", &self.parent)
            .field("per_key", &self.per_key)
            .field("keys", &self.len())
            .finish_non_exhaustive()
    }
}
