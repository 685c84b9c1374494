//! Adopting each broker of a stopped Kafka cluster, with its replicas where they are.
//!
//! One broker *founds* the cluster: its first start writes the metadata. The others start without
//! any, and get it from the founder. They refuse a founder that was adopted from other metadata.

use std::collections::BTreeSet;
use std::path::Path;

use chiplog_cluster::{Adopted, NodeId, Partition};
use chiplog_log::internal::Id;
use chiplog_log::internal::transfer::KRAFT;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::AdoptOptions;
use super::broker::KafkaBroker;
use crate::kraft::{KraftImage, KraftPartition};
use crate::{Error, Result};

/// One broker's part in a cluster that is adopted whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterPart {
    pub(super) node: Adopted,
    /// The broker that must run before any other can join.
    pub founder: NodeId,
    /// The brokers that some partition may have to be led by.
    pub needed: BTreeSet<NodeId>,
}

impl ClusterPart {
    /// `image` is from the metadata log in `kraft`.
    pub(super) fn new(
        broker: &KafkaBroker,
        image: &KraftImage,
        kraft: &Path,
        options: &AdoptOptions,
    ) -> Result<Self> {
        if options.settings.is_none() {
            return Err(Error::Refused(
                "--whole-cluster needs --config with this broker's server.properties".into(),
            ));
        }
        let own = broker.first().path().join(KRAFT);
        if own.is_dir() && options.metadata_dir.is_some() {
            let (newer, end) = KraftImage::read_to_end(&own)?;
            if end > KraftImage::read_to_end(kraft)?.1 && newer != *image {
                return Err(Error::Refused(format!(
                    "{own:?} is newer than {kraft:?}; give every broker a copy of the newest metadata log with --metadata-dir"
                )));
            }
        }
        let partitions = image.topics.values().flat_map(|topic| topic.partitions.values());
        let needed =
            BTreeSet::from_iter(partitions.flat_map(KraftPartition::complete).copied().map(NodeId));
        let any = image.brokers.keys().next().copied().unwrap_or(broker.first().node_id());
        let founder = needed.first().copied().unwrap_or(NodeId(any));
        let digest = Sha256::digest(format!("{} {:?}", broker.first().cluster_id(), image.topics));
        let origin = Id(std::array::from_fn(|index| digest[index]));
        Ok(Self { node: Adopted { origin, was_clean: broker.was_clean() }, founder, needed })
    }

    /// Fails unless `--cluster` has `listed` every broker that is needed.
    pub(super) fn check_listed(&self, listed: &BTreeSet<NodeId>) -> Result<()> {
        let absent = self.needed.iter().chain([&self.founder]).find(|node| !listed.contains(node));
        absent.map_or(Ok(()), |node| {
            Err(Error::Refused(format!(
                "this broker was adopted with --whole-cluster, and --cluster does not list node {node}; list every broker of the Kafka cluster"
            )))
        })
    }
}

/// Every broker that has a replica.
pub(super) fn brokers(image: &KraftImage) -> BTreeSet<NodeId> {
    let partitions = image.topics.values().flat_map(|topic| topic.partitions.values());
    partitions.flat_map(|partition| &partition.replicas).copied().map(NodeId).collect()
}

/// It has no leader until a member of its ISR has started.
pub(super) fn in_place(kafkas: &KraftPartition) -> Partition {
    let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect();
    Partition {
        replicas: nodes(&kafkas.replicas),
        isr: nodes(kafkas.complete()),
        leader_epoch: kafkas.leader_epoch,
        // Any of them may have been copied from another broker, with gaps in its last segment too.
        was_replicated: true,
        ..Partition::default()
    }
}
