//! Membership by the consumer protocol of KIP-848, in which the broker assigns the partitions.
//!
//! Any change to the members, their subscriptions or the subscribed topics raises the group epoch,
//! and each epoch gets a target assignment. Each member reconciles with its target at its own pace.
//! It first revokes the partitions that it loses, and gets a partition only once no other member
//! owns it.
//!
//! Members that use the classic protocol can take part, so that a group can migrate one member at a
//! time.

mod assign;
mod format;
mod heartbeat;
mod member;
mod migrate;
mod mixed;
mod racks;
mod targets;

use std::collections::{BTreeMap, BTreeSet};

use chiplog_record::Timestamp;
use chiplog_wire::Code;

pub(super) use self::heartbeat::check;
use self::member::Profile;
pub(super) use self::member::{ConsumerMember, MemberState, TopicIdPartition};
use super::keys::ConsumerRecordKey;
use super::memory::{MAX_GROUP_BYTES, MAX_MEMBER_BYTES, MEMBER_BYTES};
use super::{Commit, OffsetCommitter};
use crate::{Assignor, Catalog, Config, Effects};

#[derive(Debug, Default)]
pub(super) struct Consumers {
    id: String,
    pub epoch: i32,
    /// A hash of the ids and partition counts of the subscribed topics, as of that epoch.
    topics_hash: i64,
    /// The catalog version that the hash was last checked against.
    catalog_version: Option<u64>,
    /// The group epoch that the target assignment was computed for.
    pub target_epoch: i32,
    pub assigned_at: Option<Timestamp>,
    pub members: BTreeMap<String, ConsumerMember>,
    /// The topics that each member's regular expression matches.
    matches: BTreeMap<String, BTreeSet<String>>,
    /// For each regular expression, the catalog version that it was last resolved against.
    matched_at: BTreeMap<String, u64>,
}

impl Consumers {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    /// The names that anyone subscribes to, whether or not such topics exist.
    pub fn topics(&self) -> BTreeSet<&str> {
        let named = self.members.values().flat_map(|member| &member.profile.topics);
        named.chain(self.matches.values().flatten()).map(String::as_str).collect()
    }

    /// Roughly the bytes that its members take.
    pub fn memory_size(&self) -> usize {
        let share =
            |member: &ConsumerMember| 4 * size_of::<TopicIdPartition>() * member.target.len();
        let matched =
            self.matches.values().flatten().map(|name| 2 * size_of::<String>() + name.len());
        self.members
            .values()
            .map(|m| MEMBER_BYTES + m.profile.memory_size() + share(m))
            .chain(matched)
            .sum()
    }

    /// The assignor that most members ask for.
    pub fn assignor(&self, config: &Config) -> Assignor {
        let votes = |assignor: &&Assignor| {
            let asks = |member: &&ConsumerMember| {
                member.profile.assignor.as_deref() == Some(assignor.name())
            };
            self.members.values().filter(asks).count()
        };
        config.assignors.iter().rev().max_by_key(votes).copied().unwrap_or(Assignor::Uniform)
    }

    /// Gives each member that was loaded a full session to send its next heartbeat.
    pub fn resume(&mut self, effects: &Effects<'_>) {
        for member in self.members.values_mut() {
            member.renew_session(&self.id, effects);
            member.expect_progress(member.state == MemberState::Revoking, effects.now);
        }
    }

    /// Removes the members whose session or rebalance timeout has expired.
    pub fn advance(&mut self, effects: &mut Effects<'_>) {
        let late = self.members.iter().filter(|(_, member)| member.next_deadline() <= effects.now);
        self.remove_members(&late.map(|(id, _)| id.clone()).collect::<Vec<_>>(), effects);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.members.values().map(ConsumerMember::next_deadline).min()
    }

    pub fn member_in_epoch(&self, id: &str, epoch: i32) -> Result<&ConsumerMember, Code> {
        match self.members.get(id).ok_or(Code::UnknownMemberId)? {
            member if member.epoch == epoch => Ok(member),
            member if member.profile.classic.is_some() => Err(Code::IllegalGeneration),
            _ => Err(Code::StaleMemberEpoch),
        }
    }

