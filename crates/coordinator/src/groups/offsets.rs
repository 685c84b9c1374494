//! Committed offsets: who may store them, finding them, and letting them go.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chiplog_wire::Code;
use chiplog_wire::assignment::{CONSUMER, Subscription};

use super::classic::State;
use super::ledger::{Committed, Position};
use super::{Group, Groups, Membership, format};
use crate::{Catalog, Effects, Incarnation};

/// One partition of an OffsetCommit.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "as in the request")]
pub struct Commit<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub position: Position,
}

/// Who commits. Someone outside the group has no ids and generation -1.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in the request")]
pub struct Committer<'a> {
    pub group: &'a str,
    pub member: &'a str,
    pub instance: Option<&'a str>,
    /// In a consumer group, the member's epoch.
    pub generation: i32,
    /// Whether the request is in a version that can mean an epoch by that.
    pub knows_epochs: bool,
    /// Old clients may say how long their offsets are kept.
    pub retention: Option<Duration>,
    /// The producer in whose transaction the offsets are committed.
    pub writer: Option<Incarnation>,
}

impl Membership {
    /// The topics that its members read. `None` if that cannot be told, so that any may be in use.
    fn subscriptions(&self) -> Option<HashSet<String>> {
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

    fn admit(
        &mut self,
        by: Committer<'_>,
        commits: &[Commit<'_>],
        effects: &Effects<'_>,
    ) -> Result<(), Code> {
        // Producers from before KIP-447 cannot say for which member they commit.
        let is_anonymous = by.writer.is_some() && by.member.is_empty() && by.instance.is_none();
        if by.generation < 0 && (is_anonymous || !self.has_members()) {
            return Ok(());
        }
        match self {
            Self::Consumer(group) => group.admit_commit(by, commits, effects.catalog),
            Self::Classic(group) => {
                group.hear_from(by.member, by.instance, by.generation, effects.now)?;
                // The member has its generation but not yet its partitions.
                let is_early = group.state == State::Syncing && by.writer.is_none();
                if is_early { Err(Code::RebalanceInProgress) } else { Ok(()) }
            }
        }
    }
}

impl Group {
    /// Deletes the offsets that have been unused for too long.
    pub(super) fn expire_offsets(&mut self, id: &str, effects: &mut Effects<'_>) {
        let (now, retention) = (effects.date, effects.config.offset_retention);
        let (is_settled, since) = match &self.membership {
            Membership::Classic(group) => {
                (matches!(group.state, State::Empty | State::Stable), group.since)
            }
            Membership::Consumer(group) => (true, group.assigned_at),
        };
        let Some(read) = self.membership.subscriptions().filter(|_| is_settled) else { return };
        // A group's offsets last from when its last member left, or from a later commit.
        let left = since.filter(|_| !self.membership.has_members());
        let is_unused = |topic: &str, _, latest: &Committed| {
            let used = latest.time.max(left.unwrap_or(latest.time));
            latest.expiry.unwrap_or(used.plus(retention)) <= now && !read.contains(topic)
        };
        self.offsets.remove(id, is_unused, effects);
    }
}

impl Groups {
    /// Stores positions. If the committer is accepted, each has an outcome of its own.
    pub fn commit(
        &mut self,
        by: Committer<'_>,
        commits: Vec<Commit<'_>>,
        effects: &mut Effects<'_>,
    ) -> Result<Vec<Result<(), Code>>, Code> {
        let group = if by.generation < 0 {
            self.find_or_create(by.group)?
        } else {
            self.groups.get_mut(by.group).ok_or(Code::GroupIdNotFound)?
        };
        group.membership.admit(by, &commits, effects)?;
        let (mut accepted, mut before, mut after) = (BTreeMap::new(), 0, 0);
        let store = |Commit { topic, partition, position }| {
            let topic_id = effects.catalog.topic_with(topic, partition);
            let topic_id = Some(topic_id.ok_or(Code::UnknownTopicOrPartition)?);
            if position.metadata.len() > effects.config.max_offset_metadata {
                return Err(Code::OffsetMetadataTooLarge);
            }
            before += group.offsets.weight_of(topic, partition);
            after += position.weight();
            effects.check_growth(before, after)?;
            let expiry = by.retention.map(|span| effects.date.plus(span));
            accepted.insert(
                (topic, partition),
                Committed { position, time: effects.date, expiry, topic_id },
            );
            Ok(())
        };
        let outcomes = commits.into_iter().map(store).collect();
        let writer = by.writer.filter(|_| !accepted.is_empty()).map(|writer| writer.id);
        // One record for each partition, however often the request names it.
        for ((topic, partition), committed) in accepted {
            let key = format::offset_key(by.group, topic, partition);
            effects.records.push((key, Some(format::offset_value(&committed))));
            group.offsets.set(topic, partition, Some(committed), writer);
        }
        group.weigh_offsets(effects);
        if let Some(writer) = writer {
            effects.writer = by.writer;
            self.writers.entry(writer).or_default().insert(by.group.into());
        }
        self.drop_if_blank(by.group);
        Ok(outcomes)
    }

    /// Fails if someone who asks for offsets as a member of a consumer group is not up to date.
    pub fn admit_fetch(&self, group: &str, member: Option<&str>, epoch: i32) -> Result<(), Code> {
        match self.groups.get(group).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) if member.is_some() || epoch >= 0 => {
                group.member_in_epoch(member.unwrap_or_default(), epoch).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Where a group stands in one partition. With `stable`, fails while a transaction may change that.
    pub fn position(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        stable: bool,
        catalog: &dyn Catalog,
    ) -> Result<Option<&Position>, Code> {
        let entry = self.groups.get(group).and_then(|group| group.offsets.get(topic, partition));
        let Some(entry) = entry else { return Ok(None) };
        if stable && !entry.pending.is_empty() {
            return Err(Code::UnstableOffsetCommit);
        }
        let current =
            entry.committed.as_ref().filter(|known| known.is_current(topic, partition, catalog));
        Ok(current.map(|known| &known.position))
    }

    /// The topics in which a group has committed, each with those partitions.
    pub fn committed_partitions(
        &self,
        group: &str,
        catalog: &dyn Catalog,
    ) -> Vec<(&str, Vec<i32>)> {
        let topics = self.groups.get(group).into_iter().flat_map(|group| group.offsets.topics());
        let topics = topics.map(|(topic, partitions)| {
            let has_one = |&index: &i32| {
                matches!(self.position(group, (topic, index), false, catalog), Ok(Some(_)))
            };
            (topic.as_str(), partitions.keys().copied().filter(has_one).collect::<Vec<_>>())
        });
        topics.filter(|(_, partitions)| !partitions.is_empty()).collect()
    }

    /// Deletes offsets, except in topics that the group's members read.
    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: &[(&str, i32)],
        effects: &mut Effects<'_>,
    ) -> Result<Vec<Result<(), Code>>, Code> {
        let group = self.groups.get_mut(id).ok_or(Code::GroupIdNotFound)?;
        let Group { membership, offsets, .. } = group;
        if let Membership::Classic(classic) = membership
            && !classic.members.is_empty()
            && classic.protocol_type != CONSUMER
        {
            return Err(Code::NonEmptyGroup);
        }
        let (read, named) = (membership.subscriptions(), HashSet::<_>::from_iter(partitions));
        let is_free = |topic: &str| read.as_ref().is_some_and(|read| !read.contains(topic));
        offsets.remove(
            id,
            |topic, index, _| is_free(topic) && named.contains(&(topic, index)),
            effects,
        );
        group.weigh_offsets(effects);
        self.drop_if_blank(id);
        let outcome =
            |&(topic, _)| is_free(topic).then_some(()).ok_or(Code::GroupSubscribedToTopic);
        Ok(partitions.iter().map(outcome).collect())
    }

    /// Deletes the offsets whose topic is gone.
    pub fn forget_deleted_topics(&mut self, effects: &mut Effects<'_>) {
        let catalog = effects.catalog;
        for (id, group) in &mut self.groups {
            group.offsets.remove(
                id,
                |topic, index, latest| !latest.is_current(topic, index, catalog),
                effects,
            );
            group.weigh_offsets(effects);
        }
    }
}
