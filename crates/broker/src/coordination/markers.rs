//! Writing transaction markers to the partitions that this node leads.

use std::sync::Arc;

use chiplog_coordinator::{Incarnation, Shard, Version};
use chiplog_log::Wait;
use chiplog_log::internal::End;
use chiplog_wire::Code;
use tokio::time::{Instant, timeout_at};

use super::groups::GroupCoordinator;
use super::storage::COMMIT_TIMEOUT;
use crate::api_error::ApiError;
use crate::inter_broker::MarkerWrite;
use crate::metadata::{ControllerChannel, MetadataCache, OFFSETS};
use crate::node::Duty;

pub(crate) struct MarkerWriter {
    metadata: Arc<MetadataCache>,
    controller: Arc<ControllerChannel>,
    groups: Arc<GroupCoordinator>,
}

impl MarkerWriter {
    pub fn new(
        metadata: Arc<MetadataCache>,
        controller: Arc<ControllerChannel>,
        groups: Arc<GroupCoordinator>,
    ) -> Self {
        Self { metadata, controller, groups }
    }

    /// Appends all `markers` and then waits for their high watermarks, so that they share their syncs.
    pub async fn write(&self, markers: &[MarkerWrite]) -> Vec<Result<(), ApiError>> {
        let (mut waits, mut outcomes) = (Vec::new(), Vec::new());
        for write in markers {
            waits.push(self.append(write).await);
        }
        let deadline = Instant::now() + self.controller.pace().stretch(COMMIT_TIMEOUT);
        for wait in waits {
            let written =
                async { Ok(timeout_at(deadline, wait?).await.or(Err(Code::RequestTimedOut))??) };
            outcomes.push(written.await);
        }
        outcomes
    }

    /// Appends a marker to one partition. It counts once the wait is over.
    async fn append(&self, write: &MarkerWrite) -> Result<Wait, ApiError> {
        let &MarkerWrite { place: (ref topic, index), producer, marker, version, stamp } = write;
        let Incarnation { id, epoch } = producer;
        let partition = self.metadata.load().partition(topic, index)?.clone();
        if partition.is_mirrored {
            // No transaction of this cluster's can have written to it, and its offsets are the source's.
            let log = partition.as_leader(Duty::Serve)?.create_log()?;
            return Ok(log.reach(End::HighWatermark, log.ends().start));
        }
        let append = || {
            let log = partition.as_leader(Duty::Serve)?.create_log_with_min_isr()?;
            let end = || match version {
                Version::One => log.end_transaction(id, epoch, marker),
                Version::Two => log.end_transaction_v2(id, epoch, marker),
            };
            let broker_epoch = |node| self.metadata.load().metadata.nodes.broker_epoch(node);
            let sender = stamp.zip(partition.as_leader(Duty::Serve)?.replica);
            let ticket = log.aside(|| match sender {
                Some((stamp, replica)) => {
                    replica.append_marker_unless_late(stamp, broker_epoch, end)
                }
                None => Some(end()),
            });
            let ticket = ticket.ok_or(Code::NotLeaderOrFollower)?;
            Ok(End::HighWatermark.wait_for(ticket.map_err(|error| partition.api_error(error))?))
        };
        let Some(slot) =
            (topic == OFFSETS).then(|| self.groups.shards.all().get(index as usize)).flatten()
        else {
            return append();
        };
        // In the shard's turn, so that it sees offsets and markers in the order of its log.
        slot.run(|groups, _| append().inspect(|_| groups.replay_marker(id, marker.committed)))
            .await?
            .0
    }
}
