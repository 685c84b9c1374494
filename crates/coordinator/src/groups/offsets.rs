//! The requests about committed offsets: storing, fetching and deleting them.

use std::collections::HashSet;

use chiplog_wire::Code;
use chiplog_wire::assignment::CONSUMER;

use super::{Commit, Group, Groups, Membership, OffsetAndMetadata, OffsetCommitter};
use crate::{Catalog, Effects};

impl Groups {
    /// OffsetCommit and TxnOffsetCommit. If the committer is accepted, each offset has a result of
    /// its own.
    pub fn commit(
        &mut self,
        by: OffsetCommitter<'_>,
        commits: Vec<Commit<'_>>,
        effects: &mut Effects<'_>,
    ) -> Result<Vec<Result<(), Code>>, Code> {
        let group = if by.generation < 0 {
            self.find_or_create(by.group)?
        } else {
            self.groups.get_mut(by.group).ok_or(Code::GroupIdNotFound)?
        };
        let results = group.commit(by, commits, effects)?;
        if let Some(writer) = by.writer.filter(|_| results.iter().any(Result::is_ok)) {
            effects.writer = Some(writer);
            self.writers.entry(writer.id).or_default().insert(by.group.into());
        }
        self.drop_if_blank(by.group);
        Ok(results)
    }

    /// Fails if a member of a consumer group fetches offsets with a stale member epoch.
    pub fn validate_fetch(
        &self,
        group: &str,
        member: Option<&str>,
        epoch: i32,
    ) -> Result<(), Code> {
        match self.groups.get(group).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) if member.is_some() || epoch >= 0 => {
                group.member_in_epoch(member.unwrap_or_default(), epoch).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// A group's committed offset in one partition. With `stable`, this fails while an open
    /// transaction may change the offset.
    pub fn position(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        stable: bool,
        catalog: &dyn Catalog,
    ) -> Result<Option<&OffsetAndMetadata>, Code> {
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
        group.account_offsets(effects);
        self.drop_if_blank(id);
        let outcome =
            |&(topic, _)| is_free(topic).then_some(()).ok_or(Code::GroupSubscribedToTopic);
        Ok(partitions.iter().map(outcome).collect())
    }

    /// Deletes the offsets of topics that were deleted.
    pub fn forget_deleted_topics(&mut self, effects: &mut Effects<'_>) {
        let catalog = effects.catalog;
        for (id, group) in &mut self.shares {
            group.forget(id, |topic| catalog.name(topic).is_none(), effects);
        }
        for (id, group) in &mut self.groups {
            group.offsets.remove(
                id,
                |topic, index, latest| !latest.is_current(topic, index, catalog),
                effects,
            );
            group.account_offsets(effects);
        }
    }
}
