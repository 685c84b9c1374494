//! Having deletion by age wait for the operator, on every node.
//!
//! A store notices by itself that it was restored from a backup, or that its clock has jumped. A
//! restore also concerns nodes that join later. So it is recorded in the metadata, and from then on
//! the reconciler of each node passes it on to that node's store.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Restore};
use chiplog_log::internal::LogDirs;
use chiplog_log::{DeletionWait, Timestamp};

use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::{ControllerChannel, MetadataCache};

/// A broker that is killed within this long after a jump of its clock does not remember the jump.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A node of a cluster goes by the majority's clock, so a jump of its own deletes nothing.
const CLUSTER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct DeletionControl {
    dirs: LogDirs,
    metadata: Arc<MetadataCache>,
    controller: Arc<ControllerChannel>,
}

impl DeletionControl {
    pub fn new(
        dirs: LogDirs,
        metadata: Arc<MetadataCache>,
        controller: Arc<ControllerChannel>,
    ) -> Self {
        Self { dirs, metadata, controller }
    }

    /// Why deletion by age waits on this node.
    pub fn waits(&self) -> Vec<DeletionWait> {
        self.dirs.deletion_waits()
    }

    /// The time by this node's store.
    pub fn time(&self) -> Timestamp {
        self.dirs.time()
    }

    /// Has a jump of the clock logged and saved as soon as it happens, and records a restore that
    /// the metadata does not know of. A backup of format 1 does not say that it is a backup.
    pub async fn run(self: Arc<Self>) {
        let mut known = 0;
        loop {
            let waits = self.waits();
            if std::mem::replace(&mut known, waits.len()) != waits.len() {
                let dirs = self.dirs.clone();
                if let Err(error) = on_disk_thread(None, move || dirs.watch_clock()).await {
                    tracing::error!("{error}");
                }
            }
            if waits.contains(&DeletionWait::Restored)
                && self.metadata.load().metadata.restore.is_none()
            {
                // If it fails, the next round tries again.
                self.controller
                    .submit(vec![Command::AdvanceRestore(Restore::Waiting)], false)
                    .await;
            }
            let is_alone = self.metadata.load().metadata.nodes.0.len() <= 1;
            tokio::time::sleep(if is_alone { CHECK_INTERVAL } else { CLUSTER_CHECK_INTERVAL })
                .await;
        }
    }

    /// Ends every wait that this node knows of.
    pub async fn resume(&self) -> Result<(), ApiError> {
        let waits = self.waits();
        if waits.contains(&DeletionWait::Restored) {
            let resume = vec![Command::AdvanceRestore(Restore::Resumed)];
            let outcomes = self.controller.submit(resume, false).await;
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        }
        if !waits.is_empty() {
            let dirs = self.dirs.clone();
            on_disk_thread(None, move || dirs.resume_deletion()).await?;
        }
        Ok(())
    }
}
