//! The memory that large replies hold until they are sent.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) struct Backlog {
    most: usize,
    held: Mutex<Held>,
}

/// A reply's size, and a number that no other has.
type Key = (usize, u64);

#[derive(Default)]
struct Held {
    bytes: usize,
    count: u64,
    /// Dropping the sender tells its connection to close.
    replies: BTreeMap<Key, oneshot::Sender<()>>,
}

/// One connection's part, until it is dropped.
pub(crate) struct Unsent<'a>(Option<(&'a Backlog, Key, oneshot::Receiver<()>)>);

impl Backlog {
    pub fn new(most: usize) -> Self {
        Self { most, held: Mutex::default() }
    }

    /// Beyond the limit the largest replies give way, which may be this one. One alone never does.
    pub fn add(&self, bytes: usize) -> Unsent<'_> {
        if bytes == 0 {
            return Unsent(None);
        }
        let ((place, evicted), held) = (oneshot::channel(), &mut *self.held.lock());
        (held.bytes, held.count) = (held.bytes + bytes, held.count + 1);
        let key = (bytes, held.count);
        held.replies.insert(key, place);
        while held.bytes > self.most && held.replies.len() > 1 {
            held.bytes -= held.replies.pop_last().map_or(0, |((bytes, _), _)| bytes);
        }
        Unsent(Some((self, key, evicted)))
    }
}

impl Unsent<'_> {
    /// Completes when it must give way.
    pub async fn evicted(&mut self) {
        match &mut self.0 {
            Some((.., evicted)) => _ = evicted.await,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        let Some((backlog, key, _)) = &self.0 else { return };
        let held = &mut *backlog.held.lock();
        held.bytes -= held.replies.remove(key).map_or(0, |_| key.0);
    }
}
