//! How long a node may trust its metadata.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// A node's permission to serve. A node that is cut off does not learn that it was fenced, so it
/// serves only for a while after it last found its metadata to be current.
#[derive(Debug)]
pub struct Lease {
    origin: Instant,
    /// In microseconds from `origin`.
    end: AtomicU64,
}

const NEVER: u64 = u64::MAX;

impl Lease {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), end: 0.into() }
    }

    /// When the lease ends unless it is renewed. A single broker's lease never ends.
    pub fn end(&self) -> Option<Instant> {
        let end = self.end.load(Relaxed);
        (end != NEVER).then(|| self.origin + Duration::from_micros(end))
    }

    /// Whether the node may serve now.
    pub fn holds(&self) -> bool {
        self.end().is_none_or(|end| Instant::now() < end)
    }

    pub(super) fn renew(&self, end: Option<Instant>) {
        let micros = |end: Instant| end.saturating_duration_since(self.origin).as_micros() as u64;
        self.end.store(end.map_or(NEVER, micros), Relaxed);
    }
}

/// The controller's answers to heartbeats. An answer renews the lease from when its heartbeat was
/// sent, but only once the broker has followed the metadata up to the answer's index.
#[derive(Default)]
pub(super) struct LeaseRenewals {
    /// The answers whose index the broker has not followed yet, oldest first, with one for each
    /// index.
    unfollowed: VecDeque<(Instant, u64)>,
    last_followed: Option<Instant>,
}

impl LeaseRenewals {
    pub fn add(&mut self, sent: Instant, index: u64) {
        self.unfollowed.pop_back_if(|(_, earlier)| *earlier == index);
        self.unfollowed.push_back((sent, index));
    }

    /// When a lease of length `span` ends, now that the broker has `followed` an index. While the
    /// controller answers, a broker that is slow to follow gets up to `grace` more.
    pub fn lease_end(&mut self, followed: u64, span: Duration, grace: Duration) -> Option<Instant> {
        while let Some((sent, _)) = self.unfollowed.pop_front_if(|(_, index)| *index <= followed) {
            self.last_followed = Some(sent);
        }
        let followed = self.last_followed?;
        let answered = self.unfollowed.back().map_or(followed, |&(sent, _)| sent);
        Some(answered.min(followed + grace) + span)
    }
}
