//! Membership by the consumer protocol of KIP-848, in which the broker assigns the partitions.
//!
//! Any change to the members, their subscriptions or those topics raises the group's epoch, and
//! each epoch gets a target assignment. Every member moves towards its target at its own pace:
//! it first gives up what it is to lose, and gets a partition only once nobody else holds it.
//!
//! Members that speak the classic protocol can take part, so that a group changes over one at a time.

mod assign;
mod format;
mod heartbeat;
mod member;
mod migrate;
mod mixed;
mod targets;

use std::collections::{BTreeMap, BTreeSet};

use chiplog_record::Timestamp;
use chiplog_wire::Code;

pub(super) use self::format::Key;
pub(super) use self::heartbeat::check;
use self::member::Profile;
pub(super) use self::member::{Member, Partition, Progress};
use super::{Commit, Committer, MAX_GROUP_BYTES, MAX_MEMBER_BYTES, MEMBER_BYTES};
use crate::{Assignor, Catalog, Config, Effects};

#[derive(Debug, Default)]
pub(super) struct Consumers {
    id: String,
    pub epoch: i32,
    /// Stands for the ids and sizes of the subscribed topics as of that epoch.
    topics_hash: i64,
    /// The version of the catalog that it was last compared with.
    catalog_version: Option<u64>,
    /// The epoch that the members' targets are for.
    pub target_epoch: i32,
    pub assigned_at: Option<Timestamp>,
    pub members: BTreeMap<String, Member>,
    /// The topics that each member's regular expression matches.
    matches: BTreeMap<String, BTreeSet<String>>,
    /// For each of those, the version of the catalog that it was held against.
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
    pub fn weight(&self) -> usize {
        let share = |member: &Member| 4 * size_of::<Partition>() * member.target.len();
        let matched =
            self.matches.values().flatten().map(|name| 2 * size_of::<String>() + name.len());
        self.members
            .values()
            .map(|m| MEMBER_BYTES + m.profile.weight() + share(m))
            .chain(matched)
            .sum()
    }

    /// The assignor that most members ask for.
    pub fn assignor(&self, config: &Config) -> Assignor {
        let votes = |assignor: &&Assignor| {
            let asks =
                |member: &&Member| member.profile.assignor.as_deref() == Some(assignor.name());
            self.members.values().filter(asks).count()
        };
        config.assignors.iter().rev().max_by_key(votes).copied().unwrap_or(Assignor::Uniform)
    }

    /// Gives the members that were loaded a full session to show that they are still there.
    pub fn resume(&mut self, effects: &Effects<'_>) {
        for member in self.members.values_mut() {
            member.hear(effects);
            member.expect_progress(member.progress == Progress::Revoking, effects.now);
        }
    }

    /// Drops the members whose time is up.
    pub fn advance(&mut self, effects: &mut Effects<'_>) {
        let late = self.members.iter().filter(|(_, member)| member.next_deadline() <= effects.now);
        self.dismiss(&late.map(|(id, _)| id.clone()).collect::<Vec<_>>(), effects);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.members.values().map(Member::next_deadline).min()
    }

    pub fn member_in_epoch(&self, id: &str, epoch: i32) -> Result<&Member, Code> {
        match self.members.get(id).ok_or(Code::UnknownMemberId)? {
            member if member.epoch == epoch => Ok(member),
            member if member.profile.classic.is_some() => Err(Code::IllegalGeneration),
            _ => Err(Code::StaleMemberEpoch),
        }
    }

    /// A member's epoch can rise while its commit is on the way. That harms nobody, as long as it
    /// has held each of the partitions ever since.
    pub fn admit_commit(
        &self,
        by: Committer<'_>,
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
        self.dismiss(&[id], effects);
        Ok(())
    }

    fn id_of_instance(&self, instance: &str) -> Option<String> {
        let is_it = |member: &Member| member.profile.instance_id.as_deref() == Some(instance);
        self.members.iter().find(|(_, member)| is_it(member)).map(|(id, _)| id.clone())
    }

    /// The member that a request speaks for, if it is who it says.
    fn identify(&self, id: &str, instance: Option<&str>) -> Result<&Member, Code> {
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

    /// Makes `profile` what the member `id` says of itself. If it is new, it takes the place and
    /// the partitions of its `predecessor`.
    fn enrol(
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
        let weight: usize = others.map(|(_, other)| other.profile.weight()).sum();
        if profile.weight() > MAX_MEMBER_BYTES {
            return Err(Code::InvalidRequest);
        } else if weight + profile.weight() > MAX_GROUP_BYTES
            || (before.is_none() && self.members.len() >= effects.config.max_consumers)
        {
            return Err(Code::GroupMaxSizeReached);
        }
        let had = before.map_or(0, |before| MEMBER_BYTES + before.weight());
        effects.check_growth(had, MEMBER_BYTES + profile.weight())?;
        let wants_the_same = before.is_some_and(|before| before.wants_the_same_as(&profile));
        let mut member = Member { profile, ..self.members.remove(known).unwrap_or_default() };
        if known != id {
            self.erase_member(known, effects);
            (member.epoch, member.previous_epoch) = (0, 0);
        }
        member.hear(effects);
        self.members.insert(id.into(), member);
        let keys = [Key::Member, Key::Target, Key::Holding];
        keys[..if known == id { 1 } else { 3 }]
            .iter()
            .for_each(|key| self.write(key(id.into()), effects));
        if !wants_the_same {
            self.survey(true, effects);
        }
        Ok(())
    }

    fn dismiss(&mut self, ids: &[String], effects: &mut Effects<'_>) {
        for id in ids {
            self.members.remove(id);
            self.erase_member(id, effects);
        }
        if !ids.is_empty() {
            self.survey(true, effects);
            // Otherwise the next heartbeat does this, and one assignment may serve many changes.
            if self.members.is_empty() {
                self.retarget(effects);
            }
        }
    }
}
