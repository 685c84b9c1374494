//! Noting where a partition ends, on its leader.

use std::ops::Range;
use std::sync::Arc;

use chiplog_bucket::Source;
use chiplog_coordinator::TRANSACTIONS;
use chiplog_log::Offset;
use chiplog_log::internal::LeaderEpoch;

use super::messages::NotedPartition;
use crate::{PartitionId, Replica};

/// The partitions that a node leads, as its requests see them.
pub trait Leaders: Send + Sync {
    /// `None` unless the metadata makes this node the partition's leader.
    fn find(&self, id: PartitionId) -> Option<Leadership>;
}

/// A partition that this node leads.
#[allow(missing_docs, reason = "the names say it")]
pub struct Leadership {
    pub epoch: LeaderEpoch,
    pub has_min_isr: bool,
    /// `None` if requests would be refused now.
    pub log: Option<LedLog>,
}

/// A leader's log.
pub enum LedLog {
    /// It is in use.
    Open(Arc<Replica>),
    /// It is parked, or has no files. These are its offsets.
    Closed(Range<Offset>),
}

#[derive(Clone)]
pub(super) enum Noted {
    Unready,
    Closed(LeaderEpoch, Range<Offset>),
    Open(Box<Source>),
}

impl Noted {
    pub fn of(Leadership { epoch, has_min_isr, log }: Leadership) -> Self {
        let replica = match log {
            Some(LedLog::Open(replica)) => replica,
            Some(LedLog::Closed(offsets)) => return Self::Closed(epoch, offsets),
            None => return Self::Unready,
        };
        // This comes first, because the high watermark may be passing an earlier leader's.
        let is_ready = !replica.is_catching_up() && !replica.lacks_history();
        let (log, noted) = (replica.log().clone(), replica.log().note_ends());
        // A decision that is written may be committed at any time, and its markers then follow.
        let is_coordinators = log.name().topic() == TRANSACTIONS;
        let end = if is_coordinators { noted.ends.end } else { noted.ends.high_watermark };
        let will_commit = has_min_isr || end <= noted.ends.high_watermark;
        if !is_ready || !will_commit || log.failure().is_some() {
            return Self::Unready;
        }
        let (partition, start) = (replica.id().into(), replica.log_start().min(end));
        Self::Open(Box::new(Source { partition, log, leader_epoch: epoch, noted, start, end }))
    }

    pub fn report(&self, id: PartitionId) -> NotedPartition {
        let (leader_epoch, end) = match self {
            Self::Unready => (None, Offset(0)),
            Self::Closed(epoch, offsets) => (Some(epoch.0), offsets.end),
            Self::Open(source) => (Some(source.leader_epoch.0), source.end),
        };
        NotedPartition { id, leader_epoch, has_records: end > Offset(0) }
    }
}