    /// A member's epoch can rise while its commit is on the way. The commit is still accepted if
    /// the member has owned each of its partitions since that epoch.
    pub fn validate_commit(
        &self,
        by: OffsetCommitter<'_>,
        commits: &[Commit<'_>],
        catalog: &dyn Catalog,
    ) -> Result<(), Code> {
        let member = self.members.get(by.member).ok_or(Code::UnknownMemberId)?;
        if !by.knows_epochs && member.profile.classic.is_none() {
            return Err(Code::UnsupportedVersion);
        }
        let has_held = |commit: &Commit<'_>| {
            let Some(topic) = catalog.topic_with(commit.topic, commit.partition) else {
                return true;
            };
            member.held_since((topic, commit.partition)).is_some_and(|since| since <= by.generation)
        };
        if by.generation < member.epoch
            && member.profile.classic.is_none()
            && commits.iter().all(has_held)
        {
            return Ok(());
        }
        self.member_in_epoch(by.member, by.generation).map(drop)
    }

    /// An administrator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let holder =
            instance.filter(|_| id.is_empty()).and_then(|instance| self.id_of_instance(instance));
        let id = holder.unwrap_or(id.into());
        self.identify(&id, instance)?;
        self.remove_members(&[id], effects);
        Ok(())
    }

    fn id_of_instance(&self, instance: &str) -> Option<String> {
        let is_it =
            |member: &ConsumerMember| member.profile.instance_id.as_deref() == Some(instance);
        self.members.iter().find(|(_, member)| is_it(member)).map(|(id, _)| id.clone())
    }

    /// The member that a request names. Fails if the member id and the instance id do not match.
    fn identify(&self, id: &str, instance: Option<&str>) -> Result<&ConsumerMember, Code> {
        let member = self.members.get(id);
        match instance
            .filter(|_| member.is_none_or(|m| m.profile.instance_id.as_deref() != instance))
        {
            Some(instance) if self.id_of_instance(instance).is_some() => {
                Err(Code::FencedInstanceId)
            }
            Some(_) => Err(Code::UnknownMemberId),
            None => member.ok_or(Code::UnknownMemberId),
        }
    }

    /// Adds the member `id`, or updates its profile. A static member takes over the partitions of
    /// its `predecessor`.
    fn upsert_member(
        &mut self,
        id: &str,
        profile: Profile,
        predecessor: Option<&str>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let known = predecessor.unwrap_or(id);
        let before = self.members.get(known).map(|member| &member.profile);
        if before == Some(&profile) && known == id {
            return Ok(());
        }
        let others = self.members.iter().filter(|(other, _)| *other != known);
        let memory_size: usize = others.map(|(_, other)| other.profile.memory_size()).sum();
        if profile.memory_size() > MAX_MEMBER_BYTES {
            return Err(Code::InvalidRequest);
        } else if memory_size + profile.memory_size() > MAX_GROUP_BYTES
            || (before.is_none() && self.members.len() >= effects.config.max_consumers)
        {
            return Err(Code::GroupMaxSizeReached);
        }
        let had = before.map_or(0, |before| MEMBER_BYTES + before.memory_size());
        effects.check_growth(had, MEMBER_BYTES + profile.memory_size())?;
        let wants_the_same = before.is_some_and(|before| before.wants_the_same_as(&profile));
        let mut member =
            ConsumerMember { profile, ..self.members.remove(known).unwrap_or_default() };
        if known != id {
            self.erase_member(known, effects);
            (member.epoch, member.previous_epoch) = (0, 0);
        }
        member.renew_session(&self.id, effects);
        self.members.insert(id.into(), member);
        let keys =
            [ConsumerRecordKey::Member, ConsumerRecordKey::Target, ConsumerRecordKey::Holding];
        keys[..if known == id { 1 } else { 3 }]
            .iter()
            .for_each(|key| self.write(key(id.into()), effects));
        if !wants_the_same {
            self.update_group_epoch(true, effects);
        }
        Ok(())
    }

    fn remove_members(&mut self, ids: &[String], effects: &mut Effects<'_>) {
        for id in ids {
            self.members.remove(id);
            self.erase_member(id, effects);
        }
        if !ids.is_empty() {
            self.update_group_epoch(true, effects);
            // While there are members, the next heartbeat does this, so one assignment can cover
            // many changes.
            if self.members.is_empty() {
                self.update_target_assignment(effects);
            }
        }
    }
}
