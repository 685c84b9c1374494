//! Keeping a log's files in place while a backup copies them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// How many backups need the log's segments to stay. Retention and compaction look at this.
#[derive(Clone, Default)]
pub(crate) struct BackupPins(Arc<AtomicUsize>);

/// While this lives, no segment of the log is replaced, and none is deleted unless the disk is full.
pub(crate) struct BackupPin(BackupPins);

impl BackupPins {
    /// The caller holds the upkeep lock, and so no swap or deletion is under way.
    pub fn add(&self) -> BackupPin {
        self.0.fetch_add(1, SeqCst);
        BackupPin(self.clone())
    }

    pub fn any(&self) -> bool {
        self.0.load(SeqCst) > 0
    }
}

impl Drop for BackupPin {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
