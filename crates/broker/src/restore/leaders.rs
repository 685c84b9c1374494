//! This node's leaders, as a restore point's round sees them.

use chiplog_cluster::PartitionId;
use chiplog_cluster::points::{Leaders, Leadership, LedLog};
use chiplog_log::Offset;

use crate::metadata::MetadataCache;
use crate::node::Duty;

impl Leaders for MetadataCache {
    fn find(&self, id: PartitionId) -> Option<Leadership> {
        let topics = self.load();
        let partition = topics.find(id).filter(|partition| partition.local_leader.is_some())?;
        let log = match partition.opened() {
            Some(_) => partition
                .as_leader(Duty::Serve)
                .ok()
                .and_then(|led| led.replica)
                .cloned()
                .map(LedLog::Open),
            None if partition.hosted.is_none() => None,
            None => {
                let offsets = partition.leader_extent().ok();
                offsets.map(|it| LedLog::Closed(Offset(it.start as u64)..Offset(it.end as u64)))
            }
        };
        Some(Leadership { epoch: partition.leader_epoch, has_min_isr: partition.has_min_isr, log })
    }
}
