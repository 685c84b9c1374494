//! The group coordinator.

use std::sync::Arc;

use chiplog_coordinator::{Groups, StoredOffset};
use chiplog_wire::Code;

use super::context::ShardContext;
use super::shards::Shards;
use crate::metadata::ConfigManager;
use crate::node::LocalNode;

pub(crate) struct GroupCoordinator {
    pub shards: Shards<Groups>,
}

impl GroupCoordinator {
    pub fn new(
        node: Arc<LocalNode>,
        context: Arc<ShardContext>,
        configs: Arc<ConfigManager>,
    ) -> Self {
        Self { shards: Shards::new(node, context, configs, |_| ()) }
    }

    /// Commits the offsets of a restored topic. They all belong to one shard, which must be here.
    pub async fn restore_offsets(&self, offsets: &[StoredOffset]) -> Result<(), Code> {
        let Some(first) = offsets.first() else { return Ok(()) };
        let restore = self.shards.of(&first.group).await?.call(|groups, effects| {
            offsets.iter().try_for_each(|offset| groups.restore_offset(offset, effects))
        });
        restore.await?
    }

    /// Deletes the offsets in topics that were deleted. Some offsets do not carry their topic's id,
    /// and would otherwise pass to the next topic of that name.
    pub async fn forget_deleted_topics(&self) {
        for slot in self.shards.all() {
            // A shard that cannot write has logged why, and tries again when its offsets next expire.
            let _ = slot.call(Groups::forget_deleted_topics).await;
        }
    }
}
