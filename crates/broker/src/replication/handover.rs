//! Planned changes of leader. Each waits until the successor has all that the old leader took.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, NodeId, Replica};
use tokio::time::timeout;

use crate::disk::on_spare_thread;
use crate::metadata::{ChangeFeed, ControllerChannel};

/// How often a leader that takes no writes looks whether its followers have caught up.
pub(super) const CATCH_UP_POLL: Duration = Duration::from_millis(5);

/// Asks for the election of each successor that the metadata names, as soon as that loses nothing.
pub(crate) async fn complete_handovers(
    node: NodeId,
    mut feed: ChangeFeed,
    controller: &ControllerChannel,
) {
    let mut waiting = BTreeMap::new();
    loop {
        for id in feed.advance() {
            match feed.topics.replicated(id) {
                Some((placed, Ok(replica)))
                    if placed.leader == Some(node) && placed.successor.is_some() =>
                {
                    waiting.insert(id, replica.clone())
                }
                _ => waiting.remove(&id),
            };
        }
        if waiting.is_empty() {
            feed.changed().await;
            continue;
        }
        let (replicas, topics) = (Vec::from_iter(waiting.values().cloned()), feed.topics.clone());
        let commands: Vec<_> = on_spare_thread(move || {
            let nodes = &topics.metadata.nodes;
            let command = |r: &Arc<Replica>| Some(Command::Change(r.id(), r.hand_over(nodes)?));
            replicas.iter().filter_map(command).collect()
        })
        .await;
        if !commands.is_empty() {
            // A proposal that fails is made again in the next round.
            let _ = controller.propose(commands).await;
        }
        let _ = timeout(CATCH_UP_POLL, feed.changed()).await;
    }
}
