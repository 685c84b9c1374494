//! A group's members, under whichever of the two protocols the group uses.

use std::collections::HashSet;

use chiplog_record::Timestamp;
use chiplog_wire::assignment::{CONSUMER, Subscription};
use chiplog_wire::{Code, StrBytes};

use super::classic::{Classic, ClassicState};
use super::consumer::Consumers;
use super::keys::group_key;
use super::{Commit, OffsetCommitter};
use crate::Effects;

/// A group that has only ever stored offsets counts as classic.
#[derive(Debug)]
pub(super) enum Membership {
    Classic(Classic),
    Consumer(Consumers),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

impl Membership {
    pub fn has_members(&self) -> bool {
        match self {
            Self::Classic(group) => group.state != ClassicState::Empty,
            Self::Consumer(group) => !group.members.is_empty(),
        }
    }

    /// Whether the group has no members, and no pending ones.
    pub fn is_vacant(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_vacant(),
            Self::Consumer(group) => group.members.is_empty(),
        }
    }

    /// Writes tombstones for the group's membership records, and leaves an empty classic group.
    pub fn erase(&mut self, id: &str, effects: &mut Effects<'_>) {
        match std::mem::take(self) {
            Self::Classic(_) => effects.records.push((group_key(id), None)),
            Self::Consumer(group) => group.erase(effects),
        }
    }

    /// Kafka's name for the group's state.
    pub fn state(&self) -> StrBytes {
        StrBytes::from_static_str(match self {
            Self::Classic(group) => match group.state {
                ClassicState::Empty => "Empty",
                ClassicState::Joining { .. } => "PreparingRebalance",
                ClassicState::Syncing => "CompletingRebalance",
                ClassicState::Stable => "Stable",
            },
            Self::Consumer(group) if group.members.is_empty() => "Empty",
            Self::Consumer(group) if group.target_epoch < group.epoch => "Assigning",
            Self::Consumer(group) if group.members.values().all(|m| m.has_reached(group.epoch)) => {
                "Stable"
            }
            Self::Consumer(_) => "Reconciling",
        })
    }

    /// The topics that the members subscribe to. `None` if that is unknown, so that any topic may
    /// be in use.
    pub fn subscriptions(&self) -> Option<HashSet<String>> {
        let group = match self {
            Self::Classic(group) => group,
            Self::Consumer(group) => {
                return Some(group.topics().into_iter().map(String::from).collect());
            }
        };
        let readable = group.members.is_empty()
            || (group.protocol_type == CONSUMER && group.protocol.is_some());
        let mut topics = readable.then(HashSet::new)?;
        for member in group.members.values() {
            topics.extend(Subscription::topics(&group.metadata_of(member)).ok()?);
        }
        Some(topics)
    }

    pub fn validate_commit(
        &mut self,
        by: OffsetCommitter<'_>,
        commits: &[Commit<'_>],
        effects: &Effects<'_>,
    ) -> Result<(), Code> {
        // Producers from before KIP-447 cannot say for which member they commit.
        let is_anonymous = by.writer.is_some() && by.member.is_empty() && by.instance.is_none();
        if by.generation < 0 && (is_anonymous || !self.has_members()) {
            return Ok(());
        }
        match self {
            Self::Consumer(group) => group.validate_commit(by, commits, effects.catalog),
            Self::Classic(group) => {
                group.accept_heartbeat(by.member, by.instance, by.generation, effects.now)?;
                // The member has its generation but not yet its partitions.
                let is_early = group.state == ClassicState::Syncing && by.writer.is_none();
                if is_early { Err(Code::RebalanceInProgress) } else { Ok(()) }
            }
        }
    }

    /// Roughly the bytes that the members take.
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Classic(group) => group.memory_size(),
            Self::Consumer(group) => group.memory_size(),
        }
    }

    /// Does what time or the last request has made due, and writes the records for that. Returns
    /// when it should be called again.
    pub fn advance(&mut self, id: &str, effects: &mut Effects<'_>) -> Option<Timestamp> {
        if let Self::Consumer(group) = self {
            group.advance(effects);
            if let Some(classic) = group.downgraded(effects) {
                self.erase(id, effects);
                *self = Self::Classic(classic.after_downgrade(id, effects));
            }
        }
        match self {
            Self::Consumer(group) => group.next_deadline(),
            Self::Classic(group) => {
                // A stable state is encoded first, because a timeout may start the next rebalance.
                let stable = group.take_record();
                group.advance(effects);
                let record = group.take_record().or(stable);
                effects.records.extend(record.map(|value| (group_key(id), Some(value))));
                group.next_deadline(effects.now)
            }
        }
    }
}
