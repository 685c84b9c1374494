//! What the mirrors ask of the rest of the broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Configs, Metadata, NodeId, PartitionId, Topic};
use chiplog_coordinator::share::StateRequest;
use chiplog_coordinator::{OffsetAndMetadata, SharedTopic, StoredOffset, partition_for};
use chiplog_log::internal::{Id, PartitionLog};
use chiplog_log::{LogName, Offset, Timestamp};
use chiplog_mirror::messages::NodeReport;
use chiplog_mirror::{Host, Led, MirroredOffset};
use chiplog_wire::Code;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use super::MirrorHost;
use crate::disk::{common_disk, on_disk_thread};
use crate::inter_broker::InterBrokerRequest;
use crate::metadata::INTERNAL;
use crate::share::StartOffset;

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(8);
/// One append to a shard's log has at most so many offsets.
const COMMITTED_TOGETHER: usize = 2000;

#[derive(Serialize, Deserialize)]
pub(super) enum PeerQuestion {
    /// Answered with a [`NodeReport`] of this mirror.
    Report(String),
    /// They belong to one shard. Answered with the groups that were left alone.
    Commit(Vec<MirroredOffset>),
    /// Answered with the offsets that mirrors have copied into the node's shards.
    Offsets,
}

impl Host for MirrorHost {
    fn node(&self) -> NodeId {
        self.node
    }

    fn time(&self) -> Timestamp {
        self.dirs.time()
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.metadata.load().metadata.clone()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.metadata.changes()
    }

    fn led(&self, mirror: &str) -> Vec<Led> {
        let (topics, mut all) = (self.metadata.load_full(), Vec::new());
        for (topic, _) in topics.metadata.mirrored_by(mirror) {
            all.extend((0..topic.partitions.len() as u32).filter_map(|index| {
                let partition = topics.find(PartitionId { topic: topic.id, index })?;
                partition.local_leader.as_ref().filter(|_| partition.is_mirrored)?;
                let replica = partition.opened()?.ok().filter(|it| !it.lacks_history())?.clone();
                Some(Led { topic: topic.clone(), replica, epoch: partition.leader_epoch })
            }));
        }
        all
    }

    fn admit(&self, topic: &str, configs: &Configs) -> Result<u16, String> {
        LogName::new(topic, 0).map_err(|error| error.to_string())?;
        if INTERNAL.contains(&topic) {
            return Err("that name is kept for the broker's own use".into());
        }
        self.configs.check_case(topic, self.metadata.load().iter().map(|it| it.name.as_str()))?;
        self.configs.check(configs).map_err(|error| error.to_string())?;
        self.controller.check_can_add_partitions().map_err(|error| error.to_string())?;
        Ok(self.configs.default_factor(|floors| floors.topic_factor))
    }

    fn submit(
        &self,
        commands: Vec<Command>,
        dry_run: bool,
    ) -> BoxFuture<'_, Vec<chiplog_mirror::Result<()>>> {
        let outcomes = self.controller.submit(commands, dry_run);
        outcomes.map(|all| all.into_iter().map(|outcome| Ok(outcome.map(drop)?)).collect()).boxed()
    }

    fn await_all_nodes(&self) -> BoxFuture<'_, ()> {
        self.controller.await_all_nodes().boxed()
    }

    fn trim(&self, mut trims: Vec<(Led, Offset)>) -> BoxFuture<'_, ()> {
        let record =
            |(Led { replica, epoch, .. }, start): &(Led, Offset)| Command::ChangeRemoteLog {
                partition: replica.id(),
                leader_epoch: epoch.0,
                change: Box::new(replica.remote_log().trim(replica.log(), *start)),
            };
        Box::pin(async move {
            if self.metadata().bucket.is_some() {
                let outcomes =
                    self.controller.propose_and_follow(trims.iter().map(record).collect()).await;
                let mut outcomes = outcomes.into_iter().flatten();
                trims.retain(|_| outcomes.next().is_some_and(|outcome| outcome.is_ok()));
            }
            let trims = Vec::from_iter(
                trims.iter().map(|(led, start)| (led.replica.log().clone(), *start)),
            );
            let disk = common_disk(trims.iter().map(|(log, _)| log));
            // A log that fails has said so, and the next round tries again.
            on_disk_thread(disk, move || PartitionLog::trim_together(&trims)).await;
        })
    }

    fn report_of<'a>(&'a self, node: NodeId, mirror: &'a str) -> BoxFuture<'a, Option<NodeReport>> {
        self.ask(node, PeerQuestion::Report(mirror.into()), REPORT_TIMEOUT).map(Result::ok).boxed()
    }

    fn mirrored_offsets(&self) -> BoxFuture<'_, Vec<(String, Id, i32)>> {
        Box::pin(async move {
            let others =
                Vec::from_iter(self.metadata().nodes.unfenced().filter(|&it| it != self.node));
            let ask = |node| self.ask::<Vec<_>>(node, PeerQuestion::Offsets, COMMIT_TIMEOUT);
            let theirs =
                join_all(others.into_iter().map(ask)).await.into_iter().flatten().flatten();
            theirs.chain(self.mirrored_offsets_here().await).collect()
        })
    }

    fn commit(
        &self,
        offsets: Vec<MirroredOffset>,
    ) -> BoxFuture<'_, Result<BTreeSet<String>, String>> {
        Box::pin(async move {
            let (shards, mut by_shard) = (&self.groups.shards, BTreeMap::<_, Vec<_>>::new());
            if let Some(first) = offsets.first() {
                shards.of(&first.group).await.map_err(unavailable)?;
            }
            let count = shards.all().len();
            for offset in offsets {
                by_shard.entry(partition_for(&offset.group, count)).or_default().push(offset);
            }
            let parts = by_shard.values().flat_map(|all| all.chunks(COMMITTED_TOGETHER));
            let left_alone =
                try_join_all(Vec::from_iter(parts.map(|part| self.commit_in_shard(part)))).await?;
            Ok(left_alone.into_iter().flatten().collect())
        })
    }
}

