//! One share group.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use chiplog_record::Timestamp;
use chiplog_wire::Code;
use siphasher::sip::SipHasher13;
use uuid::Uuid;

use crate::GroupRefusal;
use crate::groups::consumer::TopicIdPartition;
use crate::groups::memory::{Held, MAX_MEMBER_BYTES, MEMBER_BYTES};
use crate::{Catalog, Effects};

#[derive(Debug, Default)]
pub(in crate::groups) struct ShareGroup {
    pub(super) epoch: i32,
    /// Of the ids and the sizes of the topics that the members subscribe to.
    pub(super) topics_hash: i64,
    pub(super) members: BTreeMap<String, ShareMember>,
    /// Those in which it may have share-partitions.
    pub(super) topics: BTreeMap<Uuid, SharedTopic>,
    /// The group's epoch and the catalog's version for which the members' targets were worked out.
    assigned_for: Option<(i32, u64)>,
    /// While its offsets are changed, nobody may join. Each such change has its deadline here.
    pub(super) holds: Vec<Timestamp>,
    held: Held,
}

/// A topic that a share group reads, or has read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedTopic {
    /// Its name.
    pub name: String,
    /// How many partitions it had when the group came to it. In later ones, the group skips nothing.
    pub partitions: i32,
}

#[derive(Debug, Default)]
pub(super) struct ShareMember {
    pub profile: ShareProfile,
    pub epoch: i32,
    pub previous_epoch: i32,
    /// What it has been told.
    pub assigned: BTreeSet<TopicIdPartition>,
    pub target: BTreeSet<TopicIdPartition>,
    pub session_end: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ShareProfile {
    pub rack: Option<String>,
    pub client_id: String,
    pub host: String,
    pub topics: BTreeSet<String>,
}

impl ShareProfile {
    fn memory_size(&self) -> usize {
        let texts = self.topics.iter().chain(&self.rack).chain([&self.client_id, &self.host]);
        texts.fold(MEMBER_BYTES, |sum, text| sum + text.len() + 32)
    }
}

impl ShareGroup {
    pub fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Whether it has never been stored, or has been deleted.
    pub fn is_blank(&self) -> bool {
        self.epoch == 0 && self.members.is_empty() && self.topics.is_empty()
    }

