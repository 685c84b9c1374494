//! What an operator's requests need to restore a topic, or to follow a purge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::restore::{TopicPlan, TopicQuery};
use chiplog_cluster::{Metadata, NodeId};
use chiplog_coordinator::share::{ShareKey, StateRequest};
use chiplog_coordinator::{StoredOffset, partition_for};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use chiplog_wire::Code;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::points::RestorePoints;
use crate::api_error::ApiError;
use crate::coordination::GroupCoordinator;
use crate::inter_broker::InterBrokerClient;
use crate::share::ShareOffsets;

/// An answer waits so long for work that goes on in the background.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct TopicRestorer {
    pub node: NodeId,
    /// `None` unless this node has a bucket.
    pub points: Option<Arc<RestorePoints>>,
    pub groups: Arc<GroupCoordinator>,
    pub shares: Arc<ShareOffsets>,
    pub brokers: Arc<InterBrokerClient>,
}

impl TopicRestorer {
    pub fn points(&self) -> Result<&Arc<RestorePoints>, ApiError> {
        let reason = "this broker has no restore points, because it was started without --bucket";
        self.points.as_ref().ok_or_else(|| ApiError::new(Code::InvalidRequest, reason))
    }

    /// By the cluster's clock, if this node has a bucket.
    pub fn time(&self) -> Timestamp {
        self.points.as_ref().map_or_else(Timestamp::now, |points| points.dirs.time())
    }

    /// This changes nothing.
    pub async fn plan(&self, query: TopicQuery) -> Result<TopicPlan, ApiError> {
        let points = self.points()?;
        let (catalog, present) =
            (points.tiering.catalog.clone(), points.metadata.load().metadata.clone());
        let now = self.time();
        let plan = async move { query.plan(&catalog, &present, now).await };
        Ok(points.on_bucket_threads(plan).await.ok_or(Code::NotController)??)
    }

    /// Gives the groups these offsets in the topic with this `id`, which need not exist yet.
    pub async fn restore_offsets(&self, offsets: &[StoredOffset], id: Id) -> Result<(), ApiError> {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for offset in offsets {
            self.groups.shards.of(&offset.group).await?;
            let shard = partition_for(&offset.group, self.groups.shards.all().len());
            let topic_id = Some(Uuid::from_bytes(id.0));
            by_shard.entry(shard).or_default().push(StoredOffset { topic_id, ..offset.clone() });
        }
        let all = try_join_all(Vec::from_iter(
            by_shard.values().map(|offsets| self.restore_in_shard(offsets)),
        ));
        all.await.map(drop)
    }

    /// The same for share groups.
    pub async fn restore_start_offsets(
        &self,
        offsets: Vec<(ShareKey, u64)>,
        id: Id,
    ) -> Result<(), ApiError> {
        let request = |(key, start)| {
            (ShareKey { topic: Uuid::from_bytes(id.0), ..key }, StateRequest::Follow(start))
        };
        let answers = self.shares.store.ask_all(offsets.into_iter().map(request).collect()).await;
        let reason = "the share groups' offsets cannot be stored now; try again, or give --as";
        answers
            .into_iter()
            .try_for_each(|answer| answer.map(drop).map_err(|code| ApiError::new(code, reason)))
    }

    /// Returns false if the metadata has not come to be as `is_wanted` within a while.
    pub async fn await_metadata(
        &self,
        is_wanted: impl Fn(&Metadata) -> bool,
    ) -> Result<bool, ApiError> {
        let metadata = &self.points()?.metadata;
        let mut changes = metadata.changes();
        let wait = async {
            while !is_wanted(&metadata.load().metadata) && changes.changed().await.is_ok() {}
        };
        Ok(timeout(PATIENCE, wait).await.is_ok())
    }

    async fn restore_in_shard(&self, offsets: &[StoredOffset]) -> Result<(), ApiError> {
        let group = &offsets[0].group;
        let restore = async || match self.groups.shards.coordinator_of(group).await? {
            node if node == self.node => self.groups.restore_offsets(offsets).await,
            node => self.brokers.restore_offsets(node, offsets).await,
        };
        let keep_trying = async {
            while restore().await.is_err() {
                sleep(RETRY).await;
            }
        };
        timeout(PATIENCE / 2, keep_trying).await.map_err(|_| {
            let reason = "a group's coordinator is not available, so its offsets cannot be restored; try again, or give --as";
            ApiError::new(Code::CoordinatorNotAvailable, reason)
        })
    }
}
