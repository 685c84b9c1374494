//! What a node of ours must have, for its data to stand for the whole cluster's.

use std::path::Path;

use chiplog_cluster::{Metadata, NodeId};

use crate::{Error, Result, adopt, some_of};

/// Fails unless `node` has every partition, and is in sync.
pub(crate) fn check_complete(metadata: &Metadata, node: NodeId) -> Result<()> {
    let (mut absent, mut behind) = (Vec::new(), Vec::new());
    for (id, topic, partition) in metadata.partitions() {
        let name = format!("{}-{}", topic.name, id.index);
        if !partition.replicas.contains(&node) {
            absent.push(name);
        } else if partition.replicas.len() > 1 && !partition.in_sync.contains(&node) {
            behind.push(name);
        }
    }
    let reason = if !absent.is_empty() {
        let cure = "give it a replica of every partition with `chiplog cluster rebalance --replication-factor`";
        format!("node {node} lacks {}; {cure}", some_of(&absent))
    } else if !behind.is_empty() {
        let cure =
            "wait until it is, or, if the cluster is stopped, take the node that stopped last";
        format!("node {node} is not in sync for {}; {cure}", some_of(&behind))
    } else {
        return Ok(());
    };
    Err(Error::Refused(reason))
}

/// Fails if the directory is still Kafka's, or is Kafka's again.
pub(crate) fn check_ours(dir: &Path) -> Result<()> {
    match adopt::is_kafkas(dir)? {
        true => Err(Error::Refused(format!(
            "{dir:?} is Kafka's until chiplog has adopted and served it"
        ))),
        false => Ok(()),
    }
}
