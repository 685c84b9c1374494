//! The memory that large replies hold until they are sent.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Any connection may keep so much without it being counted.
const SMALL: usize = 192 << 10;

pub(crate) struct ReplyBacklog {
    most: usize,
    held: Mutex<HeldReplies>,
}

/// A reply's size, and a number that no other has.
type ReplyKey = (usize, u64);

#[derive(Default)]
struct HeldReplies {
    bytes: usize,
    count: u64,
    /// Dropping the sender tells its connection to close.
    replies: BTreeMap<ReplyKey, oneshot::Sender<()>>,
}

/// One connection's unsent replies. They count until this is dropped.
pub(crate) struct Unsent<'a>(Option<(&'a ReplyBacklog, ReplyKey, oneshot::Receiver<()>)>);

impl ReplyBacklog {
    pub fn new(most: usize) -> Self {
        Self { most, held: Mutex::default() }
    }

    /// What a reply that can choose its size should hold at most, so that none is evicted for it.
    pub fn share(&self) -> usize {
        ((self.most / 2).saturating_sub(self.held.lock().bytes) / 2).max(SMALL)
    }

    /// Beyond the limit the largest replies are evicted, which may include this one. The only reply
    /// is never evicted.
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
    /// Completes when the reply is evicted, and its connection must close.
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
