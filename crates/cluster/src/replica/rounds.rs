//! Which replicas need their periodic work. An idle one is not visited.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chiplog_log::Offset;
use chiplog_log::internal::LogDirs;

use super::leader::TIME_STEP;
use crate::{PartitionChange, PartitionId};

/// What [`Replica::maintain`](super::Replica::maintain) leaves to its caller.
#[derive(Debug, Default)]
pub struct Upkeep {
    /// To be proposed. If the proposal is lost, the next round returns it again.
    pub change: Option<PartitionChange>,
    /// The offset to which the log should be trimmed, to follow its leader.
    pub new_start: Option<Offset>,
    /// Whether it cannot be looked at, because a write to its offline disk has not returned.
    pub is_hung: bool,
    /// Whether it leads a compacted log, and so must tell its followers the time now and then.
    pub(super) tells_time: bool,
}

/// A replica is due if its log was stirred. A replica stirs its log whenever it learns something,
/// and when a round leaves it waiting for a timeout.
#[derive(Default)]
pub struct Rounds {
    telling_time: BTreeSet<PartitionId>,
    last_told: Option<Instant>,
}

impl Rounds {
    /// The replicas of `dirs` to maintain in this round.
    pub fn take_due(&mut self, dirs: &LogDirs, now: Instant) -> BTreeSet<PartitionId> {
        let stirred = dirs.take_stirred().into_iter();
        let mut due =
            BTreeSet::from_iter(stirred.map(|(topic, index)| PartitionId { topic, index }));
        if self.last_told.is_none_or(|last| now >= last + TIME_STEP) {
            self.last_told = Some(now);
            due.append(&mut self.telling_time);
        }
        due
    }

    /// How long until a replica is due that nothing has stirred. `None` means never.
    pub fn next_due(&self, now: Instant) -> Option<Duration> {
        let last = self.last_told.filter(|_| !self.telling_time.is_empty())?;
        Some((last + TIME_STEP).saturating_duration_since(now))
    }

    /// Takes the result of maintaining one of them.
    pub fn record(&mut self, id: PartitionId, upkeep: &Upkeep) {
        self.telling_time.extend(upkeep.tells_time.then_some(id));
    }
}
