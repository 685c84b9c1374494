//! Having deletion by age wait for the operator, on every node.
//!
//! A store notices by itself that it was a backup, or that its clock has jumped. The first concerns
//! the nodes that join later too, so the metadata is told, and from then on it tells the stores.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Metadata, Restore};
use chiplog_log::DeletionWait;

use crate::disk::on_disk_thread;
use crate::failure::Failure;
use crate::node::Node;

/// A broker that is killed within this long after a jump of its clock does not remember the jump.
const GLANCE: Duration = Duration::from_millis(250);

/// Does as the metadata says. It must be called before a log of that metadata is opened.
pub(crate) fn follow(node: &Node, metadata: &Metadata) {
    let Some(restore) = metadata.restore else { return };
    if let Err(error) = node.store.set_restored(restore == Restore::Waiting) {
        tracing::error!("{error}");
    }
}

/// Has a jump of the clock logged and saved as soon as it happens, and the metadata told of a
/// restore that it does not know of. A backup of format 1 does not say that it is one.
pub(crate) async fn watch(node: Arc<Node>) {
    let mut known = 0;
    loop {
        let waits = node.store.deletion_waits();
        if std::mem::replace(&mut known, waits.len()) != waits.len() {
            let store = node.store.clone();
            if let Err(error) = on_disk_thread(move || store.watch_clock()).await {
                tracing::error!("{error}");
            }
        }
        if waits.contains(&DeletionWait::Restored) && node.topics.load().metadata.restore.is_none()
        {
            // If it fails, the next round tries again.
            node.member.submit(vec![Command::NoteRestore(Restore::Waiting)], false).await;
        }
        tokio::time::sleep(GLANCE).await;
    }
}

/// Ends every wait that this node knows of.
pub(crate) async fn resume(node: &Node) -> Result<(), Failure> {
    let waits = node.store.deletion_waits();
    if waits.contains(&DeletionWait::Restored) {
        let outcome = node.member.submit(vec![Command::NoteRestore(Restore::Resumed)], false).await;
        outcome.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    }
    if !waits.is_empty() {
        let store = node.store.clone();
        on_disk_thread(move || store.resume_deletion()).await?;
    }
    Ok(())
}
