//! How long a node may believe its metadata.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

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
