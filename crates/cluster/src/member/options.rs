//! A member's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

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
}
