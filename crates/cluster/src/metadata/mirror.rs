//! What the metadata records of mirrors. `mirror_change.rs` has the rules by which that changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use serde::{Deserialize, Serialize};

use super::Configs;

/// A mirror of another cluster, which is its *source*.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    /// What it copies.
    pub plan: MirrorPlan,
    /// That of the source. No other cluster is copied, whatever the addresses come to mean.
    pub cluster_id: String,
    /// `None` once it is stopped.
    pub settings: Option<ClientSettings>,
    /// The names of the topics that were promoted. They are never mirrored again.
    pub promoted: BTreeSet<String>,
    /// The ACLs that it has added, and deletes again when the source does.
    pub acls: BTreeSet<Acl>,
}

/// What an operator has asked a mirror to copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorPlan {
    /// Some of the source's brokers, with commas between.
    pub from: String,
    /// A regular expression for the whole names of topics.
    pub topics: String,
    /// The same for the ids of groups.
    pub groups: String,
    /// Whether ACLs are copied.
    pub has_acls: bool,
    /// The most bytes that all nodes together fetch in a second.
    pub rate: Option<u64>,
}

/// The settings of a Kafka client for TLS and SASL. `Debug` hides them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientSettings(pub Configs);

/// A topic that a mirror writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredTopic {
    /// The mirror's name.
    pub mirror: String,
    /// Its id at the source. An old Kafka has only zeros.
    pub source_id: Id,
    /// The configs that were last taken from the source.
    pub configs: Configs,
    /// How far its promotion has come.
    pub stage: MirrorStage,
    /// Changes with the stage. Groups' offsets that were read in another turn are refused.
    pub turn: u64,
    /// A time at which it had all of the source's records, or else was created.
    pub caught_up: Timestamp,
}

/// Each change of the stage begins a new leader epoch in all partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MirrorStage {
    /// Its leaders copy.
    Copying,
    /// They copy nothing, while a promotion compares it with the source. This can be undone.
    Held,
    /// They abort its open transactions, and record where its own records begin.
    Promoting,
}

/// A partition that takes only copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredPartition {
    /// Why it cannot go on, if it cannot.
    pub stopped: Option<String>,
}

/// The mirrors, by name.
pub type Mirrors = BTreeMap<String, Mirror>;

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl MirroredTopic {
    /// What a client is told that would write to it.
    pub fn refusal(&self, topic: &str) -> String {
        let mirror = &self.mirror;
        format!(
            "{topic} is read-only, because the mirror {mirror} copies it; `chiplog mirror promote {mirror}` ends that"
        )
    }
}
