//! Describing, changing and deleting a share group's start offsets, on the group's coordinator.
//!
//! The offsets are in other shards than the group. So the group is held empty while they change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::NodeId;
use chiplog_coordinator::share::{ShareKey, Snapshot, StateRequest};
use chiplog_coordinator::{Catalog, SharedTopic};
use chiplog_wire::Code;
use futures_util::future::join_all;
use uuid::Uuid;

use super::states::ShareStore;
use crate::inquiry::Inquiry;
use crate::metadata::MetadataCache;

pub(crate) struct ShareOffsets {
    pub metadata: Arc<MetadataCache>,
    pub store: Arc<ShareStore>,
}

/// Where a group is to go on in one partition.
#[derive(Clone)]
pub(crate) struct StartOffset {
    pub topic: (Uuid, SharedTopic),
    pub partition: i32,
    pub offset: u64,
}

impl ShareOffsets {
    /// The name and the id of each topic that the group has read. `None` unless it is a share group.
    pub async fn topics(&self, group: &str) -> Result<Option<Vec<(String, Uuid)>>, Code> {
        let slot = self.store.groups.shards.of(group).await?;
        slot.call(|groups, effects| groups.share_topics(group, effects.catalog)).await
    }

    /// Every partition of this topic.
    pub fn keys(&self, group: &str, topic: Uuid) -> impl Iterator<Item = ShareKey> {
        let count = self.metadata.load().with_id(topic).map_or(0, |it| it.partitions.len() as i32);
        (0..count).map(move |partition| ShareKey { group: group.into(), topic, partition })
    }

    /// As they were last saved. This works on any node.
    pub async fn snapshots(&self, keys: &[ShareKey]) -> Vec<Result<Option<Snapshot>, Code>> {
        if self.store.states.all().is_empty() {
            return vec![Ok(None); keys.len()];
        }
        let requests = keys.iter().map(|key| (key.clone(), StateRequest::Describe)).collect();
        let answers = self.store.ask_all(requests).await.into_iter();
        answers.map(|answer| Ok(answer?.map(|standing| standing.snapshot))).collect()
    }

    /// The high watermarks of these partitions, as far as their leaders answer.
    pub async fn ends(&self, keys: &[ShareKey]) -> BTreeMap<(Uuid, i32), i64> {
        let (topics, peers, mut ends) =
            (self.metadata.load_full(), &self.store.peers, BTreeMap::new());
        let mut by_leader = BTreeMap::<NodeId, BTreeMap<String, BTreeSet<i32>>>::new();
        for &ShareKey { topic: id, partition: index, .. } in keys {
            let Ok(topic) = topics.with_id(id) else { continue };
            let Ok(partition) = topic.partition(index) else { continue };
            match partition.leader.filter(|&leader| leader != peers.node) {
                Some(leader) => {
                    _ = by_leader
                        .entry(leader)
                        .or_default()
                        .entry(topic.name.to_string())
                        .or_default()
                        .insert(index)
                }
                None => ends.extend(partition.leader_extent().map(|it| ((id, index), it.end))),
            }
        }
        let asked = by_leader
            .into_iter()
            .map(|(node, all)| peers.brokers.inquire(node, Inquiry::Ends(all)));
        type Extents = BTreeMap<i32, Range<i64>>;
        let theirs: Vec<Option<BTreeMap<String, Extents>>> = join_all(asked).await;
        for (name, extents) in theirs.into_iter().flatten().flatten() {
            let Some((id, _)) = topics.topic(&name) else { continue };
            ends.extend(extents.into_iter().map(|(index, extent)| ((id, index), extent.end)));
        }
        ends
    }

    /// For an empty group, which is created if need be. `request` says how firmly each offset is set.
    pub async fn set(
        &self,
        group: &str,
        offsets: &[StartOffset],
        request: fn(u64) -> StateRequest,
    ) -> Result<Vec<Result<u64, Code>>, Code> {
        let slot = self.store.groups.shards.of(group).await?;
        let topics = offsets.iter().map(|it| it.topic.clone()).collect();
        slot.call(|groups, effects| groups.hold_share_group(group, Some(topics), effects))
            .await??;
        let request = |it: &StartOffset| {
            (
                ShareKey { group: group.into(), topic: it.topic.0, partition: it.partition },
                request(it.offset),
            )
        };
        let answers = self.store.ask_all(offsets.iter().map(request).collect()).await;
        slot.call(|groups, effects| groups.release_share_group(group, &[], effects)).await?;
        Ok(answers
            .into_iter()
            .map(|it| Ok(it?.ok_or(Code::UnknownServerError)?.snapshot.start))
            .collect())
    }

    /// Deletes an empty group's offsets in these topics.
    pub async fn delete(&self, group: &str, topics: &[Uuid]) -> Result<(), Code> {
        let slot = self.store.groups.shards.of(group).await?;
        slot.call(|groups, effects| groups.hold_share_group(group, None, effects)).await??;
        let keys = topics.iter().flat_map(|&topic| self.keys(group, topic));
        let answers =
            self.store.ask_all(keys.map(|key| (key, StateRequest::Delete)).collect()).await;
        let deleted = answers.into_iter().try_for_each(|answer| answer.map(drop));
        let gone = if deleted.is_ok() { topics } else { &[] };
        slot.call(|groups, effects| groups.release_share_group(group, gone, effects)).await?;
        deleted
    }

    /// Deletes an empty group with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<(), Code> {
        let topics = self.topics(group).await?.ok_or(Code::GroupIdNotFound)?;
        self.delete(group, &Vec::from_iter(topics.into_iter().map(|(_, id)| id))).await?;
        let slot = self.store.groups.shards.of(group).await?;
        slot.call(|groups, effects| groups.delete_share_group(group, effects)).await?
    }
}
