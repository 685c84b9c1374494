//! What the commands ask a node, and what nodes ask each other. All of it travels as JSON.

#![allow(missing_docs, reason = "most names say it")]

use chiplog_cluster::{ClientSettings, MirrorPlan, MirrorStage, PartitionId};
use serde::{Deserialize, Serialize};

/// With the `validate_only` of the request that carries it, nothing changes.
#[derive(Debug, Serialize, Deserialize)]
pub enum MirrorRequest {
    Start {
        name: String,
        plan: MirrorPlan,
        settings: ClientSettings,
    },
    /// Of one mirror, or of all.
    Status {
        name: Option<String>,
    },
    Promote {
        name: String,
        topics: Option<String>,
        is_forced: bool,
    },
    Stop {
        name: String,
    },
}

/// The mirrors that a request was about, or one of Kafka's error codes and a message.
pub type MirrorAnswer = Result<Vec<MirrorStatus>, (i16, String)>;

/// After a promotion, it has only the promoted topics, as they were at that moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorStatus {
    pub name: String,
    pub plan: MirrorPlan,
    pub is_stopped: bool,
    /// Whether the source has just told its topics and their ends.
    pub has_source: bool,
    /// What keeps the mirror as a whole from its work.
    pub troubles: Vec<String>,
    pub topics: Vec<TopicStatus>,
    /// The source's topics that have yet to be created here, or to get more partitions.
    pub waiting: Vec<String>,
    /// Those that are not mirrored, because this cluster has a topic of that name.
    pub taken: Vec<String>,
    /// What a promotion has done with groups.
    pub groups: GroupOutcome,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: String,
    pub stage: MirrorStage,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionStatus {
    /// The high watermark. `None` if no leader has answered.
    pub copied: Option<u64>,
    /// The source's high watermark, as it was last seen.
    pub source_end: Option<u64>,
    /// How long ago the source had no more than this partition has now. Unless it `has_caught_up`
    /// under its present leader, that is only the time since that leader began.
    pub lag_ms: u64,
    pub has_caught_up: bool,
    /// Whether its leader has found that the source's log continues its own.
    pub is_checked: bool,
    pub open_transactions: usize,
    /// Why it is stopped, or why its last fetch has failed.
    pub trouble: Option<String>,
    pub is_stopped: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GroupOutcome {
    /// Those that have the source's last offsets.
    pub copied: Vec<String>,
    /// Those that were left alone, because they are in use here.
    pub active_here: Vec<String>,
    /// Those that still have members at the source.
    pub active_there: Vec<String>,
}

/// What one node knows of one mirror.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NodeReport {
    /// The partitions that it leads.
    pub partitions: Vec<PartitionReport>,
    pub trouble: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionReport {
    pub id: PartitionId,
    pub leader_epoch: i32,
    /// The log end offset.
    pub end: u64,
    pub status: PartitionStatus,
}

impl PartitionStatus {
    /// In offsets. `None` unless both ends are known.
    pub fn lag(&self) -> Option<u64> {
        Some(self.source_end?.saturating_sub(self.copied?))
    }
}
