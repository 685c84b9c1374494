//! Why the state machine refuses a command.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("the topic already exists")]
    Exists,
    #[error(
        "the name differs from an existing topic's only in '.' and '_', which look the same in metrics"
    )]
    Collides,
    #[error("the topic or partition does not exist")]
    Unknown,
    #[error("the topic has {0} partitions already, and can only get more")]
    NotMore(usize),
    #[error("there can be at most {0} {1}")]
    TooMany(usize, String),
    #[error("the replication factor must be from 1 to {0}, the number of nodes")]
    ReplicationFactor(usize),
    #[error("{0}")]
    Assignment(String),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    Bucket(String),
    #[error("{0}")]
    Mirror(String),
    #[error("the metadata changed while the request was in progress; try again")]
    Stale,
    #[error("the cluster has no node {0}")]
    NoSuchNode(NodeId),
    #[error("node {0} is in the cluster already")]
    NodeExists(NodeId),
    #[error("node {0} still has replicas of {1} partitions")]
    NodeInUse(NodeId, usize),
    #[error("the last node cannot be removed")]
    LastNode,
    #[error("the partition needs no election")]
    ElectionNotNeeded,
    #[error("no replica that could lead is up and in the ISR")]
    NoCandidate,
    #[error("the partition is not being reassigned")]
    #[serde(rename = "NotMoving")]
    NoReassignment,
}
