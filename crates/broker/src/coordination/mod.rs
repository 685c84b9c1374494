//! The group, share and transaction coordinators. Each drives one state machine of `chiplog_coordinator`,
//! a shard, for each partition of its internal topic.

mod completion;
mod context;
mod groups;
mod markers;
mod producer_ids;
mod shards;
mod slot;
mod storage;
mod transactions;

use std::sync::Arc;

use chiplog_coordinator::share::ShareStates;

pub(crate) use self::completion::MarkerSender;
pub(crate) use self::context::ShardContext;
pub(crate) use self::groups::GroupCoordinator;
pub(crate) use self::markers::MarkerWriter;
pub(crate) use self::producer_ids::ProducerIdManager;
pub(crate) use self::slot::Parked;
pub(crate) use self::storage::check_internal_config;
pub(crate) use self::transactions::TransactionCoordinator;
use crate::metadata::{ConfigManager, MetadataCache};
use crate::node::LocalNode;

/// It has no work besides that of its shards.
pub(crate) type ShareCoordinator = shards::Shards<ShareStates>;

impl ShareCoordinator {
    pub fn of_shares(
        node: Arc<LocalNode>,
        context: Arc<ShardContext>,
        configs: Arc<ConfigManager>,
    ) -> Self {
        Self::new(node, context, configs, |_| ())
    }
}

/// Starts the shards as soon as their topics exist, because sessions and transactions time out
/// whether or not a client asks. Also tells the groups of topics that were deleted through other nodes.
pub(crate) async fn follow_metadata(
    metadata: &MetadataCache,
    groups: &GroupCoordinator,
    transactions: &TransactionCoordinator,
    shares: &ShareCoordinator,
) {
    let (mut changes, mut deletions) = (metadata.changes(), 0);
    loop {
        groups.shards.all();
        transactions.shards.all();
        shares.all();
        if std::mem::replace(&mut deletions, metadata.load().deletions) != deletions {
            groups.forget_deleted_topics().await;
        }
        let Ok(()) = changes.changed().await else { return };
    }
}
