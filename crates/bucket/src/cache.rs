//! Downloads that readers share, within a limit of memory.
//!
//! A download is a task of its own, so it outlives the reader that began it. Until a reader has
//! taken its result, nothing evicts it. When such downloads fill the cache, further readers wait.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::Result;

/// A download that nobody has taken for this long was probably abandoned.
const KEPT_UNREAD: Duration = Duration::from_secs(30);

type Download<V> = Shared<BoxFuture<'static, Result<V>>>;

pub(crate) struct Cache<K, V> {
    capacity: u64,
    entries: Mutex<Entries<K, V>>,
    has_room: Notify,
}

/// Ordered by how soon an entry is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Read,
    Unread,
}

struct Entries<K, V> {
    by_key: BTreeMap<K, Entry<V>>,
    by_place: BTreeMap<Place, K>,
    /// The bytes of the entries, indexed by [`Use`].
    sizes: [u64; 2],
    turns: u64,
}

/// An entry's use, and the turn in which it last changed.
type Place = (Use, u64);

struct Entry<V> {
    download: Download<V>,
    size: u64,
    place: Place,
    since: Instant,
}

impl<K: Ord + Copy, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub fn new(capacity: u64) -> Self {
        let (by_key, by_place, sizes, turns) = Default::default();
        let entries = Mutex::new(Entries { by_key, by_place, sizes, turns });
        Self { capacity, entries, has_room: Notify::new() }
    }

    /// The value of `key`, which takes `size` bytes. `download` runs only if no other has begun.
    /// A failure is not kept. Safe to cancel.
    pub async fn get(&self, key: K, size: u64, download: impl Downloading<V>) -> Result<V> {
        let mut download = Some(download);
        let shared = loop {
            let has_room = self.has_room.notified();
            if let Some(shared) = self.find_or_begin(key, size, self.capacity, &mut download) {
                break shared;
            }
            let _ = timeout(KEPT_UNREAD / 30, has_room).await;
        };
        let value = shared.clone().await;
        let mut entries = self.entries.lock();
        if entries.by_key.get(&key).is_some_and(|entry| entry.download.ptr_eq(&shared)) {
            entries.remove(key);
            if value.is_ok() {
                entries.add(key, shared, size, Use::Read);
            }
            self.has_room.notify_waiters();
        }
        value
    }

    /// Begins a download that a reader will probably want. Returns false if there is no room.
    pub fn prefetch(&self, key: K, size: u64, download: impl Downloading<V>) -> bool {
        self.find_or_begin(key, size, self.capacity_ahead(), &mut Some(download)).is_some()
    }

    /// Whether so many bytes can be prefetched.
    pub fn has_room_ahead(&self, size: u64) -> bool {
        let mut entries = self.entries.lock();
        entries.drop_abandoned();
        entries.sizes[Use::Unread as usize] + size <= self.capacity_ahead()
    }

    /// The rest is left for readers that wait.
    fn capacity_ahead(&self) -> u64 {
        self.capacity / 3 * 2
    }

    /// Adds a value that needs no download.
    pub fn insert(&self, key: K, size: u64, value: V) {
        let mut entries = self.entries.lock();
        entries.remove(key);
        entries.evict_down_to(self.capacity.saturating_sub(size));
        entries.add(key, std::future::ready(Ok(value)).boxed().shared(), size, Use::Read);
    }

    pub fn use_of(&self, key: K) -> Option<Use> {
        self.entries.lock().by_key.get(&key).map(|entry| entry.place.0)
    }

    pub fn forget(&self, is_unwanted: impl Fn(&K) -> bool) {
        let mut entries = self.entries.lock();
        let keys = Vec::from_iter(entries.by_key.keys().copied().filter(is_unwanted));
        keys.into_iter().for_each(|key| entries.remove(key));
    }

    /// The bytes that it holds or is downloading.
    pub fn size(&self) -> u64 {
        self.entries.lock().sizes.iter().sum()
    }

    /// Begins nothing if the unread entries would then take more than `limit`, unless it is the only one.
    fn find_or_begin(
        &self,
        key: K,
        size: u64,
        limit: u64,
        download: &mut Option<impl Downloading<V>>,
    ) -> Option<Download<V>> {
        let mut entries = self.entries.lock();
        entries.drop_abandoned();
        if let Some(entry) = entries.by_key.get(&key) {
            return Some(entry.download.clone());
        }
        let unread = entries.sizes[Use::Unread as usize];
        if unread > 0 && unread + size > limit {
            return None;
        }
        entries.evict_down_to(self.capacity.saturating_sub(size));
        let task = tokio::spawn(download.take()?);
        let shared = async {
            match task.await.map_err(|error| error.try_into_panic()) {
                Ok(value) => value,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down, and is about to drop the readers too.
                Err(Err(_)) => std::future::pending().await,
            }
        };
        let shared = shared.boxed().shared();
        entries.add(key, shared.clone(), size, Use::Unread);
        Some(shared)
    }
}

/// A download that has not begun.
pub(crate) trait Downloading<V>: Future<Output = Result<V>> + Send + 'static {}

impl<V, F: Future<Output = Result<V>> + Send + 'static> Downloading<V> for F {}

impl<K: Ord + Copy, V> Entries<K, V> {
    fn add(&mut self, key: K, download: Download<V>, size: u64, used: Use) {
        self.turns += 1;
        let place = (used, self.turns);
        self.sizes[used as usize] += size;
        self.by_place.insert(place, key);
        self.by_key.insert(key, Entry { download, size, place, since: Instant::now() });
    }

    fn remove(&mut self, key: K) {
        if let Some(Entry { size, place, .. }) = self.by_key.remove(&key) {
            self.by_place.remove(&place);
            self.sizes[place.0 as usize] -= size;
        }
    }

    /// Evicts only what has been read, least recently read first.
    fn evict_down_to(&mut self, size: u64) {
        while self.sizes.iter().sum::<u64>() > size
            && let Some((&(Use::Read, _), &key)) = self.by_place.first_key_value()
        {
            self.remove(key);
        }
    }

    fn drop_abandoned(&mut self) {
        while let Some((_, &key)) = self.by_place.range((Use::Unread, 0)..).next()
            && self.by_key[&key].since.elapsed() > KEPT_UNREAD
        {
            self.remove(key);
        }
    }
}
