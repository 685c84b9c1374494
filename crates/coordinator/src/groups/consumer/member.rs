//! One member of a consumer group, and its way to its target.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::Timestamp;
use uuid::Uuid;

use crate::Effects;

/// A topic's id and a partition's number.
pub(crate) type Partition = (Uuid, i32);
pub(crate) type Share = BTreeSet<Partition>;
/// Each partition with the epoch in which the member got it.
pub(crate) type Holdings = BTreeMap<Partition, i32>;

/// The epoch of a static member that has stopped, and whose partitions wait for it to start again.
pub(super) const AWAY: i32 = -2;

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub host: String,
    pub topics: BTreeSet<String>,
    pub regex: Option<String>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<String>,
    /// Set if it speaks the classic protocol.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClassicProfile {
    pub session_timeout: Duration,
    pub protocols: Vec<(String, Bytes)>,
}

impl Profile {
    /// About the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.regex].into_iter().flatten();
        let texts = optional.chain(&self.topics).chain([&self.client_id]);
        let protocols = self.classic.iter().flat_map(|classic| &classic.protocols);
        let lengths = protocols.map(|(name, metadata)| name.len() + metadata.len());
        lengths.chain(texts.map(|text| text.len() + size_of::<String>())).sum()
    }

    pub(super) fn wants_the_same_as(&self, other: &Self) -> bool {
        (&self.topics, &self.regex, &self.assignor)
            == (&other.topics, &other.regex, &other.assignor)
    }
}

/// In the order of their numbers in a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It has its target as of its epoch.
    #[default]
    Stable,
    /// It must give up partitions before its epoch can rise.
    Revoking,
    /// Others still hold some of its target.
    Waiting,
}

#[derive(Debug, Default)]
pub(crate) struct Member {
    pub profile: Profile,
    pub epoch: i32,
    /// What it still believes if it missed the last answer.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    /// What it has been told to give up.
    pub revoking: Holdings,
    pub target: Share,
    pub(super) session_end: Timestamp,
    /// When it is dropped unless it has done what it was told.
    pub(super) overdue: Option<Timestamp>,
}

impl Member {
    pub(super) fn hear(&mut self, effects: &Effects<'_>) {
        let own = self.profile.classic.as_ref().map(|classic| classic.session_timeout);
        self.session_end = effects.now.plus(own.unwrap_or(effects.config.consumer_session));
    }

    /// Starts its rebalance timeout if `expected`, unless that runs already. Otherwise stops it.
    pub(super) fn expect_progress(&mut self, expected: bool, now: Timestamp) {
        let due = self.overdue.unwrap_or(now.plus(self.profile.rebalance_timeout));
        self.overdue = expected.then_some(due);
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        self.overdue.map_or(self.session_end, |due| due.min(self.session_end))
    }

    pub(super) fn held_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.progress == Progress::Stable && self.epoch == target_epoch
    }

    /// Whether `step` could change anything. `owns` is `None` if it has not said.
    pub(super) fn can_step(&self, target_epoch: i32, owns: Option<&Share>) -> bool {
        !self.has_reached(target_epoch) && !may_own_any(&self.revoking, owns)
    }

    /// Takes away what is not in its target, or if it has none of that, gives it what is `free`.
    pub(super) fn step(&mut self, target_epoch: i32, free: Share, owns: Option<&Share>) {
        let target = &self.target;
        self.revoking = self.assigned.extract_if(.., |held, _| !target.contains(held)).collect();
        if may_own_any(&self.revoking, owns) {
            self.progress = Progress::Revoking;
            return;
        }
        self.revoking.clear();
        self.assigned.extend(free.into_iter().map(|partition| (partition, target_epoch)));
        self.epoch = target_epoch;
        let lacks_some = self.assigned.len() < self.target.len();
        self.progress = if lacks_some { Progress::Waiting } else { Progress::Stable };
    }
}

fn may_own_any(partitions: &Holdings, owns: Option<&Share>) -> bool {
    partitions.keys().any(|partition| owns.is_none_or(|owns| owns.contains(partition)))
}
