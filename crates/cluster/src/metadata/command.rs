//! The commands that the controller takes, and their outcomes.

use std::collections::BTreeSet;
use std::ops::Range;

use chiplog_bucket::{OwnershipChange, PointId, RemoteLogChange};
use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::{self, User};
use serde::{Deserialize, Serialize};

use super::{
    BrokerEpoch, ConfigOwner, Configs, Fencing, Layout, MirrorChange, NodeId, PartitionChange,
    PartitionId, Refusal, Registration, Restore, Seed,
};

/// The newest version of commands that this build applies. Each node registers its version, and a
/// command of a later version may be proposed only once every node has that version.
///
/// A new command, record or topic config takes a new version. New rules for placement and elections
/// do not, because only the controller applies them. An older build ignores fields that it does not know. From the first
/// command of a new version on, a node must therefore write both state files in a later format, and
/// refuse peers that speak only older versions of the handshake.
pub const VERSION: u32 = 2;

/// A change to the metadata. Any command may arrive late, or twice.
///
/// The submitter checks names and configs. The controller checks only what depends on the metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Topic` and `Node`")]
pub enum Command {
    /// Adds a topic.
    CreateTopic { name: String, id: Id, layout: Layout, configs: Configs },
    /// Replaces a topic's configs, if they still equal `before`.
    SetConfigs { id: Id, before: Configs, after: Configs },
    /// Replaces the [cluster-wide configs](super::Metadata::cluster_configs), if they still equal
    /// `before`.
    SetClusterConfigs { before: Configs, after: Configs },
    /// Replaces the configs of a node, a group or a subscription, if they still equal `before`.
    SetDynamicConfigs { owner: ConfigOwner, before: Configs, after: Configs },
    /// Grows a topic to this many partitions. `replicas` may say where the new partitions go.
    #[serde(rename = "Grow")]
    CreatePartitions { id: Id, partitions: u32, replicas: Option<Vec<Vec<NodeId>>> },
    /// Removes a topic, and records that the nodes must delete its directories.
    DeleteTopic(Id),
    /// Records that `node` has deleted the directories of these topics.
    FinishDeletions { node: NodeId, topics: BTreeSet<Id> },
    /// Reserves a block of producer ids, which will never be given out again.
    AllocateProducerIds,
    /// Allows a node to join.
    #[serde(rename = "Admit")]
    AddNode { node: NodeId, peer: String },
    /// Removes a node that has no replicas.
    #[serde(rename = "Remove")]
    RemoveNode(NodeId),
    /// Registers a node that has started. The node is fenced until the controller unfences it.
    Register(Box<Registration>),
    /// Fences or unfences a node, or records its controlled shutdown.
    #[serde(rename = "Stand")]
    SetFencing {
        node: NodeId,
        #[serde(rename = "run")]
        broker_epoch: BrokerEpoch,
        #[serde(rename = "standing")]
        fencing: Fencing,
    },
    /// Says that a node shuts down as soon as a restore point has been made.
    AnnounceStop { node: NodeId, broker_epoch: BrokerEpoch },
    /// Changes one partition.
    Change(PartitionId, PartitionChange),
    /// Changes the cluster's hold on the prefix at `url`.
    ChangeOwnership { url: String, change: OwnershipChange },
    /// Changes a partition's history in the bucket, or its log start offset.
    ChangeRemoteLog { partition: PartitionId, leader_epoch: i32, change: Box<RemoteLogChange> },
    /// Adds a topic that has the records of a restore point.
    RestoreTopic(Box<TopicRestore>),
    /// Records that the leader of a restored partition has made its log.
    FinishSeed { partition: PartitionId, leader_epoch: i32 },
    /// Begins to take these deleted topics out of the bucket.
    Purge(BTreeSet<Id>),
    /// Records that the bucket has nothing of them.
    FinishPurge(BTreeSet<Id>),
    /// Changes the mirror with this name.
    ChangeMirror(String, Box<MirrorChange>),
    /// Replaces a user's credentials, if they still equal `before`. A user without credentials does
    /// not exist.
    SetUser { name: String, before: User, after: User, decoy_key: [u8; 16] },
    /// Moves a restore on to this stage. It never moves back.
    #[serde(rename = "NoteRestore")]
    AdvanceRestore(Restore),
    /// Adds an ACL.
    #[serde(rename = "AddRule")]
    CreateAcl(Acl),
    /// Removes these ACLs.
    #[serde(rename = "RemoveRules")]
    DeleteAcls(Vec<Acl>),
    /// Stands in for a command that a later release adds.
    #[cfg(test)]
    OfTheNextVersion,
}

/// A topic that is to be restored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Topic` and `Partition`")]
pub struct TopicRestore {
    pub name: String,
    pub id: Id,
    pub configs: Configs,
    pub source: PointId,
    pub ancestors: Vec<Id>,
    pub replicas: usize,
    /// For each partition, with its leader epoch at that point.
    pub seeds: Vec<(Seed, i32)>,
}

impl Command {
    /// A [`SetUser`](Self::SetUser) with a random decoy key.
    pub fn set_user(name: &str, before: User, after: User) -> Self {
        Self::SetUser { name: name.into(), before, after, decoy_key: sasl::random() }
    }

    /// Describes what an operator or a client asked for, without any secret. `None` for commands
    /// that the nodes issue themselves.
    pub(crate) fn admin_summary(&self) -> Option<String> {
        Some(match self {
            Self::CreateTopic { name, .. } => format!("creating the topic {name:?}"),
            Self::SetConfigs { id, after, .. } => {
                format!("setting the configs {after:?} on the topic with id {id}")
            }
            Self::SetClusterConfigs { after, .. } => {
                format!("setting the cluster's configs to {after:?}")
            }
            Self::SetDynamicConfigs { owner, after, .. } => {
                format!("setting the configs {after:?} on {owner:?}")
            }
            Self::CreatePartitions { id, .. } => {
                format!("adding partitions to the topic with id {id}")
            }
            Self::DeleteTopic(id) => format!("deleting the topic with id {id}"),
            Self::RestoreTopic(topic) => format!("restoring the topic {:?}", topic.name),
            Self::Purge(topics) => format!("purging the topics with the ids {topics:?}"),
            Self::ChangeMirror(name, change) => match **change {
                MirrorChange::Start { .. } => format!("starting the mirror {name:?}"),
                MirrorChange::Stop => format!("stopping the mirror {name:?}"),
                MirrorChange::Promote { .. } => format!("promoting topics of the mirror {name:?}"),
                _ => return None,
            },
            Self::AddNode { node, .. } => format!("adding node {node}"),
            Self::RemoveNode(node) => format!("removing node {node}"),
            Self::SetUser { name, .. } => format!("changing the user {name:?}"),
            Self::CreateAcl(_) | Self::DeleteAcls(_) => "changing the ACLs".into(),
            _ => return None,
        })
    }

    /// The [`VERSION`] that a node needs to apply this command.
    pub(crate) fn version(&self) -> u32 {
        match self {
            #[cfg(test)]
            Self::OfTheNextVersion => VERSION + 1,
            _ => 2,
        }
    }
}

/// The result of a command that was applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutcome {
    /// The command has no result to return.
    Done,
    /// The producer ids that were reserved.
    ProducerIds(Range<i64>),
}

/// One result for each command of a proposal.
pub(crate) type CommandOutcomes = Vec<Result<CommandOutcome, Refusal>>;
