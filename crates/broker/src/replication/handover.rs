//! Planned changes of leader. Each waits until the successor has all that the old leader took.

use std::time::Duration;

use chiplog_cluster::{Command, NodeId};
use tokio::time::timeout;

use crate::disk::on_disk_thread;
use crate::metadata::{ControllerChannel, MetadataCache};

/// How often a leader that takes no writes looks whether its followers have caught up.
pub(super) const CATCH_UP_POLL: Duration = Duration::from_millis(5);

/// Asks for the election of each successor that the metadata names, as soon as that loses nothing.
pub(crate) async fn complete_handovers(
    node: NodeId,
    metadata: &MetadataCache,
    controller: &ControllerChannel,
) {
    let mut changes = metadata.changes();
    loop {
        let (topics, me) = (metadata.load_full(), Some(node));
        let waiting =
            topics.replicated().filter(|(_, p, _)| p.leader == me && p.successor.is_some());
        let waiting = Vec::from_iter(waiting.filter_map(|(.., replica)| replica.ok().cloned()));
        if waiting.is_empty() {
            let Ok(()) = changes.changed().await else { return };
            continue;
        }
        let commands: Vec<_> = on_disk_thread(move || {
            let nodes = &topics.metadata.nodes;
            waiting
                .iter()
                .filter_map(|r| Some(Command::Change(r.id(), r.hand_over(nodes)?)))
                .collect()
        })
        .await;
        if !commands.is_empty() {
            // A proposal that fails is made again in the next round.
            let _ = controller.propose(commands).await;
        }
        let _ = timeout(CATCH_UP_POLL, changes.changed()).await;
    }
}
