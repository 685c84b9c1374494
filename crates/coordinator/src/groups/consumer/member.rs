//! One member of a consumer group, and its reconciliation with its target assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::Timestamp;
use uuid::Uuid;

use crate::{CONSUMER_SESSION, Effects};

/// A topic's id and a partition's number.
pub(crate) type TopicIdPartition = (Uuid, i32);
pub(crate) type Share = BTreeSet<TopicIdPartition>;
/// Each partition with the epoch in which the member got it.
pub(crate) type Holdings = BTreeMap<TopicIdPartition, i32>;

/// The member epoch of a static member that has stopped. Its partitions wait for it to restart.
pub(super) const STATIC_LEAVE_EPOCH: i32 = -2;

/// A member's subscription and settings.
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
    /// Set if the member uses the classic protocol.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClassicProfile {
    pub session_timeout: Duration,
    pub protocols: Vec<(String, Bytes)>,
}

impl Profile {
    /// Roughly the bytes that it takes.
    pub(super) fn memory_size(&self) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.regex].into_iter().flatten();
        let texts = optional.chain(&self.topics).chain([&self.client_id]);
        let protocols = self.classic.iter().flat_map(|classic| &classic.protocols);
        let lengths = protocols.map(|(name, metadata)| name.len() + metadata.len());
        lengths.chain(texts.map(|text| text.len() + size_of::<String>())).sum()
    }

    pub(super) fn wants_the_same_as(&self, other: &Self) -> bool {
        (&self.topics, &self.regex, &self.assignor, &self.rack)
            == (&other.topics, &other.regex, &other.assignor, &other.rack)
    }
}

/// How far a member's reconciliation has come, in the order of the numbers in a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemberState {
    /// The member has its whole target assignment for its epoch.
    #[default]
    Stable,
    /// The member must revoke partitions before its epoch can rise. Kafka's `UNREVOKED_PARTITIONS`.
    Revoking,
    /// Other members still own some of its target partitions. Kafka's `UNRELEASED_PARTITIONS`.
    Waiting,
}

#[derive(Debug, Default)]
pub(crate) struct ConsumerMember {
    pub profile: Profile,
    pub epoch: i32,
    /// The epoch that the member still uses if it missed the last response.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: Holdings,
    /// The partitions that it has been told to revoke.
    pub revoking: Holdings,
    pub target: Share,
    pub(super) session_end: Timestamp,
    /// When its rebalance timeout expires, if that is running.
    pub(super) overdue: Option<Timestamp>,
}

impl ConsumerMember {
    pub(super) fn renew_session(&mut self, group: &str, effects: &Effects<'_>) {
        let own = self.profile.classic.as_ref().map(|classic| classic.session_timeout);
        let own = own.or_else(|| effects.catalog.group_span(group, CONSUMER_SESSION));
        self.session_end = effects.now.plus(own.unwrap_or(effects.config.consumer_session));
    }

    /// Starts its rebalance timeout if `expected`, unless that is running already. Otherwise stops
    /// it.
    pub(super) fn expect_progress(&mut self, expected: bool, now: Timestamp) {
        let due = self.overdue.unwrap_or(now.plus(self.profile.rebalance_timeout));
        self.overdue = expected.then_some(due);
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        self.overdue.map_or(self.session_end, |due| due.min(self.session_end))
    }

    pub(super) fn held_since(&self, partition: TopicIdPartition) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == target_epoch
    }

    /// Whether `step` could change anything. `owns` is `None` if the member has not reported its
    /// partitions.
    pub(super) fn can_step(&self, target_epoch: i32, owns: Option<&Share>) -> bool {
        !self.has_reached(target_epoch) && !may_own_any(&self.revoking, owns)
    }

    /// Revokes the partitions that are not in its target. Once it owns none of those, assigns it
    /// the `free` partitions and raises its epoch.
    pub(super) fn step(&mut self, target_epoch: i32, free: Share, owns: Option<&Share>) {
        let target = &self.target;
        self.revoking = self.assigned.extract_if(.., |held, _| !target.contains(held)).collect();
        if may_own_any(&self.revoking, owns) {
            self.state = MemberState::Revoking;
            return;
        }
        self.revoking.clear();
        self.assigned.extend(free.into_iter().map(|partition| (partition, target_epoch)));
        self.epoch = target_epoch;
        let lacks_some = self.assigned.len() < self.target.len();
        self.state = if lacks_some { MemberState::Waiting } else { MemberState::Stable };
    }
}

fn may_own_any(partitions: &Holdings, owns: Option<&Share>) -> bool {
    partitions.keys().any(|partition| owns.is_none_or(|owns| owns.contains(partition)))
}
