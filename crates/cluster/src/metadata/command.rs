//! What can be asked of the state machine, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chiplog_log::Id;
use chiplog_security::rules::Rule;
use chiplog_security::sasl::User;
use serde::{Deserialize, Serialize};

use super::{
    Configs, Defaults, Endpoints, NodeId, Outline, PartitionId, Reach, Restore, Run, Standing,
};

/// The newest version of commands that this build applies. Each node registers its own, and a
/// command of a later version may be proposed only once every node has that version.
///
/// Placement and elections are part of applying a command, so changing them takes a new version, and
/// so does a new topic config. An older build passes over fields that it does not know. So from
/// the first such command on, a node must write both of its files in a later format, and refuse
/// peers that speak only the older versions of the handshake.
pub const VERSION: u32 = 2;

/// A change. Whoever submits one has checked names and configs; what is checked here is what
/// depends on the state. Any of them may arrive late, or twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Topic` and `Node`")]
pub enum Command {
    /// Adds a topic.
    CreateTopic { name: String, id: Id, layout: Layout, configs: Configs },
    /// Replaces a topic's configs, if they are still as they were `before`.
    SetConfigs { id: Id, before: Configs, after: Configs },
    /// The same for the configs of the whole cluster.
    SetClusterConfigs { before: Configs, after: Configs },
    /// Adds partitions to a topic, so that it has this many. The new ones may come with their nodes.
    Grow { id: Id, partitions: u32, replicas: Option<Vec<Vec<NodeId>>> },
    /// Removes a topic, and remembers that its directories must go.
    DeleteTopic(Id),
    /// These topics' directories are gone from this node.
    FinishDeletions { node: NodeId, topics: BTreeSet<Id> },
    /// Reserves producer ids that will never be given out again.
    AllocateProducerIds,
    /// Lets a node join.
    Admit { node: NodeId, peer: String },
    /// Takes out a node that has no replicas.
    Remove(NodeId),
    /// A node has started.
    Register(Box<Registration>),
    /// A node has fallen silent, is heard again, or is stopping.
    Stand { node: NodeId, run: Run, standing: Standing },
    /// Changes one partition.
    Change(PartitionId, Change),
    /// Replaces a user's credentials, if they are still as they were `before`. Without any, there is no such user.
    SetUser { name: String, before: User, after: User, decoy_key: [u8; 16] },
    /// The restore has come this far. It never goes back.
    NoteRestore(Restore),
    /// Adds an access rule.
    AddRule(Rule),
    /// Takes out these.
    RemoveRules(Vec<Rule>),
    /// Stands for what a later release brings.
    #[cfg(test)]
    OfTheNextVersion,
}

impl Command {
    /// What an operator or a client asked for, without any secret. `None` for the nodes' own commands.
    pub(crate) fn admin_summary(&self) -> Option<String> {
        Some(match self {
            Self::CreateTopic { name, .. } => format!("creating the topic {name:?}"),
            Self::SetConfigs { id, after, .. } => {
                format!("the configs {after:?} of the topic with id {id}")
            }
            Self::SetClusterConfigs { after, .. } => format!("the cluster's configs {after:?}"),
            Self::Grow { id, .. } => format!("more partitions for the topic with id {id}"),
            Self::DeleteTopic(id) => format!("deleting the topic with id {id}"),
            Self::Admit { node, .. } => format!("adding node {node}"),
            Self::Remove(node) => format!("removing node {node}"),
            Self::SetUser { name, .. } => format!("a change to the user {name:?}"),
            Self::AddRule(_) | Self::RemoveRules(_) => "a change to the access rules".into(),
            _ => return None,
        })
    }

    /// The [`VERSION`] that a node needs to apply it.
    pub(crate) fn version(&self) -> u32 {
        match self {
            #[cfg(test)]
            Self::OfTheNextVersion => VERSION + 1,
            _ => 2,
        }
    }
}

/// Where a new topic's replicas go.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Layout {
    /// Evenly over the nodes.
    Even { partitions: u32, replicas: u16 },
    /// On these nodes, for each partition.
    Given(Vec<Vec<NodeId>>),
}

/// What a node says of itself when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// Who it is.
    pub node: NodeId,
    /// This run of it.
    pub run: Run,
    /// The run that the metadata has for it now.
    pub replaces: Option<Run>,
    /// Whether its directory is as that run left it, and not another or an older copy.
    pub has_same_disk: bool,
    /// Whether that run stopped cleanly.
    pub was_clean: bool,
    /// For each topic, the partitions that it should have a directory of, and has not.
    pub missing: BTreeMap<Id, BTreeSet<u32>>,
    /// Where clients reach it.
    pub endpoints: Endpoints,
    /// The nodes that it was told of, itself included, with their peer addresses.
    pub listed: BTreeMap<NodeId, String>,
    /// Whether a topic without a `durability` of its own is `cached` there.
    pub caches: bool,
    /// Its settings for topics.
    pub defaults: Defaults,
    /// Its [`VERSION`].
    pub version: u32,
}

/// A change to one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields as in `Partition`")]
pub enum Change {
    /// The leader names the replicas that are in sync, each with the run in which it saw that.
    InSync { version: u64, members: Vec<(NodeId, Run)> },
    /// This replica is damaged, or too far behind to go on, and must be copied afresh.
    Discard { epoch: i32, node: NodeId },
    /// A replica that crashed says how far it reaches, or that it cannot be opened.
    Claim { epoch: i32, node: NodeId, run: Run, reach: Reach },
    /// A replica says how its log stands, so that an unverified one can be compared with it.
    Outline { epoch: i32, node: NodeId, run: Run, log: Outline },
    /// This replica has committed records that its leader lacks. That stops the partition.
    /// `last_epoch` is that of its last record, which the metadata may have forgotten.
    Dispute { epoch: i32, node: NodeId, last_epoch: i32 },
    /// The leader takes no writes, and its followers have all that it took. So its successor leads.
    HandOver { version: u64 },
    /// Has the leader hand over to the first replica.
    ElectPreferred,
    /// Has any live replica lead, if none leads. That may lose records.
    ElectUnclean,
    /// Moves the partition to these nodes, or gives up the move that is under way.
    Reassign(Option<Vec<NodeId>>),
}

/// What a command did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// What it says.
    Done,
    /// It reserved these.
    ProducerIds(Range<i64>),
}

/// One for each command of a proposal.
pub(crate) type Outcomes = Vec<Result<Outcome, Refusal>>;

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("it already exists")]
    Exists,
    #[error("another topic differs from it only in '.' and '_', which look the same in metrics")]
    Collides,
    #[error("it does not exist")]
    Unknown,
    #[error("it has {0} partitions already, and can only get more")]
    NotMore(usize),
    #[error("there can be at most {0} {1}")]
    TooMany(usize, String),
    #[error("the replication factor must be from 1 to {0}, the number of nodes")]
    ReplicationFactor(usize),
    #[error("{0}")]
    Assignment(String),
    #[error("it has changed meanwhile")]
    Stale,
    #[error("the cluster has no node {0}")]
    NoSuchNode(NodeId),
    #[error("node {0} is in the cluster already")]
    NodeExists(NodeId),
    #[error("node {0} still has replicas of {1} partitions")]
    NodeInUse(NodeId, usize),
    #[error("the last node cannot be removed")]
    LastNode,
    #[error("it needs no election")]
    ElectionNotNeeded,
    #[error("no replica that could lead is up and in sync")]
    NoCandidate,
    #[error("it is not being reassigned")]
    NotMoving,
}