impl MirrorHost {
    async fn commit_in_shard(
        &self,
        offsets: &[MirroredOffset],
    ) -> Result<BTreeSet<String>, String> {
        match self.groups.shards.coordinator_of(&offsets[0].group).await.map_err(unavailable)? {
            node if node == self.node => self.commit_here(offsets).await,
            node => self.ask(node, PeerQuestion::Commit(offsets.into()), COMMIT_TIMEOUT).await,
        }
    }

    pub(super) async fn mirrored_offsets_here(&self) -> Vec<(String, Id, i32)> {
        let own =
            |(group, topic, index): (&str, Uuid, _)| (group.into(), Id(topic.into_bytes()), index);
        self.groups.shards.list(|groups, _| groups.mirrored_offsets().map(own).collect()).await.0
    }

    pub(super) async fn commit_here(
        &self,
        offsets: &[MirroredOffset],
    ) -> Result<BTreeSet<String>, String> {
        let mut left_alone = self.commit_consumers_offsets(offsets).await.map_err(unavailable)?;
        for of_group in offsets.chunk_by(|a, b| a.group == b.group).filter(|it| it[0].is_shared) {
            let is_copied = self.set_start_offsets(of_group).await.map_err(unavailable)?;
            left_alone.extend((!is_copied).then(|| of_group[0].group.clone()));
        }
        Ok(left_alone)
    }

    /// The turn is checked while the shard is locked. So no offset that was read before a promotion
    /// began can follow one that the promotion has copied.
    async fn commit_consumers_offsets(
        &self,
        offsets: &[MirroredOffset],
    ) -> Result<BTreeSet<String>, Code> {
        let Some(first) = offsets.first() else { return Ok(BTreeSet::new()) };
        let commit = self.groups.shards.of(&first.group).await?.call(|groups, effects| {
            let (metadata, mut left_alone) = (self.metadata(), BTreeSet::new());
            for mirrored in offsets.iter().filter(|it| !it.is_shared) {
                let topic = topic_in_turn(&metadata, mirrored)?.name.clone();
                let MirroredOffset { group, partition, offset, metadata, .. } = mirrored.clone();
                let Some(offset) = offset else {
                    groups.forget_mirrored_offset(&group, (&topic, partition), effects);
                    continue;
                };
                // The source's leader epochs mean nothing here.
                let position =
                    OffsetAndMetadata { offset: offset as i64, leader_epoch: -1, metadata };
                let topic_id = Some(Uuid::from_bytes(mirrored.topic.0));
                let stored = StoredOffset { group, topic, topic_id, partition, position };
                match groups.mirror_offset(&stored, effects) {
                    Ok(true) => {}
                    Ok(false) | Err(Code::GroupIdNotFound) => _ = left_alone.insert(stored.group),
                    Err(code) => return Err(code),
                }
            }
            Ok(left_alone)
        });
        commit.await.flatten()
    }

    /// For one share group. Returns false if it is in use here. One that comes late can only have
    /// records delivered again.
    async fn set_start_offsets(&self, offsets: &[MirroredOffset]) -> Result<bool, Code> {
        let metadata = self.metadata();
        let start = |it: &MirroredOffset| {
            let topic = topic_in_turn(&metadata, it)?;
            let shared =
                SharedTopic { name: topic.name.clone(), partitions: topic.partitions.len() as i32 };
            let (topic, offset) = ((Uuid::from_bytes(topic.id.0), shared), it.offset.unwrap_or(0));
            Ok(StartOffset { topic, partition: it.partition, offset })
        };
        let starts: Vec<_> = offsets.iter().map(start).collect::<Result<_, Code>>()?;
        match self.shares.set(&offsets[0].group, &starts, StateRequest::Follow).await {
            Err(Code::NonEmptyGroup | Code::GroupIdNotFound) => Ok(false),
            set => set?.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| true),
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        question: PeerQuestion,
        timeout: Duration,
    ) -> Result<T, String> {
        let question = serde_json::to_value(question).map_err(|error| error.to_string())?;
        self.brokers.call_while_unfenced(node, &InterBrokerRequest::Mirror(question), timeout).await
    }
}

fn unavailable(code: Code) -> String {
    format!("this cluster cannot store the groups' offsets now ({code})")
}

fn topic_in_turn<'a>(metadata: &'a Metadata, offset: &MirroredOffset) -> Result<&'a Topic, Code> {
    let is_current = |it: &&Topic| it.mirrored.as_ref().is_some_and(|it| it.turn == offset.turn);
    let topic = metadata.topics.get(&offset.topic).map(Arc::as_ref);
    topic.filter(is_current).ok_or(Code::CoordinatorLoadInProgress)
}