    /// Adds or changes a member.
    pub(super) fn upsert(
        &mut self,
        (id, member): (&str, &str),
        profile: ShareProfile,
        effects: &mut Effects<'_>,
    ) -> Result<(), GroupRefusal> {
        let (before, most) =
            (self.members.get(member).map(|it| &it.profile), effects.config.share.max_members);
        if before == Some(&profile) {
            return Ok(());
        } else if before.is_none() && self.members.len() >= most {
            let message = format!("the group has reached group.share.max.size, which is {most}");
            return Err(GroupRefusal::new(Code::GroupMaxSizeReached, message));
        } else if profile.memory_size() > MAX_MEMBER_BYTES {
            return Err(GroupRefusal::new(Code::InvalidRequest, "the subscription is too large"));
        }
        effects.check_growth(before.map_or(0, ShareProfile::memory_size), profile.memory_size())?;
        let needs_others = before.is_none_or(|before| before.topics != profile.topics);
        self.members.entry(member.into()).or_default().profile = profile;
        self.write_profile(id, member, effects);
        if needs_others {
            self.begin_epoch(id, effects);
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, id: &str, member: &str, effects: &mut Effects<'_>) {
        self.members.remove(member);
        Self::erase_member(id, member, effects);
        self.begin_epoch(id, effects);
    }

    /// Removes the members whose sessions have ended. Returns when the next may end.
    pub fn advance(&mut self, id: &str, effects: &mut Effects<'_>) -> Option<Timestamp> {
        let silent = self.members.iter().filter(|(_, member)| member.session_end <= effects.now);
        for member in Vec::from_iter(silent.map(|(member, _)| member.clone())) {
            self.remove(id, &member, effects);
        }
        let size = |(id, it): (&String, &ShareMember)| {
            id.len() + it.profile.memory_size() + 48 * it.assigned.len()
        };
        let topics = self.topics.values().map(|topic| topic.name.len() + 64);
        self.held.set_membership(
            2 * id.len() + self.members.iter().map(size).chain(topics).sum::<usize>(),
        );
        effects.memory.iter().for_each(|memory| self.held.update(0, memory));
        self.members.values().map(|member| member.session_end).min()
    }

    /// Gives every member a whole session, after the group has been loaded.
    pub fn resume(&mut self, id: &str, effects: &Effects<'_>) {
        let session = effects.config.share.rules_of(id, effects.catalog).session;
        self.members.values_mut().for_each(|member| member.session_end = effects.now.plus(session));
    }

    /// Brings the members' targets up to date with the subscriptions and the topics.
    pub(super) fn assign(&mut self, id: &str, effects: &mut Effects<'_>) {
        let catalog = effects.catalog;
        if self.assigned_for == Some((self.epoch, catalog.version())) {
            return;
        }
        let names = BTreeSet::from_iter(self.members.values().flat_map(|it| &it.profile.topics));
        let found = names.into_iter().filter_map(|name| Some((name.clone(), catalog.topic(name)?)));
        let (found, mut hasher) = (Vec::from_iter(found), SipHasher13::new());
        found.hash(&mut hasher);
        if std::mem::replace(&mut self.topics_hash, hasher.finish() as i64) != self.topics_hash {
            self.begin_epoch(id, effects);
        }
        self.members.values_mut().for_each(|member| member.target.clear());
        let mut turn = 0;
        for (name, (topic, count)) in &found {
            let readers = self.members.values_mut().filter(|it| it.profile.topics.contains(name));
            let (mut readers, count) = (Vec::from_iter(readers), *count as usize);
            // Each reader gets a partition, and each partition a reader.
            for place in 0..readers.len().max(count) {
                let reader = (turn + place) % readers.len();
                readers[reader].target.insert((*topic, (place % count) as i32));
            }
            turn += count;
        }
        let found = found
            .into_iter()
            .map(|(name, (topic, partitions))| (topic, SharedTopic { name, partitions }));
        self.enrol(id, found, effects);
        self.assigned_for = Some((self.epoch, catalog.version()));
    }

    /// Adds the topics that were created while a member was subscribed to their names. It skips nothing in those.
    pub(super) fn enrol_created(&mut self, id: &str, effects: &mut Effects<'_>) {
        let catalog = effects.catalog;
        if self.assigned_for.is_none_or(|(_, version)| version != catalog.version()) {
            let names =
                BTreeSet::from_iter(self.members.values().flat_map(|it| &it.profile.topics));
            let found = |name: &String| {
                Some((catalog.topic(name)?.0, SharedTopic { name: name.clone(), partitions: 0 }))
            };
            self.enrol(id, Vec::from_iter(names.into_iter().filter_map(found)), effects);
        }
    }

    /// Adds the topics that are new to it.
    pub(super) fn enrol(
        &mut self,
        id: &str,
        topics: impl IntoIterator<Item = (Uuid, SharedTopic)>,
        effects: &mut Effects<'_>,
    ) {
        let before = self.topics.len();
        topics
            .into_iter()
            .for_each(|(topic, shared)| _ = self.topics.entry(topic).or_insert(shared));
        if self.topics.len() > before {
            self.write_topics(id, effects);
        }
    }

    /// Has the next subscription to one of these topics begin afresh.
    pub fn forget(&mut self, id: &str, is_meant: impl Fn(Uuid) -> bool, effects: &mut Effects<'_>) {
        if self.topics.extract_if(.., |&topic, _| is_meant(topic)).count() > 0 {
            self.write_topics(id, effects);
        }
    }

    /// Those that still exist.
    pub fn present_topics<'a>(
        &'a self,
        catalog: &'a dyn Catalog,
    ) -> impl Iterator<Item = (&'a str, Uuid)> {
        self.topics.keys().filter_map(|&topic| Some((catalog.name(topic)?, topic)))
    }

    pub(super) fn begin_epoch(&mut self, id: &str, effects: &mut Effects<'_>) {
        self.epoch += 1;
        self.write_epoch(id, effects);
    }
}
