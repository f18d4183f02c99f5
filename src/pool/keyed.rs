//! A subpool per key.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, mem};

use super::handle::Pool;
use super::node::Node;
use crate::limiter::{Kind, Level, Request};
use crate::shim::Mutex;

/// The table of keys is never shrunk below this.
const MIN_TABLE_CAPACITY: usize = 256;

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
    /// If `per_key` is 0, or subpools and keys would be nested more than 256 deep.
    #[track_caller]
    pub fn keyed<K>(&self, per_key: usize) -> Keyed<K> {
        Keyed::new(self, Limit::Fixed(checked_limit(per_key)))
    }

    /// Like [`keyed`](Self::keyed), with a limit that depends on the key. `limit` is called, under no
    /// lock, whenever a key is made or [forgotten](Keyed::forget).
    ///
    /// ```
    /// let tenants = formic::Pool::new(64).keyed_with(|name: &&str| if *name == "pro" { 20 } else { 2 });
    /// assert_eq!(tenants.get("pro").capacity(), 20);
    /// assert_eq!(tenants.get("anyone").capacity(), 2);
    /// ```
    ///
    /// # Panics
    ///
    /// If subpools and keys would be nested more than 256 deep.
    #[track_caller]
    pub fn keyed_with<K>(&self, limit: impl Fn(&K) -> usize + Send + Sync + 'static) -> Keyed<K> {
        Keyed::new(self, Limit::ByKey(Box::new(limit)))
    }
}

#[track_caller]
fn checked_limit(limit: usize) -> usize {
    assert!(limit > 0, "the limit per key must be at least 1, not 0");
    limit
}

/// A subpool per key, from [`Pool::keyed`] or [`Pool::keyed_with`]. Clones share the keys.
///
/// A key's subpool is made on demand, and forgotten, with its totals, once no handle, job or waiter
/// of it remains. But a key that is [tuned](Pool::tune), [paused](Pool::pause) or
/// [released](Pool::release) is remembered until that is undone, or until [`forget`](Self::forget).
/// Dropping the last clone counts as forgetting every key.
pub struct Keyed<K> {
    keys: Arc<Keys<K>>,
    bounds: Bounds,
}

struct Keys<K> {
    /// Not a `Pool`, which would count as a handle that can resume it.
    parent: Arc<Node>,
    request: Request,
    max_wait: Option<Duration>,
    limit: Limit<K>,
    table: Mutex<HashMap<K, KeyEntry>>,
}

enum Limit<K> {
    Fixed(usize),
    ByKey(Box<dyn Fn(&K) -> usize + Send + Sync>),
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Bounds {
    waiting: Option<usize>,
    queued: Option<usize>,
}

#[derive(Default)]
struct KeyEntry {
    node: Weak<Node>,
    /// Those of the last `get`, so that the next needs the pool's lock only if they differ.
    bounds: Bounds,
}

impl<K> Keyed<K> {
    #[track_caller]
    fn new(parent: &Pool, limit: Limit<K>) -> Self {
        parent.node.check_depth();
        let (parent, request, max_wait) = (parent.node.clone(), parent.request, parent.max_wait);
        let keys = Keys { parent, request, max_wait, limit, table: Mutex::default() };
        Self { keys: Arc::new(keys), bounds: Bounds::default() }
    }

    /// The same keys, with at most `limit` waiters each. One more gets
    /// [`Overload`](crate::SubmitError::Overload). The bound applies to a key from its next
    /// [`get`](Self::get) on the returned `Keyed`.
    #[must_use]
    pub fn max_waiting(&self, limit: usize) -> Self {
        Self { keys: self.keys.clone(), bounds: Bounds { waiting: Some(limit), ..self.bounds } }
    }

    /// The same keys, with at most `limit` jobs each in the root's [`queue`](crate::Builder::queue).
    /// The bound applies to a key from its next [`get`](Self::get) on the returned `Keyed`.
    ///
    /// Without it, a key may queue a job only while it has fewer queued than there is space left. So
    /// one key alone gets half of the queue.
    #[must_use]
    pub fn queue(&self, limit: usize) -> Self {
        Self { keys: self.keys.clone(), bounds: Bounds { queued: Some(limit), ..self.bounds } }
    }

    /// The number of keys that are in use or remembered.
    pub fn len(&self) -> usize {
        self.keys.table.lock().len()
    }

