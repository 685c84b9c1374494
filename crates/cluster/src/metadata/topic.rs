//! One topic: its name, its configs and its partitions.

use chiplog_bucket::PointId;
use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use super::{Configs, MirroredTopic, Partition};
use crate::Chunked;

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Distinguishes it from an earlier topic of the same name.
    pub id: Id,
    /// The configs that are set on this topic itself.
    pub configs: Configs,
    /// Indexed by partition number.
    pub partitions: Chunked<Partition>,
    /// The weakest durability that it has ever had. A node may crash before it learns of a stronger
    /// durability.
    pub(super) weakest: TopicDurability,
    /// Set if it began as another topic was at a restore point.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Box<Restored>>,
    /// Set until all of its partitions are promoted, if a mirror made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirrored: Option<Box<MirroredTopic>>,
}

/// Where a restored topic comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restored {
    /// The topics whose objects it may share. The last is the one that it was restored from.
    pub ancestors: Vec<Id>,
    /// Its records may be older than `retention.ms`. So none is deleted for its age until the restore
    /// points up to this one have left the window, or `retention.ms` is changed.
    pub waits_for: Option<PointId>,
}

/// A deleted topic that the bucket may still have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedTopic {
    /// Its name.
    pub name: String,
    /// The newest restore point when it was deleted. The next one may have it too.
    pub last_point: Option<PointId>,
    /// As in [`Restored`].
    pub ancestors: Vec<Id>,
    /// Whether it is being taken out of the bucket.
    pub is_purging: bool,
}

/// Ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum TopicDurability {
    Cached,
    #[serde(rename = "AsTheNodeSays")]
    NodeDefault,
    Synced,
}

impl TopicDurability {
    fn of(configs: &Configs) -> Self {
        match configs.get("durability").map(String::as_str) {
            Some("synced") => Self::Synced,
            Some(_) => Self::Cached,
            None => Self::NodeDefault,
        }
    }
}

impl Topic {
    pub(super) fn new(name: String, id: Id, configs: Configs, partitions: Vec<Partition>) -> Self {
        let partitions = partitions.into_iter().collect();
        let weakest = TopicDurability::of(&configs);
        Self { name, id, weakest, configs, partitions, restored: None, mirrored: None }
    }

    /// The topics whose objects it may share.
    pub fn ancestors(&self) -> &[Id] {
        self.restored.as_ref().map_or(&[], |restored| &restored.ancestors)
    }

    /// Whether deletion by age waits, because it was restored lately.
    pub fn keeps_old_records(&self) -> bool {
        self.restored.as_ref().is_some_and(|restored| restored.waits_for.is_some())
    }

    pub(super) fn resume_deletion(&mut self) {
        self.restored.iter_mut().for_each(|restored| restored.waits_for = None);
    }

    /// Whether the bucket has spans of any of its partitions.
    pub fn has_history(&self) -> bool {
        self.partitions.iter().any(Partition::has_history)
    }

    pub(super) fn set_configs(&mut self, configs: Configs) {
        self.weakest = self.weakest.min(TopicDurability::of(&configs));
        self.configs = configs;
    }

    /// Whether a node may have acknowledged records of this topic before it had synced them.
    pub(super) fn may_have_cached(&self, node_caches: bool) -> bool {
        match self.weakest {
            TopicDurability::Cached => true,
            TopicDurability::NodeDefault => node_caches,
            TopicDurability::Synced => false,
        }
    }
}
