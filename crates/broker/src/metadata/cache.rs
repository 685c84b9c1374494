//! The latest snapshot of the topics. The reconciler writes it, and everything else only reads it.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::watch;

use super::snapshot::Topics;

#[derive(Default)]
pub(crate) struct MetadataCache {
    current: ArcSwap<Topics>,
    published: watch::Sender<()>,
}

impl MetadataCache {
    /// The snapshot, for a short look.
    pub fn load(&self) -> Guard<Arc<Topics>> {
        self.current.load()
    }

    /// The snapshot, to keep across a wait.
    pub fn load_full(&self) -> Arc<Topics> {
        self.current.load_full()
    }

    /// Tells of each new snapshot from now on.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    pub fn publish(&self, topics: Topics) {
        self.current.store(Arc::new(topics));
        self.published.send_replace(());
    }
}
