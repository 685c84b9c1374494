//! Shrinking and expanding the ISR, and the other changes that replicas propose by themselves.

use std::time::Instant;

use chiplog_cluster::{Command, NodeId, replica};
use tokio::time::sleep;

use crate::disk::on_disk_thread;
use crate::metadata::{ControllerChannel, MetadataCache};
use crate::settings::ClusterSettings;

/// At each heartbeat interval, sends the AlterPartition proposals that this node's replicas ask for.
pub(crate) async fn maintain_isrs(
    node: NodeId,
    settings: &ClusterSettings,
    metadata: &MetadataCache,
    controller: &ControllerChannel,
) {
    let (mut changes, tolerance) = (metadata.changes(), settings.tolerance);
    loop {
        sleep(settings.timing().heartbeat_interval()).await;
        let topics = metadata.load_full();
        if topics.replicated().next().is_none() {
            let Ok(()) = changes.changed().await else { return };
            continue;
        }
        let commands: Vec<_> = on_disk_thread(move || {
            let (nodes, now) = (&topics.metadata.nodes, Instant::now());
            let changes = topics.replicated().filter_map(|(id, placed, replica)| {
                let change = match replica {
                    Ok(replica) => replica.maintain(nodes, tolerance, now),
                    Err(_) => replica::report_unusable(node, placed, nodes, true),
                };
                Some(Command::Change(id, change?))
            });
            changes.collect()
        })
        .await;
        if !commands.is_empty() {
            // A proposal that fails is made again in the next round.
            let _ = controller.propose(commands).await;
        }
    }
}