    /// Whether every key has been forgotten.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Keyed<K> {
    /// The subpool of `key`.
    ///
    /// # Panics
    ///
    /// If the function given to [`Pool::keyed_with`] returns 0.
    #[track_caller]
    pub fn get(&self, key: K) -> Pool {
        let Keys { parent, limit, table, .. } = &*self.keys;
        let mut limit = if let Limit::Fixed(limit) = limit { Some(*limit) } else { None };
        loop {
            let mut all = table.lock();
            // A node that can't be upgraded has no work left, so replacing it keeps the limit.
            if let Some((entry, node)) = all.get_mut(&key).and_then(KeyEntry::upgrade) {
                let has_changed = mem::replace(&mut entry.bounds, self.bounds) != self.bounds;
                drop(all);
                if has_changed {
                    let Bounds { waiting, queued } = self.bounds;
                    node.scheduler
                        .update(|state, _| state.limiter.set_bounds(node.level, waiting, queued));
                }
                return self.keys.handle(node);
            }
            if let Some(limit) = limit {
                let has_codel = parent.scheduler.options.has_codel;
                let flow = has_codel.then(|| all.hasher().hash_one(&key));
                let entry = all.entry(key.clone()).or_default();
                let node = self.new_node(key, limit, flow);
                *entry = KeyEntry { node: Arc::downgrade(&node), bounds: self.bounds };
                return self.keys.handle(node);
            }
            // The user's function runs unlocked, so the key has to be looked up again.
            drop(all);
            limit = Some(self.limit_of(&key));
        }
    }

    /// The keys that are in use or remembered, in no particular order.
    pub fn keys(&self) -> Vec<K> {
        self.keys.table.lock().keys().cloned().collect()
    }

    /// Undoes the tuning, pausing and releasing of `key`, so that it is forgotten once it is idle.
    /// Work that it has goes on, under the limit that a new key would get.
    ///
    /// # Panics
    ///
    /// If the function given to [`Pool::keyed_with`] returns 0.
    #[track_caller]
    pub fn forget(&self, key: &K) {
        let node = self.keys.table.lock().get(key).and_then(|entry| entry.node.upgrade());
        if let Some(node) = node {
            node.reset_key(Some(self.limit_of(key)));
        }
    }

    #[track_caller]
    fn limit_of(&self, key: &K) -> usize {
        match &self.keys.limit {
            Limit::Fixed(limit) => *limit,
            Limit::ByKey(limit) => checked_limit(limit(key)),
        }
    }

    fn new_node(&self, key: K, limit: usize, flow: Option<u64>) -> Arc<Node> {
        let mut level = Level::new(limit, Kind::Key { first_capacity: limit, remembered: true });
        level.flow = flow;
        (level.max_waiting, level.max_queued) = (self.bounds.waiting, self.bounds.queued);
        let (parent, keys) = (&self.keys.parent, Arc::downgrade(&self.keys));
        let on_drop = move || keys.upgrade().into_iter().for_each(|keys| keys.remove(&key));
        parent.child(level, None, Some(Box::new(on_drop)))
    }
}

impl KeyEntry {
    fn upgrade(&mut self) -> Option<(&mut Self, Arc<Node>)> {
        self.node.upgrade().map(|node| (self, node))
    }
}

impl<K> Keys<K> {
    fn handle(&self, node: Arc<Node>) -> Pool {
        Pool::from_node(node, self.request, self.max_wait)
    }
}

impl<K: Hash + Eq> Keys<K> {
    /// Called when a node of `key` has been dropped.
    fn remove(&self, key: &K) {
        let mut all = self.table.lock();
        let mut removed = all.remove_entry(key);
        // The key may have been given a new node in the meantime.
        all.extend(removed.take_if(|(_, entry)| entry.node.strong_count() > 0));
        let worth_keeping = MIN_TABLE_CAPACITY.max(all.len() * 2);
        if all.capacity() > worth_keeping * 4 {
            all.shrink_to(worth_keeping);
        }
        // The key's destructor is foreign code.
        drop(all);
        drop(removed);
    }
}

impl<K> Drop for Keys<K> {
    fn drop(&mut self) {
        let all = mem::take(&mut *self.table.lock());
        all.values().filter_map(|entry| entry.node.upgrade()).for_each(|node| node.reset_key(None));
    }
}

impl<K> Clone for Keyed<K> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), bounds: self.bounds }
    }
}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut keyed = f.debug_struct("Keyed");
        keyed.field("parent", &self.keys.handle(self.keys.parent.clone()));
        if let Limit::Fixed(limit) = &self.keys.limit {
            keyed.field("per_key", limit);
        }
        keyed.field("keys", &self.len()).finish_non_exhaustive()
    }
}
