//! Controlled shutdown: passing this node's partitions on without losing a record.

use std::sync::Arc;

use chiplog_cluster::{ClusterMember, Replica};
use tokio::time::sleep;

use super::handover::CATCH_UP_POLL;
use crate::disk::on_spare_thread;
use crate::metadata::{MetadataCache, Topics};
use crate::node::LocalNode;
use crate::settings::ClusterSettings;

/// Stops taking writes, lets the followers fetch the last ones, and has other nodes lead.
pub(crate) async fn controlled_shutdown(
    node: &LocalNode,
    settings: &ClusterSettings,
    metadata: &MetadataCache,
    member: &ClusterMember,
) {
    if metadata.load().metadata.nodes.0.len() > 1 {
        node.begin_controlled_shutdown();
        let drained = async {
            // A node that is cut off has nobody to hand over to.
            while node.holds_lease() && !drain(metadata.load_full()).await {
                sleep(CATCH_UP_POLL).await;
            }
        };
        // A follower that takes longer has left the ISR, and so is no longer waited for.
        let limit = settings.tolerance.lag + settings.session;
        if member.pace().within(limit, drained).await.is_none() {
            tracing::warn!(
                "some followers have not caught up during the controlled shutdown; they may lack writes with acks=1"
            );
        }
    }
    member.controlled_shutdown().await;
}

/// Tells the member when those of this node's replicas that a stop has sealed are drained.
pub(crate) async fn report_drained(metadata: &MetadataCache, member: &ClusterMember) {
    let mut progress = member.progress().subscribe();
    while let Ok(index) = progress.wait_for(|p| p.drained < p.followed).await.map(|p| p.followed) {
        let topics = metadata.load_full();
        let is_delayed = topics.metadata.nodes.is_stop_under_way()
            && on_spare_thread(move || {
                topics.all_open().any(|replica| replica.delays_stop(&topics.metadata.nodes))
            })
            .await;
        match is_delayed {
            true => sleep(CATCH_UP_POLL).await,
            false => member.progress().send_modify(|progress| progress.drained = index),
        }
    }
}

/// Has the replicas take no more writes. Returns whether their followers have all that they took.
async fn drain(topics: Arc<Topics>) -> bool {
    on_spare_thread(move || {
        let replicas = || topics.all_replicated().map(Arc::as_ref);
        replicas().for_each(Replica::drain);
        replicas().all(|replica| replica.is_drained(&topics.metadata.nodes))
    })
    .await
}
