//! What a node of ours must have, for its data to stand for the whole cluster's.

use std::path::Path;

use chiplog_cluster::{Metadata, NodeId, Partition};

use crate::{Error, Result, adopt, some_of};

/// Fails unless each partition has one of these `nodes` in its ISR.
pub(crate) fn check_complete(metadata: &Metadata, nodes: &[NodeId]) -> Result<()> {
    let (mut absent, mut behind) = (Vec::new(), Vec::new());
    for (id, topic, partition) in metadata.partitions() {
        let name = format!("{}-{}", topic.name, id.index);
        if !nodes.iter().any(|node| partition.replicas.contains(node)) {
            absent.push(name);
        } else if !nodes.iter().any(|&node| is_complete(partition, node)) {
            behind.push(name);
        }
    }
    let node = Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(", ");
    let reason = if nodes.len() > 1 && absent.len() + behind.len() > 0 {
        let lacking = some_of(&[absent, behind].concat());
        format!(
            "none of the nodes {node} is in the ISR of {lacking}; give the data directories of the other nodes too"
        )
    } else if !absent.is_empty() {
        let cure = "an export takes the other nodes' directories too, but a backup needs a node with every partition, so add replicas with `chiplog cluster rebalance --replication-factor`";
        format!("node {node} has no replica of {}; {cure}", some_of(&absent))
    } else if !behind.is_empty() {
        let cure = "wait until the node has caught up, or, if the cluster is stopped, use the node that stopped last";
        format!("node {node} is not in the ISR of {}; {cure}", some_of(&behind))
    } else {
        return Ok(());
    };
    Err(Error::Refused(reason))
}

pub(crate) fn is_complete(partition: &Partition, node: NodeId) -> bool {
    partition.replicas == [node] || partition.isr.contains(&node)
}

/// Fails if the directory is still Kafka's, or is Kafka's again.
pub(crate) fn check_ours(dir: &Path) -> Result<()> {
    match adopt::is_kafkas(dir)? {
        true => Err(Error::Refused(format!(
            "{dir:?} is still Kafka's directory: chiplog has not served it since Kafka last ran on it; run `chiplog adopt` and `chiplog serve` on it first"
        ))),
        false => Ok(()),
    }
}
