//! How long a node may believe its metadata.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// A node that is cut off does not hear that others lead in its place. So it serves only while it
/// has lately found its metadata to be current.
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

    /// When it ends unless it is renewed. A single broker's never does.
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

/// The controller's answers, each known by when it was asked for.
#[derive(Default)]
pub(super) struct Answers {
    /// Those whose index the broker has not followed yet, oldest first. Each index is there once.
    unfollowed: VecDeque<(Instant, u64)>,
    last_followed: Option<Instant>,
}

impl Answers {
    pub fn add(&mut self, asked: Instant, index: u64) {
        self.unfollowed.pop_back_if(|(_, earlier)| *earlier == index);
        self.unfollowed.push_back((asked, index));
    }

    /// When a lease of this `span` ends, now that the broker has `followed` an index. While the
    /// controller answers, a broker that is slow to follow has so much `grace` besides.
    pub fn lease_end(&mut self, followed: u64, span: Duration, grace: Duration) -> Option<Instant> {
        while let Some((asked, _)) = self.unfollowed.pop_front_if(|(_, index)| *index <= followed) {
            self.last_followed = Some(asked);
        }
        let followed = self.last_followed?;
        let answered = self.unfollowed.back().map_or(followed, |&(asked, _)| asked);
        Some(answered.min(followed + grace) + span)
    }
}
