//! Which node this is, and whether it may act as a leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chiplog_cluster::{Lease, NodeId};
use chiplog_log::internal::DirectoryIdentity;
use chiplog_wire::Code;
use tokio::time::Instant;

pub(crate) struct LocalNode {
    pub id: NodeId,
    /// A new node learns its cluster id only when it joins.
    identity: DirectoryIdentity,
    lease: Arc<Lease>,
    is_shutting_down: AtomicBool,
}

/// What a leader is asked to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duty {
    /// To append a producer's batch. This ends when a controlled shutdown begins.
    Produce,
    /// Anything else. This goes on during a controlled shutdown, until another node leads.
    Serve,
}

impl LocalNode {
    pub fn new(identity: DirectoryIdentity, lease: Arc<Lease>) -> Self {
        Self { id: NodeId(identity.node_id()), identity, lease, is_shutting_down: false.into() }
    }

    pub fn cluster_id(&self) -> String {
        self.identity.cluster_id()
    }

    /// Whether this node may do `duty` for the partitions that its metadata says it leads.
    pub fn check_leadership(&self, duty: Duty) -> Result<(), Code> {
        let has_resigned = duty == Duty::Produce && self.is_shutting_down();
        if !has_resigned && self.holds_lease() { Ok(()) } else { Err(Code::NotLeaderOrFollower) }
    }

    /// Without its lease a node is cut off: its metadata may be old, and other nodes may lead.
    pub fn holds_lease(&self) -> bool {
        self.lease.holds()
    }

    /// When the lease ends unless it is renewed. A single broker's lease never ends.
    pub fn lease_end(&self) -> Option<Instant> {
        self.lease.end()
    }

    pub fn begin_controlled_shutdown(&self) {
        self.is_shutting_down.store(true, Relaxed);
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Relaxed)
    }
}
