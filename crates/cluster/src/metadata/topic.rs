//! One topic: its name, its configs and its partitions.

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use super::{Configs, Partition, Refusal};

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
    pub partitions: Vec<Partition>,
    /// The weakest durability that it has ever had. A node may crash before it learns of a stronger
    /// durability.
    weakest: TopicDurability,
}

/// Ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum TopicDurability {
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
        Self { name, id, weakest: TopicDurability::of(&configs), configs, partitions }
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

    /// Fails if a new topic called `name` could not exist beside this one.
    pub(super) fn check_distinct_from(&self, name: &str) -> Result<(), Refusal> {
        let unify = |byte| if byte == b'.' { b'_' } else { byte };
        let is_alike = self.name.len() == name.len()
            && self.name.bytes().map(unify).eq(name.bytes().map(unify));
        match is_alike {
            false => Ok(()),
            true if self.name == name => Err(Refusal::Exists),
            true => Err(Refusal::Collides),
        }
    }
}
