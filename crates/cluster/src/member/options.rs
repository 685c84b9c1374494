//! A member's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use crate::peers::Protection;
use crate::{Defaults, Endpoints, NodeId, Timing};

/// The settings that a member starts with.
pub struct MemberOptions {
    /// The nodes, this one included, with their peer addresses. Empty for a single broker.
    pub listed: BTreeMap<NodeId, String>,
    /// A socket that is bound to this node's peer address.
    pub socket: Option<std::net::TcpListener>,
    /// What protects the connections to peers.
    pub protection: Arc<Protection>,
    /// The timeouts, which must be the same on all nodes.
    pub timing: Timing,
    /// This node's topic defaults.
    pub defaults: Defaults,
    /// The addresses at which clients reach this node.
    pub endpoints: Endpoints,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Whether topics without a `durability` of their own are `cached` on this node.
    pub caches: bool,
    /// The topics whose partitions get directories only on first use, unless they are replicated.
    pub dormant_topics: &'static [&'static str],
    /// Set if the node was adopted together with the other brokers of its Kafka cluster.
    pub adopted: Option<Adopted>,
}

/// What a node knows of a cluster that was adopted whole, before it has the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adopted {
    /// What the cluster's [`Origin`](crate::Origin) must have for a directory id.
    pub origin: Id,
    /// Whether Kafka shut this broker down cleanly.
    pub was_clean: bool,
}
