//! One group: its members, its offsets, and the memory that both take.

use std::collections::BTreeMap;

use chiplog_wire::Code;

use super::classic::ClassicState;
use super::keys::offset_key;
use super::ledger::{Committed, Ledger};
use super::membership::Membership;
use super::memory::Held;
use super::offset_format::offset_value;
use super::{Commit, OffsetCommitter};
use crate::Effects;

#[derive(Debug, Default)]
pub(super) struct Group {
    pub membership: Membership,
    pub offsets: Ledger,
    held: Held,
}

impl Group {
    /// Whether there is nothing to remember about it.
    pub fn is_blank(&self) -> bool {
        let is_new =
            matches!(&self.membership, Membership::Classic(group) if group.generation == 0);
        is_new && self.membership.is_vacant() && self.offsets.is_empty()
    }

    /// Stores offsets. If the committer is accepted, each offset has a result of its own.
    pub fn commit(
        &mut self,
        by: OffsetCommitter<'_>,
        commits: Vec<Commit<'_>>,
        effects: &mut Effects<'_>,
    ) -> Result<Vec<Result<(), Code>>, Code> {
        self.membership.validate_commit(by, &commits, effects)?;
        let (mut accepted, mut before, mut after) = (BTreeMap::new(), 0, 0);
        let store = |Commit { topic, partition, position }| {
            let topic_id = effects.catalog.topic_with(topic, partition);
            let topic_id = Some(topic_id.ok_or(Code::UnknownTopicOrPartition)?);
            if position.metadata.len() > effects.config.max_offset_metadata {
                return Err(Code::OffsetMetadataTooLarge);
            }
            before += self.offsets.memory_size_of(topic, partition);
            after += position.memory_size();
            effects.check_growth(before, after)?;
            let expiry = by.retention.map(|span| effects.date.plus(span));
            accepted.insert(
                (topic, partition),
                Committed { position, time: effects.date, expiry, topic_id, is_mirrored: false },
            );
            Ok(())
        };
        let results = commits.into_iter().map(store).collect();
        let writer = by.writer.map(|writer| writer.id);
        // One record for each partition, however often the request names it.
        for ((topic, partition), committed) in accepted {
            let key = offset_key(by.group, topic, partition);
            effects.records.push((key, Some(offset_value(&committed))));
            self.offsets.set(topic, partition, Some(committed), writer);
        }
        self.account_offsets(effects);
        Ok(results)
    }

    /// Deletes the offsets that have been unused for too long.
    pub fn expire_offsets(&mut self, id: &str, effects: &mut Effects<'_>) {
        let (now, retention) = (effects.date, effects.config.offset_retention);
        let (is_stable, since) = match &self.membership {
            Membership::Classic(group) => {
                (matches!(group.state, ClassicState::Empty | ClassicState::Stable), group.since)
            }
            Membership::Consumer(group) => (true, group.assigned_at),
        };
        let Some(read) = self.membership.subscriptions().filter(|_| is_stable) else { return };
        // Retention counts from when the last member left, or from a later commit.
        let left = since.filter(|_| !self.membership.has_members());
        let is_unused = |topic: &str, _, latest: &Committed| {
            let used = latest.time.max(left.unwrap_or(latest.time));
            latest.expiry.unwrap_or(used.plus(retention)) <= now && !read.contains(topic)
        };
        self.offsets.remove(id, is_unused, effects);
    }

    /// Updates the memory that the group is charged for, after any change to its members.
    pub fn account_members(&mut self, id: &str, effects: &Effects<'_>) {
        self.held.set_membership(2 * id.len() + self.membership.memory_size());
        self.account_offsets(effects);
    }

    /// The same, after any change to its offsets.
    pub fn account_offsets(&mut self, effects: &Effects<'_>) {
        if let Some(memory) = effects.memory {
            self.held.update(self.offsets.memory_size(), memory);
        }
    }
}
