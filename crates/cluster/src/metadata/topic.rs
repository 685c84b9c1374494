//! One topic: its name, its configs and its partitions.

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use super::{Configs, Partition};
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
        Self { name, id, weakest: TopicDurability::of(&configs), configs, partitions }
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
