//! The cluster's bucket, and which topics have their history there.

use std::time::Duration;

use chiplog_bucket::{Contents, Ownership, OwnershipChange, RemoteLogChange};
use chiplog_log::internal::{Id, LeaderEpoch};

use super::defaults::POLICY;
use super::{Bucket, Configs, Metadata, PartitionId, Refusal, Topic};

/// The topic config that turns tiering on and off.
pub const TIERED: &str = "remote.storage.enable";
/// The topic config that stops further uploads.
pub const COPY_DISABLED: &str = "remote.log.copy.disable";
/// The topic config that lets a history be dropped.
pub const DELETE_ON_DISABLE: &str = "remote.log.delete.on.disable";

/// Whether a topic's `own` configs set `name` to `value`.
pub fn is_set_to(own: &Configs, name: &str, value: bool) -> bool {
    own.get(name).is_some_and(|given| *given == value.to_string())
}

impl Metadata {
    /// Whether topics are tiered by default. That begins once every node names the bucket and the
    /// cluster has claimed it. It does not end while any partition has history there.
    pub fn uses_bucket(&self) -> bool {
        self.bucket.as_ref().is_some_and(|Bucket { url, ownership, .. }| {
            ownership.verified() > 0 && (self.has_history() || self.all_nodes_name(url))
        })
    }

    /// Whether any partition has spans in the bucket.
    pub fn has_history(&self) -> bool {
        self.topics.loads().with_history > 0
    }

    /// Whether every node that has registered was started with this bucket.
    pub fn all_nodes_name(&self, url: &str) -> bool {
        self.floors().all(|floors| floors.bucket.as_deref() == Some(url))
    }

    /// The cluster's hold on the prefix at `url`.
    pub fn ownership_of(&self, url: &str) -> Ownership {
        let claimed = self.bucket.as_ref().filter(|bucket| bucket.url == url);
        claimed.map(|bucket| bucket.ownership).unwrap_or_default()
    }

    /// How far back restore points reach. `None` if the cluster makes none.
    pub fn restore_window(&self) -> Option<Duration> {
        let makes_points =
            self.uses_bucket() && self.bucket.as_ref().is_some_and(|it| !it.is_drill);
        self.floors().filter_map(|floors| floors.restore_window).max().filter(|_| makes_points)
    }

    /// Whether the cluster rehearses a restore from the prefix at `url`, and so must only read it.
    pub fn is_drill_on(&self, url: &str) -> bool {
        self.bucket.as_ref().is_some_and(|bucket| bucket.is_drill && bucket.url == url)
    }

    /// How much restore points have of a topic with these configs of its `own`.
    pub fn contents_of(&self, own: &Configs) -> Contents {
        if !self.is_tiered(own) {
            Contents::Nothing
        } else if is_set_to(own, COPY_DISABLED, true) {
            Contents::History
        } else if self.compacts(own) {
            Contents::Compacted
        } else {
            Contents::All
        }
    }

    /// Whether a topic with these configs of its `own` has tiering turned on.
    pub fn is_tiered(&self, own: &Configs) -> bool {
        !is_set_to(own, TIERED, false) && self.uses_bucket()
    }

    /// Whether the leaders of such a topic upload. A compacted topic stays whole on the disk.
    pub fn uploads(&self, own: &Configs) -> bool {
        self.contents_of(own) == Contents::All
    }

    fn compacts(&self, own: &Configs) -> bool {
        let layers = [own, &self.configs, &self.defaults.configs];
        layers.iter().find_map(|layer| layer.get(POLICY)).is_some_and(|p| p.contains("compact"))
    }

    pub(super) fn change_ownership(
        &mut self,
        url: String,
        change: OwnershipChange,
    ) -> Result<(), Refusal> {
        let is_ours = self.bucket.as_ref().is_some_and(|bucket| bucket.url == url);
        if self.is_drill_on(&url) || !is_ours && (self.has_history() || !self.all_nodes_name(&url))
        {
            return Err(Refusal::Stale);
        }
        let mut ownership = self.ownership_of(&url);
        ownership.apply(change).or(Err(Refusal::Stale))?;
        self.bucket = Some(Bucket { url, ownership, is_drill: false });
        Ok(())
    }

    /// The partition epoch stays, because a busy leader's proposals of an ISR would all be stale.
    pub(super) fn change_remote_log(
        &mut self,
        id: PartitionId,
        leader_epoch: i32,
        change: RemoteLogChange,
    ) -> Result<(), Refusal> {
        let (topic, partition) = self.partition(id).ok_or(Refusal::Unknown)?;
        let (mut remote, mut partition) = (partition.remote_log(), partition.clone());
        let ownership = self.bucket.as_ref().map(|bucket| bucket.ownership).unwrap_or_default();
        remote.apply(change, LeaderEpoch(leader_epoch), &ownership).or(Err(Refusal::Stale))?;
        let begins_history = remote.head().is_some() && !partition.has_history();
        if leader_epoch != partition.leader_epoch
            || partition.seed.is_some()
            || (begins_history && !self.uploads(&topic.configs))
        {
            return Err(Refusal::Stale);
        }
        partition.remote = Some(Box::new(remote));
        self.topics.set_partition(id, partition);
        Ok(())
    }

    /// For a topic that is about to get the configs `after`: drops its history, if they ask for that.
    pub(super) fn follow_tiering_configs(
        &mut self,
        id: Id,
        after: &Configs,
    ) -> Result<(), Refusal> {
        let Some(topic) = self.topics.get(&id).filter(|topic| topic.has_history()).cloned() else {
            return Ok(());
        };
        if !is_set_to(after, TIERED, false) {
            return self.check_keeps_history(&topic, after);
        } else if !is_set_to(after, DELETE_ON_DISABLE, true) {
            return Err(Refusal::Config(format!(
                "{} has history in the bucket. To keep that and upload no more, set {COPY_DISABLED}=true. To delete it, set {DELETE_ON_DISABLE}=true together with {TIERED}=false",
                topic.name
            )));
        }
        for (index, partition) in (0..).zip(topic.partitions.iter()) {
            let mut partition = partition.clone();
            partition.remote.iter_mut().for_each(|remote| remote.drop_history());
            self.topics.set_partition(PartitionId { topic: id, index }, partition);
        }
        Ok(())
    }

    /// Compaction would remove a tombstone from the disk, and leave the key's old value in the bucket.
    pub(super) fn check_keeps_history(&self, topic: &Topic, own: &Configs) -> Result<(), Refusal> {
        match self.compacts(own) && topic.has_history() {
            false => Ok(()),
            true => Err(Refusal::Config(format!(
                "{} has history in the bucket, which cannot be compacted. To delete that history, first set {TIERED}=false and {DELETE_ON_DISABLE}=true on the topic",
                topic.name
            ))),
        }
    }
}
