//! Which replica a consumer reads from: the leader, or a follower in its own rack (KIP-392).

use std::sync::Arc;

use chiplog_cluster::{NodeId, Nodes, Replica};
use chiplog_log::Offset;
use chiplog_log::internal::LeaderEpoch;
use chiplog_record::OffsetExt;
use chiplog_wire::messages::FetchRequest;

use super::target::FetchTarget;
use crate::api::Call;
use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;
use crate::node::Duty;

/// The replica id with which Kafka's tools ask any replica.
const DEBUGGING: i32 = -2;

/// Where the consumer of one fetch is, seen from this node.
#[derive(Default)]
pub(super) enum ReaderPlace {
    /// It reads from leaders.
    #[default]
    Anywhere,
    /// It is in this node's rack, so it may read from followers here.
    Here,
    /// It is in the rack of these other nodes.
    Beside(Vec<NodeId>),
}

impl ReaderPlace {
    pub fn of(call: Call<'_>, request: &FetchRequest, nodes: &Nodes) -> Self {
        let rack = Some(request.rack_id.as_str());
        if [request.replica_id.0, request.replica_state.replica_id.0].contains(&DEBUGGING) {
            Self::Here
        } else if request.rack_id.is_empty() || !call.settings().cluster.reads_by_rack {
            Self::Anywhere
        } else if nodes.rack(call.node().id) == rack {
            Self::Here
        } else {
            let is_near =
                |&node: &NodeId| nodes.rack(node) == rack && call.caller.reaches(nodes, node);
            Self::Beside(nodes.unfenced().filter(is_near).collect())
        }
    }

    /// This node's follower, if the consumer may read from it.
    pub fn follower<'a>(&self, partition: &'a PartitionSnapshot) -> Option<&'a Arc<Replica>> {
        matches!(self, Self::Here).then(|| partition.as_follower()).flatten()
    }

    /// That follower, or the leader. `None` while the leader has no files.
    pub fn replica<'a>(
        &self,
        partition: &'a PartitionSnapshot,
    ) -> Result<Option<&'a Arc<Replica>>, ApiError> {
        match self.follower(partition) {
            Some(follower) => Ok(Some(follower)),
            None => Ok(partition.as_leader(Duty::Serve)?.replica),
        }
    }

    /// Where the `leader` sends the consumer. It keeps one that a follower would send back.
    pub fn better_replica(&self, leader: &Replica, target: &FetchTarget) -> Option<NodeId> {
        let Self::Beside(nearby) = self else { return None };
        let offset = Offset::from_raw(target.offset)?;
        let agrees =
            |last| leader.log().epoch_end(last).is_some_and(|it| it.0 == last && it.1 >= offset);
        let is_sound = LeaderEpoch::from_raw(target.last_epoch).is_none_or(agrees);
        leader
            .follower_for_reader(nearby, offset)
            .filter(|_| is_sound && offset >= leader.log_start())
    }
}
