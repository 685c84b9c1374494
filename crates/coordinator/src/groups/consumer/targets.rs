//! Raising the group epoch, computing the target assignment, and reconciling members with it.

use std::collections::BTreeSet;
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::member::Share;
use super::{ConsumerMember, ConsumerRecordKey, Consumers, MemberState, TopicIdPartition, assign};
use crate::{Catalog, Effects, Pattern};

impl Consumers {
    /// Raises the group epoch if the subscribed topics or the members have changed.
    pub(super) fn update_group_epoch(&mut self, members_changed: bool, effects: &mut Effects<'_>) {
        let catalog = effects.catalog;
        let is_new = self.catalog_version.replace(catalog.version()) != Some(catalog.version());
        if !(is_new || members_changed) {
            return;
        }
        let used: BTreeSet<_> =
            self.members.values().filter_map(|m| m.profile.regex.clone()).collect();
        let unused: Vec<_> =
            self.matches.extract_if(.., |regex, _| !used.contains(regex)).collect();
        unused
            .into_iter()
            .for_each(|(regex, _)| self.write(ConsumerRecordKey::Matches(regex), effects));
        self.matched_at.retain(|regex, _| used.contains(regex));
        let hash = self.hash_topics(catalog);
        if std::mem::replace(&mut self.topics_hash, hash) != hash || members_changed {
            self.epoch = self.epoch.saturating_add(1);
            self.write(ConsumerRecordKey::Group, effects);
        }
    }

    /// Updates the topics that a member's regular expression matches. This waits for the member's
    /// heartbeat, because only topics that the member `sees` may match.
    pub(super) fn resolve_regex(
        &mut self,
        id: &str,
        sees: &dyn Fn(&str) -> bool,
        effects: &mut Effects<'_>,
    ) {
        let (regex, version) =
            (self.members.get(id).and_then(|m| m.profile.regex.clone()), effects.catalog.version());
        let is_due =
            |regex: &String| self.matched_at.insert(regex.clone(), version) != Some(version);
        let Some(regex) = regex.filter(is_due) else { return };
        let pattern = Pattern::new(&regex).ok();
        let fits = |name: &&str| pattern.as_ref().is_some_and(|p| p.matches(name)) && sees(name);
        let names: BTreeSet<_> = effects.catalog.names().filter(fits).map(String::from).collect();
        if self.matches.insert(regex.clone(), names.clone()) != Some(names) {
            self.write(ConsumerRecordKey::Matches(regex), effects);
            self.update_group_epoch(true, effects);
        }
    }

    fn hash_topics(&self, catalog: &dyn Catalog) -> i64 {
        let mut hasher = SipHasher13::new();
        let has_racks = self.members.values().any(|member| member.profile.rack.is_some());
        for (id, partitions) in self.topics().into_iter().filter_map(|name| catalog.topic(name)) {
            hasher.write(id.as_bytes());
            hasher.write(&partitions.to_be_bytes());
            for index in (0..partitions).take_while(|_| has_racks) {
                for rack in BTreeSet::from_iter(catalog.racks(id, index)) {
                    hasher.write(&index.to_be_bytes());
                    hasher.write(rack.as_bytes());
                }
            }
        }
        hasher.finish() as i64
    }

    /// Computes the target assignment for the current group epoch.
    pub(super) fn update_target_assignment(&mut self, effects: &mut Effects<'_>) {
        if self.target_epoch >= self.epoch {
            return;
        }
        // Static members are ordered by instance id, so that a restart moves no partition.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(id, member)| member.profile.instance_id.as_ref().unwrap_or(id));
        let subscribers = members.iter().map(|(_, member)| {
            let matched = member.profile.regex.as_ref().and_then(|regex| self.matches.get(regex));
            let names = member.profile.topics.iter().chain(matched.into_iter().flatten());
            let topics = names.filter_map(|name| effects.catalog.topic(name)).collect();
            assign::Subscriber { topics, had: &member.target, rack: member.profile.rack.as_deref() }
        });
        let racks_of = |(topic, index)| effects.catalog.racks(topic, index);
        let targets = self.assignor(effects.config).assign(&Vec::from_iter(subscribers), racks_of);
        let changed =
            members.into_iter().zip(targets).filter(|((_, member), new)| member.target != *new);
        for (id, target) in changed.map(|((id, _), new)| (id.clone(), new)).collect::<Vec<_>>() {
            self.members.entry(id.clone()).and_modify(|member| member.target = target);
            self.write(ConsumerRecordKey::Target(id), effects);
        }
        (self.target_epoch, self.assigned_at) = (self.epoch, Some(effects.date));
        self.write(ConsumerRecordKey::Targets, effects);
    }

    /// The partitions of a member's target that it lacks, and that nobody else holds.
    pub(super) fn free_for(&self, member: &ConsumerMember) -> Share {
        let is_free = |partition: &&TopicIdPartition| {
            self.members.values().all(|m| m.held_since(**partition).is_none())
        };
        let lacking =
            member.target.iter().filter(|partition| !member.assigned.contains_key(partition));
        lacking.filter(is_free).copied().collect()
    }

    /// Moves a member as far towards its target as what it says it `owns` allows. Returns whether
    /// its partitions have changed.
    pub(super) fn reconcile(
        &mut self,
        id: &str,
        owns: Option<&Share>,
        effects: &mut Effects<'_>,
    ) -> bool {
        self.update_group_epoch(false, effects);
        self.update_target_assignment(effects);
        let member = self.members.get(id).filter(|member| member.can_step(self.target_epoch, owns));
        let Some(free) = member.map(|member| self.free_for(member)) else { return false };
        let Some(member) = self.members.get_mut(id) else { return false };
        let before = (member.epoch, member.state, member.assigned.clone(), member.revoking.clone());
        member.step(self.target_epoch, free, owns);
        let has_moved = member.assigned != before.2;
        if has_moved
            || (member.epoch, member.state, &member.revoking) != (before.0, before.1, &before.3)
        {
            member.previous_epoch = before.0;
            member.overdue = None;
            member.expect_progress(member.state == MemberState::Revoking, effects.now);
            self.write(ConsumerRecordKey::Holding(id.into()), effects);
        }
        has_moved
    }
}
