//! Planned changes of leader. Each waits until the successor has all that the old leader took.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Replica};
use tokio::time::{sleep, timeout};

use crate::disk::on_disk_thread;
use crate::node::Node;
use crate::topics::Topics;

/// How often a leader that takes no writes looks whether its followers have caught up.
const LOOK: Duration = Duration::from_millis(5);

/// Asks for the election of each successor that the metadata names, as soon as that loses nothing.
pub(super) async fn run(node: &Arc<Node>) {
    let mut changes = node.changes();
    loop {
        let (topics, me) = (node.topics.load_full(), Some(node.id));
        let waiting = topics.shared().filter(|(_, p, _)| p.leader == me && p.successor.is_some());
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
            // Whatever does not come of it is asked for again.
            let _ = node.member.propose(commands).await;
        }
        let _ = timeout(LOOK, changes.changed()).await;
    }
}

/// Stops taking writes, lets the followers get the last ones, and has others lead.
pub(crate) async fn leave(node: &Node) {
    if node.topics.load().metadata.nodes.0.len() > 1 {
        node.refuse_writes();
        let drained = async {
            // A node that is cut off has nobody to hand over to.
            while node.member.lease().holds() && !drain(node.topics.load_full()).await {
                sleep(LOOK).await;
            }
        };
        // A follower that takes longer is no longer in sync, and so no longer waited for.
        let cluster = &node.settings.cluster;
        if node
            .member
            .pace()
            .within(cluster.tolerance.lag + cluster.session, drained)
            .await
            .is_none()
        {
            tracing::warn!("some followers have not caught up; they may lack writes with acks=1");
        }
    }
    node.member.leave().await;
}

/// Has the replicas take no more writes. Returns whether their followers have all that they took.
async fn drain(topics: Arc<Topics>) -> bool {
    on_disk_thread(move || {
        let replicas = || topics.shared().filter_map(|(.., replica)| replica.ok().map(Arc::as_ref));
        replicas().for_each(Replica::drain);
        replicas().all(|replica| replica.is_drained(&topics.metadata.nodes))
    })
    .await
}
