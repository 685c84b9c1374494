//! The latest snapshot of the topics. The reconciler writes it, and everything else only reads it.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use chiplog_cluster::PartitionId;
use tokio::sync::watch;

use super::snapshot::Topics;

#[derive(Default)]
pub(crate) struct MetadataCache {
    current: ArcSwap<Topics>,
    published: watch::Sender<()>,
}

/// One reader's place among the snapshots.
pub(crate) struct ChangeFeed {
    cache: Arc<MetadataCache>,
    published: watch::Receiver<()>,
    /// The snapshot that it has come to.
    pub topics: Arc<Topics>,
}

impl ChangeFeed {
    /// Moves on to the latest snapshot, and returns the partitions that differ in it.
    pub fn advance(&mut self) -> Vec<PartitionId> {
        self.published.mark_unchanged();
        let before = std::mem::replace(&mut self.topics, self.cache.load_full());
        self.topics.changes_since(&before)
    }

    /// Completes when there is a later snapshot. It is safe to cancel.
    pub async fn changed(&mut self) {
        // The cache has the sender, so this cannot fail.
        let _ = self.published.changed().await;
    }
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

    /// Tells which partitions change from now on. At first, all are new.
    pub fn feed(self: &Arc<Self>) -> ChangeFeed {
        let mut published = self.changes();
        published.mark_changed();
        ChangeFeed { cache: self.clone(), published, topics: Arc::default() }
    }

    pub fn publish(&self, topics: Topics) {
        self.current.store(Arc::new(topics));
        self.published.send_replace(());
    }
}
